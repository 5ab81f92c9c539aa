//! A file of the caller's scope that is to leave it, confined as for `read_file`.

use std::io;
use std::path::PathBuf;

use super::place::{Place, read_whole};
use crate::Caller;

pub struct Export(Place);

impl Export {
    /// The error is for the model.
    pub fn find(path: &str, caller: &Caller) -> Result<Self, String> {
        Place::find(path, caller).map(Self)
    }

    /// The plainest spelling of its path, as the model and the person know it.
    pub fn path(&self) -> String {
        self.0.name()
    }

    /// Its path on this machine.
    pub fn location(&self) -> PathBuf {
        self.0.root.join(&self.0.relative)
    }

    /// Its name without the folder.
    pub fn name(&self) -> String {
        self.0.relative.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// This blocks.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        read_whole(&self.0.open_root()?, &self.0.relative)
    }
}
