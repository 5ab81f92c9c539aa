//! Text files as people save them. They read the same with a byte order mark, and with any kind of line end.

use std::fs::File;
use std::io::{Error, Read, Result};

pub const MAX_BYTES: usize = 16 << 20;

pub fn read(file: File) -> Result<String> {
    let bytes = first_bytes(file, MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES { Err(Error::other("it is larger than 16 MiB")) } else { decode(&bytes) }
}

pub fn read_start(file: File, limit: usize) -> Result<String> {
    let bytes = first_bytes(file, limit)?;
    match str::from_utf8(&bytes) {
        // The limit may have cut the last character.
        Err(error) if error.error_len().is_none() => decode(&bytes[..error.valid_up_to()]),
        _ => decode(&bytes),
    }
}

fn first_bytes(file: File, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}

fn decode(bytes: &[u8]) -> Result<String> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() })
}
