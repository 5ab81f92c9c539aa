//! An archive that is not whole yet. Its writer holds a lock on it, so one without a lock was left by a killed backup.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

const PREFIX: &str = ".steadyclaw-";
const SUFFIX: &str = ".partial";

/// First makes room, by removing those that were left. Other home folders may be backing up to the same folder.
pub fn begin_in(folder: &Path) -> io::Result<NamedTempFile> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        if let Err(error) = entry.and_then(|entry| remove_if_left(&entry)) {
            tracing::debug!(%error, "a partial backup stays");
        }
    }
    let partial = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).tempfile_in(folder)?;
    // Where files cannot be locked, none is removed either.
    if let Err(error) = partial.as_file().lock() {
        tracing::debug!(%error, "cannot lock the partial backup");
    }
    Ok(partial)
}

fn remove_if_left(entry: &DirEntry) -> io::Result<()> {
    let is_partial = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
    // An empty one may be just about to be locked.
    if is_partial && entry.file_type()?.is_file() && entry.metadata()?.len() > 0 {
        File::options().write(true).open(entry.path())?.try_lock()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_a_killed_backup_left_goes_and_a_running_one_stays() {
        let folder = tempfile::tempdir().unwrap();
        let mut running = begin_in(folder.path()).unwrap();
        running.write_all(b"so far").unwrap();
        let [left, other] = [".steadyclaw-a1b2c3.partial", "film.partial"].map(|name| folder.path().join(name));
        [&left, &other].iter().for_each(|path| fs::write(path, "half").unwrap());
        begin_in(folder.path()).unwrap();
        assert_eq!([&*left, &other, running.path()].map(Path::exists), [false, true, true]);
    }
}
