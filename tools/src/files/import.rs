//! Saves a received file in the caller's scope. A link that a command left there cannot redirect the write.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use tokio::io::AsyncWriteExt;

use super::untrusted::Marks;
use crate::{Caller, Disk, Output, reader};

/// The limit for all that a scope has received and not deleted.
pub const MAX_RECEIVED_BYTES: u64 = 2_000_000_000;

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

    /// Reads a picture and saves its original. The inner error says why it cannot be read.
    pub async fn keep_picture(&self, content: &[u8]) -> io::Result<Result<Output, String>> {
        let mut output = match reader::read_bytes(content).await {
            Ok(reading) => Output::from(reading),
            Err(why) => return Ok(Err(why)),
        };
        // A client of the API sends its history again and again.
        let size = self.in_folder(|folder, name| Ok(folder.symlink_metadata(name).ok().map(|it| it.len()))).await?;
        if size != Some(content.len() as u64)
            && let Err(error) = self.write(content).await
        {
            return self.discard().await.and(Err(error));
        }
        let path = self.path.display().to_string();
        output.text = format!("[A picture, saved as \"{path}\".]\n{}", output.text).trim_end().into();
        output.pictures.iter_mut().for_each(|picture| picture.file = Some((path.clone(), content.len())));
        Ok(Ok(output))
    }

    async fn write(&self, content: &[u8]) -> io::Result<()> {
        let (mut file, used) = self.create().await?;
        if used + content.len() as u64 > MAX_RECEIVED_BYTES {
            let limit = MAX_RECEIVED_BYTES / 1_000_000_000;
            return Err(io::Error::other(format!("the folder `received` is at its limit of {limit} GB")));
        }
        Disk::of(&file)?.expect_room(content.len() as u64)?;
        file.write_all(content).await?;
        file.flush().await?;
        file.sync_all().await?;
        self.mark_untrusted().await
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
