//! The archive's writer and reader, on names and bytes that nobody would choose.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::pack::Packer;
use super::unpack::unpack;
use super::{MANIFEST, names_in};

/// A folder with `old/workspace/` and an empty `new/`.
fn scene() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    ["old/workspace", "new"].iter().for_each(|path| fs::create_dir_all(root.join(path)).unwrap());
    fs::write(root.join("old").join(MANIFEST), r#"{"format": 1, "version": "1", "taken_at": 0}"#).unwrap();
    (folder, root)
}

/// Returns the archive's path.
fn pack(root: &Path) -> PathBuf {
    let mut packer = Packer::new(File::create(root.join("archive")).unwrap());
    packer.add_own(&root.join("old"), MANIFEST).unwrap();
    packer.add_top(&root.join("old"), "workspace".as_ref()).unwrap();
    assert_eq!(packer.finish().unwrap().1, [""; 0]);
    root.join("archive")
}

/// A member's command can make these, and one that could not be packed would prevent every backup.
#[test]
fn fuzzed_names_and_links_come_back() {
    let long = format!("{}..{}", "n".repeat(88), "合".repeat(9));
    fuzzer::bytes(&[b"notes.md", b"../.", b"/", b"./a//b/", long.as_bytes()], |bytes| {
        let ((_folder, root), name) = (scene(), OsStr::from_bytes(bytes));
        let [old, new] = ["old", "new"].map(|side| root.join(side).join("workspace"));
        let is_link = symlink(name, old.join("link")).is_ok();
        let is_file = !bytes.contains(&b'/') && fs::create_dir(old.join(name)).is_ok();
        if is_file {
            fs::write(old.join(name).join(name), bytes).unwrap();
        }
        unpack(&pack(&root), &root.join("new")).unwrap();
        assert!(!is_link || fs::read_link(new.join("link")).unwrap() == Path::new(name));
        assert!(!is_file || fs::read(new.join(name).join(name)).unwrap() == bytes);
    });
}

#[test]
fn a_fuzzed_archive_writes_nothing_outside_its_folder() {
    let ((_folder, root), mut sound) = (scene(), Vec::new());
    symlink("../..", root.join("old/workspace/up")).unwrap();
    fs::write(root.join("old/workspace").join("up".repeat(60)), "text").unwrap();
    GzDecoder::new(File::open(pack(&root)).unwrap()).read_to_end(&mut sound).unwrap();
    fuzzer::bytes(&[&sound], |damaged| {
        let ((_folder, root), mut tar) = (scene(), damaged.to_vec());
        // With their checksums mended, damaged headers get past the first check.
        for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        let mut zipped = GzEncoder::new(File::create(root.join("archive")).unwrap(), Compression::none());
        zipped.write_all(&tar).and_then(|()| zipped.try_finish()).unwrap();
        let outcome = unpack(&root.join("archive"), &root.join("new")).map(drop);
        assert_eq!([&root, &root.join("old")].map(|it| names_in(it).unwrap().len()), [3, 2], "after {outcome:?}");
        outcome.is_ok()
    });
}
