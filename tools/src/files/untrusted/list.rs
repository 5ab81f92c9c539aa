//! Stores the list of a scope's untrusted files. Each entry is `BYTES MODIFIED PATH` followed by a zero byte, which is
//! the only byte that a path cannot contain.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const FILE: &str = "list";
/// The name is fixed, unlike that of `write_atomically`, so that crashes cannot pile up large temporary files.
const TEMPORARY: &str = "list.new";
/// The limit for all paths together, which is enough for about 100,000 files.
const MAX_BYTES: usize = 12 << 20;

/// A file keeps its size and time when it is renamed or restored, so these identify it afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub bytes: u64,
    /// The time is in whole seconds, because backups keep no more than that.
    modified: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: metadata.mtime().max(0) }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

#[derive(Default)]
pub struct List {
    marks: BTreeMap<PathBuf, Stamp>,
    bytes: usize,
    is_unsaved: bool,
}

impl List {
    pub fn load(folder: &Path) -> io::Result<Self> {
        let content = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            content => content?,
        };
        let damaged = || io::Error::other("it is damaged; restore it, or delete it to trust those files");
        let mut list = Self::default();
        for entry in content.split_inclusive(|byte| *byte == 0) {
            let (key, stamp) = parse(entry).ok_or_else(damaged)?;
            list.insert(key, stamp)?;
        }
        Ok(Self { is_unsaved: false, ..list })
    }

    pub fn save(&mut self, folder: &Path) -> io::Result<()> {
        if !self.is_unsaved {
            return Ok(());
        }
        let mut temporary = BufWriter::new(File::create(folder.join(TEMPORARY))?);
        for (key, Stamp { bytes, modified }) in &self.marks {
            write!(temporary, "{bytes} {modified} ")?;
            temporary.write_all(key.as_os_str().as_bytes())?;
            temporary.write_all(&[0])?;
        }
        temporary.into_inner()?.sync_all()?;
        fs::rename(folder.join(TEMPORARY), folder.join(FILE))?;
        self.is_unsaved = false;
        File::open(folder)?.sync_all()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PathBuf, &Stamp)> {
        self.marks.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// A mark on a folder covers everything below it.
    pub fn covers(&self, key: &Path) -> bool {
        key.ancestors().any(|key| self.marks.contains_key(key))
    }

    pub fn insert(&mut self, key: PathBuf, stamp: Stamp) -> io::Result<()> {
        if !self.marks.contains_key(&key) {
            if self.bytes + key.as_os_str().len() > MAX_BYTES {
                return Err(io::Error::other("there are too many untrusted files to list; delete some of them"));
            }
            self.bytes += key.as_os_str().len();
        }
        self.is_unsaved |= self.marks.insert(key, stamp) != Some(stamp);
        Ok(())
    }

    pub fn remove(&mut self, key: &Path) {
        if let Some((key, _)) = self.marks.remove_entry(key) {
            self.bytes -= key.as_os_str().len();
            self.is_unsaved = true;
        }
    }
}

fn parse(entry: &[u8]) -> Option<(PathBuf, Stamp)> {
    let mut fields = entry.strip_suffix(&[0])?.splitn(3, |byte| *byte == b' ');
    let bytes = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let modified = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    Some((OsStr::from_bytes(fields.next()?).into(), Stamp { bytes, modified }))
}
