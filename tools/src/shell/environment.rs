//! Builds a command's environment. It inherits only the variables listed here, so the daemon's own keys do not leak.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

pub type Variables = Vec<(OsString, OsString)>;

const ALWAYS: &str = "PATH LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME JAVA_HOME PYENV_VERSION RUSTUP_HOME \
    RUSTUP_TOOLCHAIN";
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy";
/// These name the certificates that a proxy or a company needs trusted.
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO \
    NODE_EXTRA_CA_CERTS";
/// These lead to the owner's SSH and GPG agents, keychain and desktop.
const SESSION: &str = "HOME TMPDIR SHELL SSH_AUTH_SOCK GNUPGHOME CARGO_HOME DOCKER_HOST KUBECONFIG DISPLAY XAUTHORITY \
    WAYLAND_DISPLAY DBUS_SESSION_BUS_ADDRESS XDG_RUNTIME_DIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME";

/// This variable tells steadyclaw's command line that the model is running it. Its value is one of the next two.
pub const RUN_BY_MODEL: &str = "STEADYCLAW_RUN_BY_MODEL";
pub const IN_SANDBOX: &str = "sandboxed";
pub const OUTSIDE_SANDBOX: &str = "unsandboxed";

/// These tell programs not to prompt, because nobody is at the keyboard.
const UNATTENDED: [(&str, &str); 2] = [("TERM", "dumb"), ("GIT_TERMINAL_PROMPT", "0")];

/// The part of the daemon's environment that some command may get.
pub struct Environment(BTreeMap<&'static str, OsString>);

impl Environment {
    pub fn new(inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let known = |name: OsString| names(&[ALWAYS, PROXIES, CERTIFICATES, SESSION]).find(|known| name == *known);
        let mut kept: BTreeMap<_, _> =
            inherited.into_iter().filter_map(|(name, value)| Some((known(name)?, value))).collect();
        kept.entry("PATH").or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        kept.entry("LANG").or_insert_with(|| "C.UTF-8".into());
        // rustup looks for its toolchains in $HOME, which the sandbox replaces.
        if let Some(rustup) = kept.get("HOME").map(|home| Path::new(home).join(".rustup")) {
            kept.entry("RUSTUP_HOME").or_insert(rustup.into());
        }
        Self(kept)
    }

    pub fn path(&self, name: &str) -> Option<&Path> {
        self.0.get(name).map(Path::new)
    }

    pub fn certificates(&self) -> impl Iterator<Item = &Path> {
        CERTIFICATES.split_whitespace().filter_map(|name| self.path(name))
    }

    /// Expands `~` to the owner's real home folder. The model never has to ask for the sandbox's private one.
    pub fn expand_home(&self, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), self.path("HOME")) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        }
    }

    /// `own_home` is steadyclaw's folder, which need not be in the usual place.
    pub fn unsandboxed(&self, own_home: &Path) -> Variables {
        let ours = [("STEADYCLAW_HOME".into(), own_home.into()), (RUN_BY_MODEL.into(), OUTSIDE_SANDBOX.into())];
        self.inherited().into_iter().chain(ours).collect()
    }

    /// Returns all the variables that a process outside the sandbox inherits from the daemon.
    pub fn inherited(&self) -> Variables {
        self.select(&[ALWAYS, PROXIES, CERTIFICATES, SESSION])
    }

    /// Returns a sandboxed command's variables. If a name appears twice, the later value wins.
    pub fn sandboxed(&self, home: &Path, scratch: &Path, network: bool) -> Variables {
        let mut variables = self.select(if network { &[ALWAYS, PROXIES, CERTIFICATES] } else { &[ALWAYS] });
        let mut path = self.0["PATH"].clone();
        path.extend([":".as_ref(), home.join(".local/bin").as_os_str()]);
        variables.extend([("HOME".into(), home.into()), ("TMPDIR".into(), scratch.into()), ("PATH".into(), path)]);
        variables.push((RUN_BY_MODEL.into(), IN_SANDBOX.into()));
        variables
    }

    fn select(&self, lists: &[&'static str]) -> Variables {
        let inherited = names(lists).filter_map(|name| Some((name.into(), self.0.get(name)?.clone())));
        inherited.chain(UNATTENDED.map(|(name, value)| (name.into(), value.into()))).collect()
    }

    /// Writes a `.gitconfig` if the private home has none. Only the owner's own scope gets the owner's name and email.
    pub fn write_git_identity(&self, home: &Path, is_the_owners: bool) -> io::Result<()> {
        let path = home.join(".gitconfig");
        if path.symlink_metadata().is_ok() {
            return Ok(());
        }
        let mut config = "[user]\n".to_owned();
        for (key, default) in [("name", "steadyclaw"), ("email", "steadyclaw@localhost")] {
            let owners = is_the_owners.then(|| self.git_setting(&format!("user.{key}"))).flatten();
            let value = owners.as_deref().unwrap_or(default).replace('\\', r"\\").replace('"', "\\\"");
            config += &format!("\t{key} = \"{value}\"\n");
        }
        // Commands can write in this folder, and only an exclusive create is sure not to follow a link they left.
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            // An empty file, left by a full disk, would stay for good.
            file => file?.write_all(config.as_bytes()).or_else(|error| fs::remove_file(&path).and(Err(error))),
        }
    }

    /// Returns `None` if git is missing or the setting is not set.
    fn git_setting(&self, key: &str) -> Option<String> {
        let mut git = Command::new("git");
        git.args(["config", "--global", "--includes", key]).current_dir("/").env_clear().envs(self.inherited());
        Some(String::from_utf8_lossy(&git.output().ok()?.stdout).lines().next()?.to_owned())
    }
}

/// Lists the variables that commands inherit and that stay valid after a logout.
pub fn lasting_variables() -> impl Iterator<Item = &'static str> {
    names(&[ALWAYS, PROXIES, CERTIFICATES, "HOME"])
}

fn names(lists: &[&'static str]) -> impl Iterator<Item = &'static str> {
    lists.iter().flat_map(|list| list.split_whitespace())
}
