//! Confines a command with the system's sandbox. It fails closed: a command that cannot be confined is not started.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde::{Deserialize, Serialize};

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;
#[cfg(any(test, not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))))]
mod seatbelt;

cfg_select! {
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")) => { use linux as system; }
    _ => { use seatbelt as system; }
}

/// This is added to the output of a command that tried the network, because many programs would not say so.
pub const NO_NETWORK: &str = "The sandbox refused a network connection.";

/// A sandbox that this machine has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    /// On Linux, the version of Landlock that is used.
    pub version: i32,
}

impl Sandbox {
    pub fn detect() -> Option<Self> {
        system::version().map(|version| Self { version })
    }
}

/// All that a command may touch. The paths are real: they hold no symbolic link.
#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub sandbox: Sandbox,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// A folder that lasts only as long as the command. The supervisor makes it, and adds it to the writable ones.
    pub scratch: PathBuf,
    pub network: bool,
}

impl Confinement {
    /// Returns the command that starts bash. Add bash's arguments, and then pass it to [`Self::spawn`].
    pub fn bash(&self) -> Command {
        system::bash(self)
    }

    /// Only a supervisor may call this, because it may drop the process's privileges and leave a thread running.
    pub fn spawn(&self, bash: Command) -> io::Result<Child> {
        system::spawn(self, bash)
    }
}
