//! The macOS sandbox is a profile for `sandbox-exec`. Paths are parameters, so that no name can change the profile.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Child, Command};

use super::Confinement;

const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.usrstack64" "kern.version" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow ipc-posix-sem)
(allow file-read-metadata)
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
"#;

/// This allows IP only, and the one Unix socket that the DNS resolver needs.
const NETWORK: &str = r#"(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
  "com.apple.trustd.agent" "com.apple.networkd"))
"#;

pub fn version() -> Option<i32> {
    (cfg!(target_os = "macos") && Path::new(PROGRAM).exists()).then_some(1)
}

pub fn bash(confinement: &Confinement) -> Command {
    let mut command = Command::new(PROGRAM);
    let mut profile = [BASE, if confinement.network { NETWORK } else { "" }].concat();
    let reads = confinement.readable.iter().map(|path| (path, ""));
    let writes = confinement.writable.iter().map(|path| (path, " file-write*"));
    for (number, (path, more)) in reads.chain(writes).enumerate() {
        profile += &format!("(allow file-read* file-map-executable{more} (subpath (param \"P{number}\")))\n");
        command.arg(OsString::from_iter([format!("-DP{number}=").as_ref(), path.as_os_str()]));
    }
    command.args(["-p", &profile, "--", "bash"]);
    command
}

#[cfg_attr(all(test, target_os = "linux"), allow(dead_code))]
pub fn spawn(_: &Confinement, mut bash: Command) -> io::Result<Child> {
    bash.spawn()
}

#[cfg(test)]
mod tests {
    use super::super::Sandbox;
    use super::*;

    #[test]
    fn a_path_cannot_change_the_profile() {
        assert_eq!(version().is_some(), cfg!(target_os = "macos"));
        let path = r#"/a")) (allow default) ;"#;
        let (readable, writable) = (vec!["/usr".into()], vec![path.into()]);
        let sandbox = Sandbox { version: 1 };
        let command = bash(&Confinement { sandbox, readable, writable, scratch: path.into(), network: false });
        let arguments: Vec<_> = command.get_args().map(|argument| argument.to_str().unwrap()).collect();
        assert_eq!(arguments[..3], ["-DP0=/usr", &format!("-DP1={path}"), "-p"]);
        assert!(arguments[3].ends_with("file-write* (subpath (param \"P1\")))\n"));
        assert!(!arguments[3].contains("allow default") && !arguments[3].contains("network"));
    }
}
