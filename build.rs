//! Lists the manual's pages, and lays out a release build so that a daemon keeps little of it in memory.
//!
//! Linux maps code 64 KiB or more at a time, and what a chat turn runs is spread all through the binary. So those
//! functions are put side by side, by the list that `scripts/order-functions` writes.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

const HOT_FUNCTIONS: &str = include_str!("scripts/hot-functions.txt");
/// The list comes from tests, which talk in the clear. Real services do not.
const TLS: &str = "*rustls* *webpki* *ring_core* *_4ring* *_2h2*";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    list_manual_pages(Path::new(&setting("OUT_DIR")))?;
    // Other linkers, such as mold, do not read this kind of script.
    let has_own_linker = !setting("RUSTC_LINKER").is_empty() || setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") != "release" || setting("CARGO_CFG_TARGET_OS") != "linux" || has_own_linker {
        return Ok(());
    }
    let names = HOT_FUNCTIONS.lines().chain(TLS.split_whitespace());
    let sections: String = names.map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
    let script = Path::new(&setting("OUT_DIR")).join("hot-functions.ld");
    fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());

    // The loader reads every relocation at the start: a megabyte, or packed, 20 KB.
    if setting("HOST") == setting("TARGET") && glibc_minor_version() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

/// Writes the table that `src/manual.rs` includes, with the name and the text of each page in `docs/`.
fn list_manual_pages(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=docs");
    let mut files = fs::read_dir("docs")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let names = files.iter().filter_map(|file| file.to_str()?.strip_suffix(".md")).filter(|it| !it.starts_with('.'));
    let row = |name| format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/docs/{name}.md\"))),\n");
    fs::write(out.join("manual.rs"), format!("&[{}]", names.map(row).collect::<String>()))
}

fn glibc_minor_version() -> Option<u32> {
    let version = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    str::from_utf8(&version).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
