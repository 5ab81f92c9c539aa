//! Random codes, and the hashes under which they are stored.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};

/// No letter or digit that looks like another.
const CODE_ALPHABET: &[u8; 32] = b"ABCDEFGHJKLMNPQRSTUVWXYZ23456789";

pub fn hash(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, secret.as_bytes()))
}

/// Five bits a character, which nobody can foresee.
pub fn random_code(chars: usize) -> Result<String> {
    let mut random = vec![0; chars];
    getrandom::fill(&mut random).context("could not draw a random code")?;
    Ok(random.iter().map(|byte| CODE_ALPHABET[usize::from(byte % 32)] as char).collect())
}
