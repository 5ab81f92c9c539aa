//! A home folder, callers in it, and loopback servers, for the tools' tests.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::{Caller, Role};

pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("config.toml", "the config");
        home.write("workspace/SOUL.md", "the soul");
        home.write("workspace/skills/tea/SKILL.md", "the skill");
        home.write("workspace/files/own.txt", "the owner's");
        home
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn link(&self, relative: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(relative)).unwrap();
    }

    pub fn owner(&self) -> Caller {
        Caller::owner(&self.path(""), &self.path("workspace"))
    }

    pub fn member(&self) -> Caller {
        let (files, state) = (self.path("scopes/ann/files"), self.path("scopes/ann/state"));
        Caller { role: Role::Member, files, state, owns_workspace: false, is_owner_in_private: false, ..self.owner() }
    }
}

/// Serves `app` on loopback until the test ends.
pub async fn serve(app: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

pub fn direct_http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false)
}
