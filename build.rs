//! Lays out a release build so that a daemon keeps little of it in memory.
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

fn glibc_minor_version() -> Option<u32> {
    let version = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    str::from_utf8(&version).ok()?.trim().strip_prefix("glibc 2.")?.parse().ok()
}
