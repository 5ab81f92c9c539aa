//! Reads a file of the caller's scope in order to send it. It is confined in the same way as `read_file`.

use std::io;
use std::path::PathBuf;

use regex::Regex;

use super::scoped_path::{ScopedPath, read_whole};
use super::untrusted::RECEIVED;
use crate::Caller;

pub struct Export(ScopedPath);

impl Export {
    /// Resolves `path`. The error is worded for the model.
    pub fn find(path: &str, caller: &Caller) -> Result<Self, String> {
        ScopedPath::find(path, caller).map(Self)
    }

    /// Returns the path as the model and the person see it.
    pub fn path(&self) -> String {
        self.0.name()
    }

    /// Returns the absolute path on this machine.
    pub fn location(&self) -> PathBuf {
        self.0.root.join(&self.0.relative)
    }

    /// Returns the file's name without its folder. For a received file, it is the name that the file came with.
    pub fn name(&self) -> String {
        let name = self.0.relative.file_name().unwrap_or_default().to_string_lossy();
        let prefix = Regex::new("^[0-9]{4}-[0-9]{2}-[0-9]{2}-[0-9a-f]{6}-").expect("the pattern is valid");
        if self.0.relative.starts_with(RECEIVED) { prefix.replace(&name, "").into() } else { name.into() }
    }

    /// Reads the whole file, blocking the thread.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        read_whole(&self.0.open_root()?, &self.0.relative)
    }
}
