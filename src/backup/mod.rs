//! A home folder as one file: a `.tar.gz` of a manifest, a snapshot of the store, and all else that cannot be remade.

mod pack;
mod partial;
mod repair;
mod restore;
#[cfg(test)]
mod tests;
mod unpack;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::pack::Packer;
pub use self::repair::{Repaired, repair};
pub use self::restore::{Destination, Restored, restore};
use crate::clock::Millis;
use crate::config::{Config, StoreConfig};
use crate::home::{Home, MIGRATION_COPY, SQLITE_FILE};
use crate::storage::PROGRESS;
use crate::storage::reserve::RESERVE_FILE;
use crate::{clock, storage};

/// The archive's first entry.
const MANIFEST: &str = "steadyclaw-backup.json";
const FORMAT: u32 = 1;
/// In the home folder, which is private, and on a disk that has held as much before.
const SCRATCH: &str = "backup.tmp";
/// How the folders begin in which a restore and a repair keep what they replaced.
const KEPT_BY_RESTORE: &str = "before-restore-";
const KEPT_BY_REPAIR: &str = "before-repair-";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    version: String,
    taken_at: Millis,
    /// Nobody had talked to its assistant.
    #[serde(default)]
    is_empty: bool,
}

#[derive(Serialize)]
pub struct Backup {
    pub file: PathBuf,
    pub bytes: u64,
    pub files: usize,
    /// Each with why.
    pub left_out: Vec<String>,
}

/// `to` is the file to write, or a folder for it.
pub async fn back_up(home: &Home, to: &Path) -> Result<Backup> {
    let has_file = home.root().join(SQLITE_FILE).exists();
    ensure!(has_file || home.config_file().exists(), "there is nothing to back up in {}", home.root().display());
    let (store, taken_at) = (StoreConfig::load(home)?, clock::now());
    let (folder, file) = place(home, to, taken_at)?;
    if store.url.is_some() || !has_file {
        // It may never have been used, and have no tables.
        storage::open(home, &store).await?;
    } else {
        storage::check_file(home)?;
    }
    let scratch = Scratch::take(home)?;
    // The store goes first, so that every file which it names is there.
    storage::snapshot(home, &store, scratch.folder.join(SQLITE_FILE)).await?;
    let is_empty = !storage::verify_snapshot(&scratch.folder.join(SQLITE_FILE))?;
    ensure!(
        !is_empty || !file.exists() || unpack::manifest_of(&file)?.is_empty,
        "the store is empty, so it does not replace the backup {}; restore that, or choose another name",
        file.display()
    );

    let write = || {
        let partial = partial::begin_in(&folder)?;
        let mut packer = Packer::new(BufWriter::new(partial.as_file()));
        let manifest = Manifest { format: FORMAT, version: env!("CARGO_PKG_VERSION").into(), taken_at, is_empty };
        fs::write(scratch.folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?;
        packer.add_own(&scratch.folder, MANIFEST)?;
        packer.add_own(&scratch.folder, SQLITE_FILE)?;
        for name in names_in(home.root())?.iter().filter(|name| is_backed_up(name)) {
            packer.add_top(home.root(), name)?;
        }
        let (files, mut left_out) = packer.finish()?;
        left_out.extend(workspaces_elsewhere(home)?);
        let bytes = tools::rename_durably(partial, &file)?.metadata()?.len();
        anyhow::Ok(Backup { file: file.clone(), bytes, files, left_out })
    };
    write().with_context(|| format!("could not write {}", file.display()))
}

/// The archive's folder, and its whole path.
fn place(home: &Home, to: &Path, now: Millis) -> Result<(PathBuf, PathBuf)> {
    let is_folder = to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/");
    let file = if is_folder { to.join(format!("steadyclaw-{}.tar.gz", stamp(now))) } else { to.to_owned() };
    let file = std::path::absolute(file).context("name a file or a folder for the backup")?;
    let folder = file.parent().unwrap_or(&file);
    let folder =
        folder.canonicalize().with_context(|| format!("cannot find the folder {}; make it first", folder.display()))?;
    // In a workspace the model could read the keys in it, and anywhere in the home it would be in the next backup.
    let mut ours = reach(home)?.into_iter().chain(workspaces(home).into_iter().flatten());
    ensure!(
        !ours.any(|it| folder.starts_with(it)),
        "a backup cannot lie in the home folder or a workspace; name another, as in `steadyclaw backup ~`"
    );
    let is_free = file.symlink_metadata().is_err() || (file.is_file() && unpack::manifest_of(&file).is_ok());
    ensure!(is_free, "{} exists and is no backup; choose another name", file.display());
    Ok((folder, file))
}

fn stamp(time: Millis) -> String {
    clock::zoned(time, &TimeZone::system()).strftime("%Y%m%d-%H%M%S").to_string()
}

/// A new one in the home folder, named for the time.
fn folder_to_keep(home: &Home, prefix: &str) -> Result<PathBuf> {
    let prefix = format!("{prefix}{}-", stamp(clock::now()));
    Ok(tempfile::Builder::new().prefix(&prefix).rand_bytes(3).tempdir_in(home.root())?.keep())
}

/// For as long as the file is open.
fn keep_the_daemon_out(home: &Home) -> Result<File> {
    let running = "steadyclaw is running on this home folder; stop it first. For a service, that is `steadyclaw service \
                   uninstall`, and `steadyclaw service install` afterwards";
    home.try_lock("daemon")?.context(running)
}

/// This shell may lack a variable that the table names.
fn zone_of(home: &Home) -> TimeZone {
    let agent = Config::load_tables(home, |name| name == "agent");
    agent.map_or_else(|_| TimeZone::system(), |config| config.agent.zone())
}

fn names_in(folder: &Path) -> Result<Vec<std::ffi::OsString>> {
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    names.with_context(|| format!("cannot list {}", folder.display()))
}

/// Whether an entry of the home folder stays where it is during a restore.
fn is_fixture(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_kept = name.starts_with(KEPT_BY_RESTORE) || name.starts_with(KEPT_BY_REPAIR);
    name.ends_with(".lock") || is_kept || [SCRATCH, RESERVE_FILE, "lost+found"].contains(&&*name)
}

/// All is, but for the live store, what is derived from it or from servers, and what belongs to one process.
fn is_backed_up(name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    let is_store = [SQLITE_FILE, MIGRATION_COPY, PROGRESS].iter().any(|it| text.starts_with(it)) || text == MANIFEST;
    !(is_fixture(name) || is_store || ["index", "cache", "epoch"].contains(&&*text))
}

/// Where the home folder really is, and where the links at its top lead.
fn reach(home: &Home) -> Result<Vec<PathBuf>> {
    let entries = names_in(home.root())?.into_iter().map(|name| home.root().join(name));
    Ok(entries.chain([home.root().to_owned()]).flat_map(|path| path.canonicalize()).collect())
}

/// Where those of the further agents really are.
fn workspaces(home: &Home) -> Result<Vec<PathBuf>> {
    let agents = Config::load_tables(home, |name| name == "agents")?.agents.into_values();
    agents.filter(|agent| agent.workspace.is_some()).map(|agent| agent.workspace(home)).collect()
}

fn workspaces_elsewhere(home: &Home) -> Result<Vec<String>> {
    let reach = reach(home)?;
    Ok(match workspaces(home) {
        Ok(mut folders) => {
            folders.retain(|folder| !reach.iter().any(|it| folder.starts_with(it)));
            folders.iter().map(|folder| format!("{}: it is outside the home folder", folder.display())).collect()
        }
        Err(error) => vec![format!("any workspace outside the home folder: {error}")],
    })
}

/// An empty folder for one backup or restore at a time. What a killed one left in it goes with the next.
struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Scratch {
    fn take(home: &Home) -> Result<Self> {
        let lock =
            home.try_lock("backup")?.context("another backup, restore or repair is running on this home folder")?;
        let folder = home.root().canonicalize()?.join(SCRATCH);
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::create_dir(&folder),
        }
        .with_context(|| format!("cannot make {} anew", folder.display()))?;
        Ok(Self { folder, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            tracing::error!("could not remove {}: {error}", self.folder.display());
        }
    }
}
