//! Runs in the reader's process: tells a file's format, and hands the file to what reads that format.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;
use url::Url;

use super::{MAX_BODY_BYTES, Reading, Request, html, too_large, unknown_format};
use crate::MAX_OUTPUT_BYTES;
use crate::text::clip;

/// How much of a body is looked at to tell its kind and its encoding.
const SNIFFED_BYTES: usize = 4096;

pub(super) fn convert(request: &Request, bytes: Vec<u8>) -> Result<Reading, String> {
    let bytes = decompress(&request.content_encoding, bytes)?;
    if pictures::is_picture(&bytes) {
        return super::picture::read(&bytes);
    }
    // Room is left for the line that names a redirect.
    Ok(Reading::of_text(clip(text_of(request, &bytes)?, MAX_OUTPUT_BYTES - 10_000)))
}

/// Servers often send the wrong content type or none, so the body's first bytes are checked too.
fn text_of(info: &Request, body: &[u8]) -> Result<String, String> {
    let start = &body[..body.len().min(SNIFFED_BYTES)];
    if start.trim_ascii_start().starts_with(b"%PDF-") {
        return pdf_text(body);
    }
    let opening = String::from_utf8_lossy(start).trim_start_matches('\u{feff}').trim_start().to_lowercase();
    let is_html = match info.content_type.split(';').next().unwrap_or_default().trim() {
        "text/html" | "application/xhtml+xml" => true,
        "" | "application/octet-stream" => opening.starts_with("<!doctype html") || opening.starts_with("<html"),
        _ => false,
    };
    let declared = || opening.starts_with('<').then(|| charset_in(start)).flatten().map(Encoding::output_encoding);
    let (text, ..) = charset_in(info.content_type.as_bytes()).or_else(declared).unwrap_or(UTF_8).decode(body);
    if text.chars().take(SNIFFED_BYTES).any(|character| character == '\0') {
        return Err(unknown_format(&info.content_type));
    }
    let url = info.url.clone().unwrap_or_else(|| Url::parse("file:///").expect("the address is valid"));
    let text = if is_html { html::to_markdown(&text, &url) } else { text.into_owned() };
    Ok(if text.trim().is_empty() { "[The page has no text. It may need JavaScript.]".into() } else { text })
}

fn decompress(encoding: &str, body: Vec<u8>) -> Result<Vec<u8>, String> {
    match encoding.trim() {
        "gzip" | "x-gzip" => {
            let mut decompressed = Vec::new();
            let read = MultiGzDecoder::new(body.as_slice()).take(MAX_BODY_BYTES + 1).read_to_end(&mut decompressed);
            let size = read.map_err(|error| format!("its gzip data is damaged: {error}."))?;
            if size as u64 > MAX_BODY_BYTES { Err(too_large(MAX_BODY_BYTES)) } else { Ok(decompressed) }
        }
        "br" | "zstd" | "deflate" => Err(format!("the server compressed it with {encoding}, which is not supported.")),
        _ => Ok(body),
    }
}

/// Finds the encoding named in a `Content-Type`, a `<meta>` tag or an XML declaration.
fn charset_in(bytes: &[u8]) -> Option<&'static Encoding> {
    let pattern = Regex::new(r#"(?i-u)(?:(?:;|<meta\s[^>]*?)\s*charset|<\?xml[^>]*encoding)\s*=\s*["']?([\w-]+)"#);
    Encoding::for_label_no_replacement(&pattern.expect("the pattern is valid").captures(bytes)?[1])
}

fn pdf_text(body: &[u8]) -> Result<String, String> {
    let text = pdf_extract::extract_text_from_mem(body).map_err(|error| format!("the PDF is unreadable: {error}."))?;
    if text.trim().is_empty() { Err("the PDF has no text. It may be a scan.".into()) } else { Ok(text.trim().into()) }
}

#[test]
fn fuzz_a_body_becomes_some_text_or_an_error() {
    let samples: [&[u8]; 4] = [
        b"\xef\xbb\xbf<!DOCTYPE html><meta charset='gbk'><p>\xc2\xcc\xb2\xe8",
        b"<?xml version='1.0' encoding='utf-16'?><a>b</a>",
        b"\xff\xfeT\0e\0a\0",
        b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x04\0\x43\xbe\xb7\xe8\x01\0\0\0",
    ];
    fuzzer::bytes(&samples, |body| {
        let content_encoding = if body.starts_with(b"\x1f") { "gzip" } else { "" }.into();
        let outcome = convert(&Request { content_encoding, ..Request::default() }, body.to_vec()).map(|it| it.text);
        let (Ok(text) | Err(text)) = &outcome;
        assert_ne!(text.trim(), "");
        outcome.is_ok()
    });
}
