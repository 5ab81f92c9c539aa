//! A small disk of its own for the home folder, which can really be filled.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use crate::world::World;

pub struct Disk {
    home: PathBuf,
}

impl Disk {
    /// `Err` says why there is none. People's files stay off it, so that a command can always record its action.
    pub fn mount(world: &World) -> Result<Self, String> {
        let (home, config) = (world.home(), world.read("config.toml"));
        if config.contains("[store]") {
            return Err("the store is on PostgreSQL".into());
        }
        let mut mount = Command::new("mount");
        let output = mount.args(["-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs"]).arg(&home).output();
        if !output.is_ok_and(|output| output.status.success()) {
            return Err("this user may not mount a tmpfs".into());
        }
        let disk = Self { home };
        world.write("config.toml", &config);
        for folder in ["workspace", "scopes"] {
            let elsewhere = disk.home.with_file_name(folder);
            fs::create_dir(&elsewhere).unwrap();
            std::os::unix::fs::symlink(elsewhere, disk.home.join(folder)).unwrap();
        }
        Ok(disk)
    }

    /// Takes all the room that there is now.
    pub fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.home.join("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.home.join("ballast")).unwrap();
    }
}

impl Drop for Disk {
    /// Lazily, since a daemon may still be using it.
    fn drop(&mut self) {
        if !Command::new("umount").arg("-l").arg(&self.home).status().is_ok_and(|status| status.success()) {
            eprintln!("could not unmount {}", self.home.display());
        }
    }
}
