//! Saves a received file in the caller's scope. A link that a command left there cannot redirect the write.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};

use super::untrusted::Marks;
use crate::Caller;

pub struct Import {
    caller: Caller,
    path: PathBuf,
}

impl Import {
    /// `path` must be in a subfolder of the caller's folder.
    pub fn new(path: &str, caller: &Caller) -> Self {
        Self { caller: caller.clone(), path: path.into() }
    }

    /// Creates the file, replacing any old one. Also returns the total size of the other files in its folder.
    pub async fn create(&self) -> io::Result<(tokio::fs::File, u64)> {
        self.in_folder(|folder, name| {
            remove(folder, name)?;
            let sizes = folder.entries()?.map(|entry| Ok(entry?.metadata()?.len()));
            let used = sizes.sum::<io::Result<_>>()?;
            Ok((
                folder.open_with(name, OpenOptions::new().read(true).write(true).create_new(true))?.into_std().into(),
                used,
            ))
        })
        .await
    }

    /// Call this once the file is complete. The file then stays untrusted wherever it is moved.
    pub async fn mark_untrusted(&self) -> io::Result<()> {
        let caller = self.caller.clone();
        tokio::task::spawn_blocking(move || Marks::open(&caller, &[])?.mark_received()).await?
    }

    pub async fn discard(&self) -> io::Result<()> {
        self.in_folder(remove).await
    }

    async fn in_folder<T: Send + 'static>(&self, work: fn(&Dir, &Path) -> io::Result<T>) -> io::Result<T> {
        let (files, path) = (self.caller.files.clone(), self.path.clone());
        tokio::task::spawn_blocking(move || {
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            Dir::create_ambient_dir_all(&files, ambient_authority())?;
            let files = Dir::open_ambient_dir(&files, ambient_authority())?;
            files.create_dir_all(folder)?;
            work(&files.open_dir(folder)?, name.as_ref())
        })
        .await?
    }
}

fn remove(folder: &Dir, name: &Path) -> io::Result<()> {
    folder.remove_file(name).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
