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
    /// People's files stay off the disk, so that a command can always record its action.
    pub fn mount(world: &World) -> Self {
        let disk = Self::mount_with_peoples_files(world, "size=256m");
        for folder in ["workspace", "scopes"] {
            let elsewhere = disk.home.with_file_name(folder);
            fs::create_dir(&elsewhere).unwrap();
            std::os::unix::fs::symlink(elsewhere, disk.home.join(folder)).unwrap();
        }
        disk
    }

    /// `limits` are options of tmpfs.
    pub fn mount_with_peoples_files(world: &World, limits: &str) -> Self {
        let (home, config) = (world.home(), world.read("config.toml"));
        let mut mount = Command::new("mount");
        let output = mount.args(["-t", "tmpfs", "-o", &format!("{limits},mode=700"), "tmpfs"]).arg(&home).output();
        assert!(output.as_ref().is_ok_and(|output| output.status.success()), "could not mount a tmpfs: {output:?}");
        let disk = Self { home };
        world.write("config.toml", &config);
        disk
    }

    /// Takes all the room that there is now, and the store's reserve too, so that a write soon fails.
    pub fn fill(&self) {
        File::create(self.home.join("disk-reserve")).unwrap();
        self.fill_with("ballast");
    }

    /// Takes all the room that there is now for this file of the home folder.
    pub fn fill_with(&self, path: &str) {
        let mut ballast = File::options().create(true).append(true).open(self.home.join(path)).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.home).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    pub fn free(&self) {
        fs::remove_file(self.home.join("ballast")).unwrap();
    }
}

impl Drop for Disk {
    /// Unmounts lazily, since a daemon may still be using it.
    fn drop(&mut self) {
        if !Command::new("umount").arg("-l").arg(&self.home).status().is_ok_and(|status| status.success()) {
            eprintln!("could not unmount {}", self.home.display());
        }
    }
}
