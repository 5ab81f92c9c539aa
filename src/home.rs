//! The folder that holds the config, the workspace and the data.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::net::UnixStream;

pub const SQLITE_FILE: &str = "steadyclaw.db";
/// How the name begins of the copy of the store that a migration takes.
pub const MIGRATION_COPY: &str = "before-migration-";

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
}

/// The daemon listens on this.
pub const SOCKET: &str = "control.sock";
/// The shortest limit that a system puts on a socket's path.
const MAX_SOCKET_PATH: usize = 103;

impl Home {
    /// `$STEADYCLAW_HOME`, or else `~/.steadyclaw`. It need not exist.
    pub fn locate() -> Result<Self> {
        let named = std::env::var_os("STEADYCLAW_HOME").filter(|name| !name.is_empty());
        let named = PathBuf::from(named.unwrap_or_else(|| "~/.steadyclaw".into()));
        // Service files and `.env` files hand over a tilde that no shell has expanded.
        let root = match named.strip_prefix("~") {
            Ok(rest) => std::env::home_dir().context("you have no home directory; set STEADYCLAW_HOME")?.join(rest),
            Err(_) => named,
        };
        Self::at(&root)
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self { root: std::path::absolute(root).with_context(|| format!("cannot resolve {}", root.display()))? })
    }

    /// The name under which this home folder's daemon registers in the store.
    pub fn node_name(&self) -> String {
        format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), self.root().display())
    }

    /// A long path goes by way of the folder's descriptor, and is valid while the file that comes with it is open.
    pub fn socket_path(&self) -> io::Result<(PathBuf, File)> {
        let (path, folder) = (self.root().join(SOCKET), File::open(self.root())?);
        if path.as_os_str().len() > MAX_SOCKET_PATH && cfg!(target_os = "linux") {
            return Ok((format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into(), folder));
        }
        Ok((path, folder))
    }

    /// Connects to the daemon of this home folder. `None` if none is listening.
    pub async fn connect_to_daemon(&self) -> Result<Option<UnixStream>> {
        match async { UnixStream::connect(self.socket_path()?.0).await }.await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            Err(error) => Err(error).context("could not reach the daemon's socket"),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Makes the folder, and sees to it that only its user can enter it.
    pub fn create(&self) -> Result<()> {
        let make_private = || -> std::io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
            if fs::metadata(&self.root)?.permissions().mode() & 0o077 != 0 {
                fs::set_permissions(&self.root, Permissions::from_mode(0o700))?;
            }
            Ok(())
        };
        make_private().with_context(|| {
            format!("cannot make {} a private folder; set STEADYCLAW_HOME to one that you own", self.root.display())
        })
    }

    /// Takes the lock of this name, which lasts as long as the file is open. `None` if another process has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let (file, path) = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    /// Waits for the lock of this name. Nobody may hold it while they wait for a person or for the network.
    pub fn lock(&self, name: &str) -> Result<File> {
        self.create()?;
        let (file, path) = self.lock_file(name)?;
        file.lock().with_context(|| format!("cannot lock {}", path.display())).map(|()| file)
    }

    fn lock_file(&self, name: &str) -> Result<(File, PathBuf)> {
        let path = self.root.join(format!("{name}.lock"));
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        Ok((file.with_context(|| format!("cannot open {}", path.display()))?, path))
    }

    pub fn config_file(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    pub fn secrets_file(&self) -> PathBuf {
        self.root.join("secrets.toml")
    }

    pub fn workspace(&self) -> PathBuf {
        self.root.join("workspace")
    }
}

/// Different scopes get different names, on a file system that ignores letter case too.
pub fn folder_name(scope: &str) -> String {
    let spell = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
        b':' => "+".into(),
        _ => format!("_{byte:02x}"),
    };
    scope.bytes().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_and_existing_folders_end_up_private() {
        let parent = tempfile::tempdir().unwrap();
        fs::set_permissions(parent.path(), Permissions::from_mode(0o755)).unwrap();
        for root in [parent.path().join("a/b"), parent.path().to_owned()] {
            Home::at(&root).unwrap().create().unwrap();
            assert_eq!(fs::metadata(root).unwrap().permissions().mode() & 0o777, 0o700);
        }
    }
}
