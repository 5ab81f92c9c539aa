//! Runs in the reader's process: tells a file's format from its bytes, and hands it to what reads that format.

use std::io::Read;

use anydoc::Format;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;
use url::Url;

use super::office::package::{self, ZIP};
use super::{
    LOCKED, MAX_BODY_BYTES, Reading, Request, html, office, part, pdf, picture, too_large, unknown_format, workbook,
};
use crate::encoding::{encoding_of, is_binary};

/// How much of a text is looked at for its kind, and for the encoding that it declares.
const SNIFFED_BYTES: usize = 4096;
/// This container holds the old Office formats, and the new ones when they are locked.
const OLE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";

pub(super) fn convert(request: &Request, bytes: Vec<u8>) -> Result<Reading, String> {
    let bytes = decompress(&request.content_encoding, bytes)?;
    if pictures::is_picture(&bytes) {
        return picture::read(&bytes);
    }
    let is_zip = bytes.starts_with(ZIP);
    if is_zip {
        package::check_size(&bytes)?;
    }
    // A text that merely mentions "%PDF-" is not a PDF.
    let is_pdf = || super::is_document(&bytes) || is_binary(&bytes);
    let format = Format::from_bytes(&bytes).filter(|format| *format != Format::Pdf || is_pdf());
    let mut reading = match format {
        Some(Format::Pdf) => return pdf::read(bytes, request),
        Some(format @ (Format::Excel | Format::Ods)) => workbook::read(&bytes, format, request)?,
        _ if request.part.page > Some(1) => return Err("only a PDF or a workbook has pages. Give an `offset`.".into()),
        Some(format) => office::read(&bytes, format, request)?,
        None if is_zip => return Err(format!("{} It is a ZIP archive.", unknown_format(""))),
        None if bytes.starts_with(OLE) => return Err(why_not_office(&bytes)),
        None => plain_text(request, &bytes)?,
    };
    if is_zip && request.part.look.is_none() {
        reading.text += &package::margins(&bytes, format == Some(Format::Odt))?;
    }
    if reading.text.trim().is_empty() {
        let is_page = request.url.is_some() && !is_zip;
        reading.text =
            if is_page { "[The page has no text. It may need JavaScript.]" } else { "[It has no text.]" }.into();
    }
    Ok(part::cut(reading, request))
}

fn why_not_office(bytes: &[u8]) -> String {
    match anydoc::to_document(bytes, Format::Docx) {
        Err(anydoc::ConvertError::Encrypted) => LOCKED.into(),
        _ => "it is damaged, or in a Microsoft format that cannot be read, such as Outlook's. Ask for a PDF.".into(),
    }
}

/// Servers often send the wrong content type or none, so the first bytes are checked too.
fn plain_text(request: &Request, bytes: &[u8]) -> Result<Reading, String> {
    let start = &bytes[..bytes.len().min(SNIFFED_BYTES)];
    let opening = String::from_utf8_lossy(start).trim_start_matches('\u{feff}').trim_start().to_lowercase();
    let is_html = match request.content_type.split(';').next().unwrap_or_default().trim() {
        "text/html" | "application/xhtml+xml" => true,
        "" | "application/octet-stream" => opening.starts_with("<!doctype html") || opening.starts_with("<html"),
        _ => false,
    };
    let in_markup = || opening.starts_with('<').then(|| charset_in(start)).flatten().map(Encoding::output_encoding);
    let declared = charset_in(request.content_type.as_bytes()).or_else(in_markup);
    let (text, encoding, has_errors) = declared.unwrap_or_else(|| encoding_of(bytes)).decode(bytes);
    if text.chars().take(SNIFFED_BYTES).any(|character| character == '\0') {
        return Err(unknown_format(&request.content_type));
    }
    let url = request.url.clone().unwrap_or_else(|| Url::parse("file:///").expect("the address is valid"));
    let mut reading = Reading::of_text(if is_html { html::to_markdown(&text, &url) } else { text.into_owned() });
    if has_errors {
        reading.notes.push(format!("Some bytes are not {}, and are shown as \u{fffd}.", encoding.name()));
    } else if encoding != UTF_8 && request.url.is_none() {
        // A script that opens the file must be told its encoding.
        reading.notes.push(format!("Read as {}.", encoding.name()));
    }
    Ok(reading)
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
