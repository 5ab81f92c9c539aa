//! Only Linux reports which files a command opens. Elsewhere a command is taken to have read every untrusted one.

use std::io;
use std::path::{Path, PathBuf};

pub struct AccessWatcher;

impl AccessWatcher {
    pub fn new<'a>(_: impl Iterator<Item = &'a PathBuf>) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn has_touched(&self, _: impl Fn(&Path) -> bool) -> io::Result<bool> {
        Ok(true)
    }

    pub async fn until_touched(&self, _: impl Fn(&Path) -> bool) -> io::Result<()> {
        Ok(())
    }
}
