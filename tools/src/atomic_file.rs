//! Replaces a file so that a reader, or a crash, finds either all of the old content or all of the new.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

/// Replaces `path` with what `write` writes, and creates its folder if needed. Only its user can read the new file,
/// unless `write` changes the permissions.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    let mut temporary = NamedTempFile::new_in(folder)?;
    write(temporary.as_file_mut())?;
    rename_durably(temporary, path).map(drop)
}

/// Gives a finished temporary file its final name, and returns once both the content and the name are on the disk.
pub fn rename_durably(temporary: NamedTempFile, path: &Path) -> io::Result<File> {
    temporary.as_file().sync_all()?;
    let file = temporary.persist(path)?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(file)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
