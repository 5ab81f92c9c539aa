//! A PostgreSQL server of a test's own, for those that stop it or change its settings.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    programs: PathBuf,
    pub port: u16,
}

impl Postgres {
    pub fn start() -> Self {
        let programs = Command::new("pg_config").arg("--bindir").output().expect("PostgreSQL must be installed").stdout;
        let programs = String::from_utf8(programs).unwrap().trim().into();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder: tempfile::tempdir().unwrap(), programs, port };
        if rustix::process::getuid().is_root() {
            chown(server.folder.path(), Some(NOBODY), None).unwrap();
        }
        server.run(&server.programs.join("initdb"), "-D data -U postgres -A trust -E UTF8 --no-sync");
        server.configure(&format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''"));
        server.control("start");
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// `start`, `restart`, or `stop -m immediate`, which is a crash.
    pub fn control(&self, action: &str) {
        self.run(&self.programs.join("pg_ctl"), &format!("-D data -l log {action}"));
    }

    /// Turns TLS on, with a certificate for 127.0.0.1 only. Returns the certificate, which is its own authority.
    pub fn encrypt(&self) -> PathBuf {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
            -keyout data/server.key -out data/server.crt";
        self.run(Path::new("openssl"), request);
        self.configure("ssl = on");
        fs::write(self.folder.path().join("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust").unwrap();
        self.control("restart");
        self.folder.path().join("data/server.crt")
    }

    fn configure(&self, settings: &str) {
        let file = self.folder.path().join("data/postgresql.conf");
        fs::write(&file, fs::read_to_string(&file).unwrap() + settings + "\n").unwrap();
    }

    /// The server refuses to run as root.
    fn run(&self, program: &Path, arguments: &str) {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        if rustix::process::getuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let output = command.output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{arguments}: {output:?}");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.control("stop -m immediate");
    }
}
