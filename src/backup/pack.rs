//! Writes folders into an archive while the model's commands may be changing them.
//!
//! Each entry is opened from its folder's descriptor and never through a link, so a link that is swapped in meanwhile
//! brings in nothing from elsewhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, readlinkat, statat};
use tar::{Builder, EntryType, Header};

/// With a home folder before it, such a path can be restored on any system.
const MAX_PATH_BYTES: usize = 800;
/// For a file that keeps getting shorter while it is read.
const MAX_READINGS: usize = 3;

pub struct Packer<W: Write> {
    archive: Builder<GzEncoder<W>>,
    files: usize,
    left_out: Vec<String>,
}

enum Entry {
    File(File),
    Folder(File, Vec<OsString>),
    Link(PathBuf),
    /// A socket, a pipe or a device.
    Other,
}

impl<W: Write> Packer<W> {
    pub fn new(out: W) -> Self {
        Self { archive: Builder::new(GzEncoder::new(out, Compression::fast())), files: 0, left_out: Vec::new() }
    }

    /// A file without which there is no backup.
    pub fn add_own(&mut self, folder: &Path, name: &str) -> Result<()> {
        self.add_file(&File::open(folder.join(name))?, name.as_ref())
    }

    /// An entry of the home folder. Only the owner makes links there, so those are followed.
    pub fn add_top(&mut self, home: &Path, name: &OsStr) -> Result<()> {
        if home.join(name).is_symlink() && !home.join(name).exists() {
            self.leave_out(name.as_ref(), "it is a link to nothing; is a disk not mounted?");
            return Ok(());
        }
        let open = || {
            let real = home.join(name).canonicalize()?;
            let folder = File::open(real.parent().unwrap_or(&real))?;
            Entry::open(&folder, real.file_name().unwrap_or_default())
        };
        self.add(open(), name.as_ref())
    }

    /// Returns how many files it holds, and what could not be read.
    pub fn finish(self) -> Result<(usize, Vec<String>)> {
        self.archive.into_inner()?.finish()?.flush()?;
        Ok((self.files, self.left_out))
    }

    fn add(&mut self, entry: io::Result<Entry>, path: &Path) -> Result<()> {
        match entry {
            _ if path.as_os_str().len() > MAX_PATH_BYTES => self.leave_out(path, "its path is too long"),
            Ok(Entry::File(file)) => self.add_file(&file, path).with_context(|| format!("at {}", path.display()))?,
            Ok(Entry::Link(target)) => self.archive.append_link(&mut header(EntryType::Symlink), path, target)?,
            Ok(Entry::Folder(folder, names)) => {
                self.archive.append_data(&mut header_like(EntryType::Directory, &folder)?, path, io::empty())?;
                names.iter().try_for_each(|name| self.add(Entry::open(&folder, name), &path.join(name)))?;
            }
            Ok(Entry::Other) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.leave_out(path, &error.to_string()),
        }
        Ok(())
    }

    /// An entry's length comes before its content. If the file falls short of that it goes in again, and the later
    /// entry counts.
    fn add_file(&mut self, mut file: &File, path: &Path) -> Result<()> {
        self.files += 1;
        for _ in 0..MAX_READINGS {
            let (mut header, length) = (header_like(EntryType::Regular, file)?, file.metadata()?.len());
            header.set_size(length);
            file.rewind()?;
            let mut content = file.take(length);
            self.archive.append_data(&mut header, path, content.by_ref().chain(io::repeat(0)).take(length))?;
            if content.limit() == 0 {
                return Ok(());
            }
        }
        self.leave_out(path, "it kept changing, so its copy is not sound");
        Ok(())
    }

    fn leave_out(&mut self, path: &Path, why: &str) {
        self.left_out.push(format!("{}: {why}", path.display()));
    }
}

impl Entry {
    fn open(folder: &File, name: &OsStr) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |flags| openat(folder, name, flags, Mode::empty()).map(File::from);
        Ok(match FileType::from_raw_mode(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
            FileType::RegularFile => Self::File(open(flags)?),
            FileType::Symlink => Self::Link(OsStr::from_bytes(readlinkat(folder, name, [])?.as_bytes()).into()),
            FileType::Directory => {
                let folder = open(flags | OFlags::DIRECTORY)?;
                let names = Dir::read_from(&folder)?.map(|it| Ok(OsStr::from_bytes(it?.file_name().to_bytes()).into()));
                let mut names = names.collect::<io::Result<Vec<OsString>>>()?;
                names.retain(|name| name != "." && name != "..");
                names.sort();
                Self::Folder(folder, names)
            }
            _ => Self::Other,
        })
    }
}

fn header(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(0o777);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn header_like(kind: EntryType, file: &File) -> io::Result<Header> {
    let (mut header, metadata) = (header(kind), file.metadata()?);
    header.set_mode(metadata.mode() & 0o777);
    header.set_mtime(metadata.mtime().max(0).unsigned_abs());
    Ok(header)
}
