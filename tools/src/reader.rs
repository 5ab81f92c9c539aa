//! The one reader of attachments, files and web pages. It turns their bytes into text and pictures.
//!
//! The bytes only stream through the daemon, into a short-lived [`process`] that [`convert`]s them. So the daemon's
//! memory does not grow with a document, and one that makes a parser panic, hang or run out of memory ends only that
//! process.

mod convert;
pub(crate) mod html;
mod office;
mod part;
mod pdf;
mod picture;
pub(crate) mod process;
mod slots;
mod table;
mod workbook;

use std::path::PathBuf;

use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdin;
use url::Url;

pub use self::part::Part;
pub(crate) use self::part::page_break;
use crate::MAX_OUTPUT_BYTES;
use crate::http::cause_of;
use crate::{Image, Output};
pub use pictures::{ending as picture_ending, is_picture};

/// A file may be as large as any that a chat can receive.
pub(crate) const MAX_FILE_BYTES: u64 = 100 << 20;
/// This limit applies to a response's body as it is sent, and again after it is decompressed.
const MAX_BODY_BYTES: u64 = 32 << 20;
/// Room is left for the notes, and for the line that names a redirect.
const MAX_TEXT_BYTES: usize = MAX_OUTPUT_BYTES - 20_000;
/// One reading shows at most this many scanned pages, or pictures from a document.
const MAX_PICTURES: usize = 4;

const LOCKED: &str = "it is locked with a password. Ask for a copy without one.";

/// What is known about the bytes, and which part of them is wanted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// The address of a web page, where its relative links start.
    pub url: Option<Url>,
    pub content_type: String,
    pub content_encoding: String,
    pub part: Part,
    /// How much text is wanted, if less than a tool may return. A PDF's first page is returned whole.
    pub max_bytes: Option<usize>,
    /// The folder of the scope that reads, if it may ask for many readings at once.
    #[serde(skip)]
    pub scope: Option<PathBuf>,
}

impl Request {
    fn max_bytes(&self) -> usize {
        self.max_bytes.unwrap_or(MAX_TEXT_BYTES)
    }

    /// Tells the model how to ask for another part.
    fn call_with(&self, argument: &str, value: impl std::fmt::Display) -> String {
        format!("call {} with {argument} {value}", if self.url.is_some() { "web_fetch" } else { "read_file" })
    }
}

/// What the reader found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub text: String,
    /// Whole sentences for the model, about what was left out and how to get it.
    pub notes: Vec<String>,
    /// The file itself if it is a picture, or the scanned pages of a PDF.
    pub pictures: Vec<Picture>,
}

/// A picture that is ready for a model.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Picture {
    /// The page of a PDF that it shows, counted from 1.
    pub page: Option<usize>,
    /// A JPEG or PNG file. It leaves the process as raw bytes, after the JSON.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Reading {
    fn of_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Returns the text, with each note after it in brackets.
    pub fn text_with_notes(&self) -> String {
        let notes = self.notes.iter().map(|note| format!("[{note}]"));
        Vec::from_iter(Some(self.text.clone()).filter(|text| !text.is_empty()).into_iter().chain(notes)).join("\n")
    }
}

impl From<Reading> for Output {
    fn from(reading: Reading) -> Self {
        let pictures = reading.pictures.iter().map(|picture| Image::new(&picture.bytes)).collect();
        Self { pictures, ..Self::done(reading.text_with_notes()) }
    }
}

/// Whether a file that starts with these bytes is a PDF or an RTF document. Both can also be valid text.
pub(crate) fn is_document(start: &[u8]) -> bool {
    start.trim_ascii_start().starts_with(b"%PDF-") || start.starts_with(b"{\\rtf")
}

/// Reads a file from where it is positioned. An error completes the sentence "Could not read it: ...".
pub async fn read_file(file: tokio::fs::File, request: Request) -> Result<Reading, String> {
    if file.metadata().await.map_err(process::failed)?.len() > MAX_FILE_BYTES {
        return Err(too_large(MAX_FILE_BYTES));
    }
    let mut file = file.take(MAX_FILE_BYTES);
    process::run(&request, async |input| tokio::io::copy(&mut file, input).await.map(drop).map_err(process::failed))
        .await
}

/// Reads a file that is in memory already.
pub(crate) async fn read_bytes(bytes: &[u8]) -> Result<Reading, String> {
    process::run(&Request::default(), async |input| input.write_all(bytes).await.map_err(process::failed)).await
}

/// Reads a response's body. The request's address and type are taken from the response.
pub(crate) async fn read_response(response: reqwest::Response, mut request: Request) -> Result<Reading, String> {
    let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or("").to_lowercase();
    (request.content_type, request.content_encoding) = (header(CONTENT_TYPE), header(CONTENT_ENCODING));
    request.url = Some(response.url().clone());
    if request.content_type.starts_with("audio/") || request.content_type.starts_with("video/") {
        return Err(unknown_format(&request.content_type));
    } else if response.content_length().is_some_and(|length| length > MAX_BODY_BYTES) {
        return Err(too_large(MAX_BODY_BYTES));
    }
    process::run(&request, async |input| pass_body(input, response).await).await
}

async fn pass_body(input: &mut ChildStdin, mut response: reqwest::Response) -> Result<(), String> {
    let mut left = MAX_BODY_BYTES;
    while let Some(chunk) = response.chunk().await.map_err(|error| format!("{}.", cause_of(error)))? {
        left = left.checked_sub(chunk.len() as u64).ok_or_else(|| too_large(MAX_BODY_BYTES))?;
        input.write_all(&chunk).await.map_err(process::failed)?;
    }
    Ok(())
}

fn unknown_format(content_type: &str) -> String {
    let kind = if matches!(content_type, "" | "text/plain") {
        String::new()
    } else {
        format!(" (its type is {content_type:?})")
    };
    format!("it is a binary file, and not text, a document or a picture{kind}.")
}

fn too_large(limit: u64) -> String {
    format!("it is over the limit of {} MiB.", limit >> 20)
}
