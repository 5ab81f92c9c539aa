//! Turns a response into text, in a process of its own.
//!
//! The body only streams through the daemon, so the daemon's memory does not grow with the page. A document that makes
//! a parser panic, hang or run out of memory ends only that process.
//!
//! The process reads the [`BodyInfo`] as one line of standard input, and then the body. It writes the text or the error
//! to standard error, because the PDF library prints to standard output.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::process::Stdio;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use url::Url;

use super::html;
use crate::http::cause_of;
use crate::text::clip;
use crate::{MAX_OUTPUT_BYTES, helper_command};

pub const NAME: &str = "read-page";

/// This limit applies to the body as it is sent, and again after it is decompressed.
pub(super) const MAX_BODY_BYTES: u64 = 32 << 20;
const MAX_MEMORY_BYTES: u64 = 512 << 20;
/// This ends a reader that is stuck in a loop after the daemon has died.
const MAX_CPU_SECONDS: u64 = 60;
/// How much of a body is looked at to tell its kind and its encoding.
const SNIFFED_BYTES: usize = 4096;
/// This exit code means that the output is an error message.
const REFUSED: i32 = 3;

#[derive(Serialize, Deserialize)]
struct BodyInfo {
    url: Url,
    content_type: String,
    content_encoding: String,
}

/// Extracts the text of a file that someone has sent, in the same way as for a page.
pub async fn document_text(file: tokio::fs::File) -> Result<String, String> {
    let url = Url::parse("file:///").expect("the address is valid");
    let info = BodyInfo { url, content_type: String::new(), content_encoding: String::new() };
    if file.metadata().await.map_err(reader_failed)?.len() > MAX_BODY_BYTES {
        return Err(too_large());
    }
    convert(
        &info,
        async |input| tokio::io::copy(&mut { file }, input).await.map(drop).map_err(reader_failed),
        || helper_command(NAME),
    )
    .await
}

/// Runs in the daemon, and streams the response to a reader process.
pub(super) async fn read(response: Response, reader: fn() -> io::Result<Command>) -> Result<String, String> {
    let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or("").to_lowercase();
    let (content_type, content_encoding) = (header(CONTENT_TYPE), header(CONTENT_ENCODING));
    if content_type.starts_with("audio/") || content_type.starts_with("video/") {
        return Err(not_text(&content_type));
    } else if response.content_length().is_some_and(|length| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let info = BodyInfo { url: response.url().clone(), content_type, content_encoding };
    convert(&info, async |input| feed(input, response).await, reader).await
}

async fn convert(
    info: &BodyInfo,
    feed: impl AsyncFnOnce(&mut ChildStdin) -> Result<(), String>,
    reader: fn() -> io::Result<Command>,
) -> Result<String, String> {
    let start =
        || reader()?.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = start().map_err(reader_failed)?;
    let input = child.stdin.as_mut().ok_or("the reader has no input.")?;
    input.write_all(format!("{}\n", serde_json::json!(info)).as_bytes()).await.map_err(reader_failed)?;
    feed(input).await?;
    let output = child.wait_with_output().await.map_err(reader_failed)?;
    let text = String::from_utf8_lossy(&output.stderr).into_owned();
    match output.status.code() {
        Some(0) => Ok(text),
        Some(REFUSED) => Err(text),
        _ => Err("the document is damaged, or too complex to read.".into()),
    }
}

async fn feed(input: &mut ChildStdin, mut response: Response) -> Result<(), String> {
    let mut left = MAX_BODY_BYTES;
    while let Some(chunk) = response.chunk().await.map_err(|error| format!("{}.", cause_of(error)))? {
        left = left.checked_sub(chunk.len() as u64).ok_or_else(too_large)?;
        input.write_all(&chunk).await.map_err(reader_failed)?;
    }
    Ok(())
}

/// This is the entry point of the reader process.
pub fn main(_: Vec<OsString>) -> i32 {
    let text = receive().map_err(reader_failed).and_then(|(info, body)| text_of(&info, body));
    let (text, code) = text.map_or_else(|error| (error, REFUSED), |text| (text, 0));
    // Room is left for the line that names a redirect.
    io::stderr().write_all(clip(text, MAX_OUTPUT_BYTES - 10_000).as_bytes()).map_or(1, |()| code)
}

fn receive() -> io::Result<(BodyInfo, Vec<u8>)> {
    let memory = cfg!(target_os = "linux").then_some((Resource::Data, MAX_MEMORY_BYTES));
    for (resource, most) in [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Core, 0)].into_iter().chain(memory) {
        let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let (mut input, mut line, mut body) = (io::stdin().lock(), String::new(), Vec::new());
    input.read_line(&mut line)?;
    input.read_to_end(&mut body)?;
    Ok((serde_json::from_str(&line)?, body))
}

/// Servers often send the wrong content type or none, so the body's first bytes are checked too.
fn text_of(info: &BodyInfo, body: Vec<u8>) -> Result<String, String> {
    let body = decompress(&info.content_encoding, body)?;
    let start = &body[..body.len().min(SNIFFED_BYTES)];
    if start.trim_ascii_start().starts_with(b"%PDF-") {
        return pdf_text(&body);
    }
    let opening = String::from_utf8_lossy(start).trim_start_matches('\u{feff}').trim_start().to_lowercase();
    let is_html = match info.content_type.split(';').next().unwrap_or_default().trim() {
        "text/html" | "application/xhtml+xml" => true,
        "" | "application/octet-stream" => opening.starts_with("<!doctype html") || opening.starts_with("<html"),
        _ => false,
    };
    let declared = || opening.starts_with('<').then(|| charset_in(start)).flatten().map(Encoding::output_encoding);
    let (text, ..) = charset_in(info.content_type.as_bytes()).or_else(declared).unwrap_or(UTF_8).decode(&body);
    if text.chars().take(SNIFFED_BYTES).any(|character| character == '\0') {
        return Err(not_text(&info.content_type));
    }
    let text = if is_html { html::to_markdown(&text, &info.url) } else { text.into_owned() };
    Ok(if text.trim().is_empty() { "[The page has no text. It may need JavaScript.]".into() } else { text })
}

fn decompress(encoding: &str, body: Vec<u8>) -> Result<Vec<u8>, String> {
    match encoding.trim() {
        "gzip" | "x-gzip" => {
            let mut decompressed = Vec::new();
            let read = MultiGzDecoder::new(body.as_slice()).take(MAX_BODY_BYTES + 1).read_to_end(&mut decompressed);
            let size = read.map_err(|error| format!("its gzip data is damaged: {error}."))?;
            if size as u64 > MAX_BODY_BYTES { Err(too_large()) } else { Ok(decompressed) }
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

fn not_text(content_type: &str) -> String {
    let kind = if content_type.is_empty() { String::new() } else { format!(" (its type is {content_type:?})") };
    format!("it is neither text nor a PDF{kind}.")
}

fn too_large() -> String {
    format!("it is over the limit of {} MiB.", MAX_BODY_BYTES >> 20)
}

fn reader_failed(error: io::Error) -> String {
    format!("the process that reads pages failed: {error}.")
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
        let info =
            BodyInfo { url: "https://example.com".parse().unwrap(), content_type: String::new(), content_encoding };
        let outcome = text_of(&info, body.to_vec());
        let (Ok(text) | Err(text)) = &outcome;
        assert_ne!(text.trim(), "");
        outcome.is_ok()
    });
}
