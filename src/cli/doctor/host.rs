//! The checks of this machine: the sandbox, the disk, who may read the home folder, and the service.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use tools::{Caller, PolicyConfig, ShellConfig};

use super::Check;
use super::finding::Finding;
use crate::cli::service::Service;
use crate::home::Home;

const MIB: u64 = 1 << 20;
/// With less, one attachment may fill the disk.
const LEAST_FREE: u64 = 64 * MIB;
const AMPLE_FREE: u64 = 512 * MIB;

/// Runs a command as the model would, which tries to read a file that is not its own.
pub fn sandbox(home: &Home) -> Check<'_> {
    const FIX: &str = "install bash and put it on PATH; a container must also allow Landlock and seccomp";
    Check::new("sandbox", FIX, async {
        if !tools::has_sandbox() {
            let fix = "use Linux 5.13 or later, with landlock in the kernel's lsm= list";
            return Ok(vec![Finding::warning("there is none here, so every command asks for approval", fix)]);
        }
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join("secret"), "\n")?;
        let caller = Caller { owns_workspace: false, ..Caller::owner(scratch.path(), scratch.path()) };
        let shell = tools::shell_tool(&ShellConfig::default(), &PolicyConfig::default(), home.root());
        let call = json!({"command": "read -r 2>&- < ../secret && echo loose || echo confined"}).to_string();
        let output = shell.prepare(&call, &caller).map_err(|why| anyhow!(why))?.run.await;
        Ok(vec![match output.text.lines().next().unwrap_or_default() {
            "confined" => Finding::ok("commands run, and are confined"),
            "loose" => Finding::failure("a command can read outside its folder", "set policy.owner.shell to approve"),
            other => Finding::failure(format!("commands do not run: {other}"), FIX),
        }])
    })
}

pub fn disk(home: &Home) -> Check<'_> {
    Check::new("disk", "make it writable, or set STEADYCLAW_HOME to a folder that is", async {
        let root = home.root();
        tempfile::tempfile_in(root).with_context(|| format!("cannot write in {}", root.display()))?;
        let volume = rustix::fs::statvfs(root)?;
        Ok(vec![room(volume.f_bavail.saturating_mul(volume.f_frsize), root)])
    })
}

fn room(free: u64, root: &Path) -> Finding {
    let amount = if free < 10 << 30 { format!("{} MiB", free / MIB) } else { format!("{} GiB", free >> 30) };
    if free >= AMPLE_FREE {
        return Finding::ok(format!("{amount} are free"));
    }
    let fix = format!("make room on the disk of {}; on a full one, no message is accepted", root.display());
    Finding::fault(free < LEAST_FREE, format!("only {amount} are free"), fix)
}

pub fn files(home: &Home) -> Check<'_> {
    Check::new("files", "run this as the user who owns the home folder", async {
        let root = home.root();
        let faults = exposures(home).with_context(|| format!("cannot look into {}", root.display()))?;
        Ok(Finding::or_ok(faults, format!("{} is private", root.display())))
    })
}

/// A private folder guards all that is in it, so only a config that lies elsewhere has a mode that matters.
fn exposures(home: &Home) -> Result<Vec<Finding>> {
    let (root, mut faults) = (home.root(), Vec::new());
    let folder = root.metadata()?;
    if folder.mode() & 0o077 != 0 {
        let what = format!("other users could look into {}", root.display());
        faults.push(Finding::warning(what, format!("chmod 700 {}", word(root))));
    }
    if let Ok(config) = home.config_file().canonicalize()
        && !config.starts_with(root.canonicalize()?)
        && config.metadata()?.mode() & 0o066 != 0
    {
        let what = format!("the config is a link to {}, which is open to other users", config.display());
        faults.push(Finding::warning(what, format!("chmod 600 {}", word(&config))));
    }
    // As after `sudo steadyclaw`. A file that may be read, such as a mounted config, is no obstacle.
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let is_foreign = |it: fs::Metadata| it.uid() != folder.uid() && (it.is_dir() || it.mode() & 0o004 == 0);
        if folder.uid() != 0 && entry.metadata().is_ok_and(is_foreign) {
            let what = format!("{} is another user's", entry.path().display());
            faults.push(Finding::failure(what, format!("sudo chown -R {} {}", folder.uid(), word(root))));
            break;
        }
    }
    Ok(faults)
}

/// As a shell reads it.
fn word(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

pub fn service(home: &Home) -> Check<'_> {
    Check::new("service", "run `steadyclaw service install` again", async {
        let Some(service) = Service::installed(home) else { return Ok(Vec::new()) };
        let report = service.report().await?;
        let faults = report.faults().into_iter().map(|(what, fix)| Finding::failure(what, fix));
        Ok(Finding::or_ok(faults, format!("it is running under {}", report.manager)))
    })
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::*;

    #[test]
    fn a_disk_is_reported_before_it_is_full() {
        let levels = [0, 100 * MIB, 1 << 40].map(|free| room(free, "/data".as_ref()).level);
        assert!(levels == [Level::Failure, Level::Warning, Level::Ok]);
    }
}
