//! Reads an archive into an empty folder, and writes nowhere else, whatever it holds.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use tar::{Archive, Entries, Entry, EntryType};

use super::{FORMAT, MANIFEST, Manifest, is_backed_up};
use crate::home::SQLITE_FILE;
use crate::storage::PROGRESS;

const MAX_MANIFEST_BYTES: u64 = 64 << 10;
const NO_BACKUP: &str = "it is not a file that `steadyclaw backup` wrote";

type Unzipped = GzDecoder<File>;

pub fn manifest_of(file: &Path) -> Result<Manifest> {
    read_manifest(&mut open(file)?.entries()?)
}

/// `folder` has no link in its path.
pub fn unpack(file: &Path, folder: &Path) -> Result<Manifest> {
    let mut archive = open(file)?;
    let mut entries = archive.entries()?;
    let manifest = read_manifest(&mut entries)?;
    ensure!(manifest.format <= FORMAT, "steadyclaw {} wrote it; upgrade to restore it", manifest.version);
    let unpacked = entries.try_for_each(|entry| unpack_entry(entry?, folder));
    // The checksum is at the very end. Damage also shows as an entry that makes no sense, so it is named first.
    // The decoder reports a failure only once, so after one the file is read anew.
    let mut rest = if unpacked.is_ok() { archive } else { open(file)? }.into_inner();
    io::copy(&mut rest, &mut io::sink()).context("it is cut short or damaged")?;
    unpacked.map(|()| manifest)
}

fn open(file: &Path) -> Result<Archive<Unzipped>> {
    Ok(Archive::new(GzDecoder::new(File::open(file)?)))
}

fn read_manifest(entries: &mut Entries<Unzipped>) -> Result<Manifest> {
    let first = entries.next().context(NO_BACKUP)?.context(NO_BACKUP)?;
    ensure!(*first.path_bytes() == *MANIFEST.as_bytes(), NO_BACKUP);
    serde_json::from_reader(first.take(MAX_MANIFEST_BYTES)).context(NO_BACKUP)
}

/// A link may point anywhere, as one in a Python environment does, but nothing is written through it.
fn unpack_entry(mut entry: Entry<Unzipped>, folder: &Path) -> Result<()> {
    let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
    let (target, name) = (folder.join(&path), path.display());
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let parent = target.parent().filter(|parent| is_plain && parent.starts_with(folder));
    let is_inside = parent.is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
    ensure!(is_inside, "its entry {name} leads out of the home folder");
    let is_top = parent == Some(folder);
    // Version 0.1.0 packs it, if it is run on a newer home folder.
    if is_top && path.to_string_lossy().starts_with(PROGRESS) {
        return Ok(());
    }
    ensure!(!is_top || path == Path::new(SQLITE_FILE) || is_backed_up(path.as_os_str()), "{name} belongs in no backup");
    match kind {
        EntryType::Directory => DirBuilder::new().mode(entry.header().mode()? & 0o777 | 0o700).create(&target),
        EntryType::Regular => entry.unpack(&target).map(drop),
        EntryType::Symlink if !is_top => entry.unpack(&target).map(drop),
        _ => bail!("its entry {name} is of a kind that no backup holds"),
    }
    .with_context(|| format!("could not unpack {name}"))
}
