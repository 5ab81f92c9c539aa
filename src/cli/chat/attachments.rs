//! The files that go with the terminal's next message.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::assistant::size;
use crate::stored_files::{MAX_FILE_BYTES, Packed};

pub const ATTACH: &str = "/attach";

#[derive(Default)]
pub struct Attachments {
    files: Vec<(String, Packed)>,
    bytes: usize,
}

impl Attachments {
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let (mut content, room) = (Vec::new(), MAX_FILE_BYTES - self.bytes);
        let read = File::open(path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content));
        let failure = || format!("cannot attach {}", path.display());
        let bytes = read.with_context(failure)?;
        ensure!(bytes <= room, "{}: a message's files may have {} together", failure(), size(MAX_FILE_BYTES as u64));
        self.bytes += bytes;
        self.files.push((path.file_name().unwrap_or_default().to_string_lossy().into(), Packed::new(&content)));
        Ok(())
    }

    pub fn take(&mut self) -> Vec<(String, Packed)> {
        std::mem::take(self).files
    }
}

/// Returns the path in an `/attach` line. A terminal quotes or escapes the path of a file that is dropped on it.
pub fn path_to_attach(line: &str) -> Option<PathBuf> {
    let typed = line.strip_prefix(ATTACH)?.strip_prefix(' ')?.trim();
    let path = match typed.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(quoted) => quoted.replace(r"'\''", "'"),
        None => typed.trim_matches('"').replace('\\', ""),
    };
    Some(
        path.strip_prefix("~/")
            .zip(std::env::home_dir())
            .map_or_else(|| (&path).into(), |(rest, home)| home.join(rest)),
    )
}
