//! Looks into the ZIP archive that most documents are, for what the parsers do not report.

use std::io::{Cursor, Read, Write};

use zip::result::{ZipError, ZipResult};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::spelled_out;
use crate::reader::html::{Event, events};

pub const ZIP: &[u8] = b"PK\x03\x04";
const MAX_UNPACKED_BYTES: u64 = 500 << 20;
const SLIDE_LINK: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/slide";

/// The starts of the names of the parts that hold a document's own text.
const TEXT_PARTS: [&str; 4] = ["word/document", "word/footnotes", "word/endnotes", "ppt/slides/"];

/// These hold text that the parsers skip. Each has the start or the end of a part's name, the element that holds the
/// text, and a label for the model.
const MARGINS: [(&str, &str, &str); 11] = [
    ("word/header", "w:t", "Page header"),
    ("word/footer", "w:t", "Page footer"),
    ("word/comments.xml", "w:t", "Comments"),
    ("xl/comments", "t", "Comments on cells"),
    ("xl/drawings/drawing", "a:t", "Text boxes"),
    ("xl/charts/chart", "a:t", "The titles of a chart, which is not shown"),
    ("ppt/comments/comment", "p:text", "Comments"),
    ("ppt/comments/modern", "a:t", "Comments"),
    ("styles.xml", "text:p", "Page headers and footers"),
    ("content.xml", "office:annotation", "Comments"),
    (".opf", "metadata", "About this book"),
];

fn open(bytes: &[u8]) -> ZipResult<ZipArchive<Cursor<&[u8]>>> {
    ZipArchive::new(Cursor::new(bytes))
}

fn damaged(error: ZipError) -> String {
    format!("it is a damaged or incomplete ZIP archive or document ({error}).")
}

/// Refuses a ZIP bomb before anything is unpacked. One that lies about its size meets the process's limits instead.
pub fn check_size(bytes: &[u8]) -> Result<(), String> {
    let (mut archive, mut size) = (open(bytes).map_err(damaged)?, 0_u64);
    for index in 0..archive.len() {
        size = size.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    if size > MAX_UNPACKED_BYTES {
        return Err(format!("it unpacks to {} MiB, and the limit is {} MiB.", size >> 20, MAX_UNPACKED_BYTES >> 20));
    }
    Ok(())
}

/// Returns a copy of a Word or PowerPoint file, in which anydoc finds more of what it says.
pub fn with_marks(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let copy = || {
        let (mut archive, mut copy) = (open(bytes)?, ZipWriter::new(Cursor::new(Vec::new())));
        for index in 0..archive.len() {
            let name = archive.by_index_raw(index)?.name()?.into_owned();
            let has_text = name.ends_with(".xml") && TEXT_PARTS.iter().any(|start| name.starts_with(*start));
            let size = archive.by_index_raw(index)?.size();
            let marked = match name.strip_prefix("ppt/slides/_rels/").and_then(|it| it.strip_suffix(".rels")) {
                Some(slide) => Some(linked_to_itself(&text_of(archive.by_index(index)?)?, slide)),
                None if has_text => {
                    let xml = text_of(archive.by_index(index)?.take(size))?;
                    Some(spelled_out::of(&xml)).filter(|marked| *marked != xml)
                }
                None => None,
            };
            let Some(marked) = marked else {
                copy.raw_copy_file(archive.by_index_raw(index)?)?;
                continue;
            };
            copy.start_file(&name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
            copy.write_all(marked.as_bytes())?;
        }
        Ok(copy.finish()?.into_inner())
    };
    copy().map_err(damaged)
}

/// anydoc marks the start of a slide only if something links to it.
fn linked_to_itself(links: &str, slide: &str) -> String {
    let link = format!(r#"<Relationship Id="itself" Type="{SLIDE_LINK}" Target="{slide}"/></Relationships>"#);
    links.replace("</Relationships>", &link)
}

/// Whether a workbook asks to be calculated when it is opened, as one that a script wrote does.
pub fn is_uncalculated(bytes: &[u8]) -> bool {
    let book = open(bytes).and_then(|mut archive| archive.by_name("xl/workbook.xml").and_then(text_of));
    book.is_ok_and(|xml| xml.contains("fullCalcOnLoad=\"1\""))
}

/// Whether any sheet of an `.xlsx` refers to something outside itself, as one with links does.
pub fn has_sheet_relations(bytes: &[u8]) -> bool {
    let names = open(bytes).map_err(damaged).and_then(|archive| names_in(&archive));
    names.is_ok_and(|names| names.iter().any(|name| name.starts_with("xl/worksheets/_rels/")))
}

/// Returns a section with the words and the address of each link in an OpenDocument, or nothing if it has none.
pub fn open_document_links(bytes: &[u8]) -> Result<String, String> {
    let mut archive = open(bytes).map_err(damaged)?;
    let xml = archive.by_name("content.xml").and_then(text_of).map_err(damaged)?;
    let mut lines = String::new();
    for link in xml.match_indices("<text:a ").map(|(at, _)| &xml[at..]) {
        let mut parts = events(link);
        let Some(Event::Open(tag)) = parts.next() else { continue };
        let Some(address) = tag.attribute("xlink:href").filter(|_| !tag.is_self_closing()) else { continue };
        for part in parts {
            match part {
                Event::Text(words) => lines.push_str(&words),
                Event::Close(name) if name == "text:a" => break,
                _ => {}
            }
        }
        lines += &format!(" ({address})\n");
    }
    Ok(if lines.is_empty() { lines } else { format!("[Links]\n{lines}") })
}

/// Returns the text of headers, footers, comments and the like, to follow the document's own.
pub fn margins(bytes: &[u8], is_odt: bool) -> Result<String, String> {
    let (mut archive, mut sections) = (open(bytes).map_err(damaged)?, Vec::new());
    // OpenDocument's sheets and slides have only the placeholders of a template in their styles.
    for name in names_in(&archive)?.into_iter().filter(|name| is_odt || name != "styles.xml") {
        let is_part = |known: &str| {
            (name.starts_with(known) && name.ends_with(".xml")) || (known.starts_with('.') && name.ends_with(known))
        };
        let Some((_, element, label)) = MARGINS.iter().find(|(known, ..)| is_part(known)) else { continue };
        let (words, fields) = match archive.by_name(&name).and_then(text_of) {
            Ok(xml) => {
                let words = if xml.contains(&format!("<{element}")) { words_in(&xml, element) } else { String::new() };
                (words, if xml.contains("<form:form") { form_fields(&xml) } else { String::new() })
            }
            Err(error) => (format!("This part could not be read: {error}."), String::new()),
        };
        sections.extend((!words.is_empty()).then(|| format!("\n\n[{label}]\n{words}")));
        sections.extend((!fields.is_empty()).then(|| format!("\n\n[Form fields]{fields}")));
    }
    // The first page, odd pages and even pages often have the same header.
    sections.sort();
    sections.dedup();
    Ok(sections.concat())
}

/// Returns the pictures that are pasted into a workbook's sheets.
pub fn sheet_pictures(bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut archive = open(bytes).map_err(damaged)?;
    let names = names_in(&archive)?.into_iter().filter(|it| it.starts_with("xl/media/") || it.starts_with("Pictures/"));
    let files = names.map(|name| archive.by_name(&name).and_then(bytes_of).map_err(damaged));
    files.filter(|file| file.as_ref().map_or(true, |file| pictures::is_picture(file))).collect()
}

fn names_in(archive: &ZipArchive<Cursor<&[u8]>>) -> Result<Vec<String>, String> {
    archive.file_names().map(|name| name.map(String::from).map_err(damaged)).collect()
}

fn bytes_of(mut part: impl Read) -> ZipResult<Vec<u8>> {
    let mut bytes = Vec::new();
    part.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn text_of(part: impl Read) -> ZipResult<String> {
    Ok(crate::encoding::decode(&bytes_of(part)?).0.into_owned())
}

/// Returns a line for each field of an OpenDocument's forms, which are stored apart from the text.
fn form_fields(xml: &str) -> String {
    let mut lines = String::new();
    for event in events(xml) {
        let Event::Open(tag) = event else { continue };
        let is_selected = tag.attribute("form:current-selected") == Some("true");
        let value = match tag.name().strip_prefix("form:") {
            None | Some("form" | "button") => continue,
            Some("checkbox") => tag.attribute("form:current-state").unwrap_or("unchecked"),
            Some("radio" | "option") if is_selected => "selected",
            Some("radio") => "not selected",
            Some("option" | "item") => continue,
            Some(_) => tag.attribute("form:current-value").or(tag.attribute("form:value")).unwrap_or_default(),
        };
        if let Some(label) = tag.attribute("form:label").or(tag.attribute("form:name")) {
            lines += format!("\n{label}: {value}").trim_end();
        }
    }
    lines
}

/// Returns the text inside each `element`, with a line for each paragraph.
fn words_in(xml: &str, element: &str) -> String {
    let (mut words, mut is_inside) = (String::new(), false);
    for event in events(xml) {
        match event {
            Event::Open(tag) if tag.name() == element => is_inside = !tag.is_self_closing(),
            Event::Open(tag) => {
                let label = match tag.name() {
                    "w:comment" => tag.attribute("w:author"),
                    "comment" => tag.attribute("ref"),
                    name => name.strip_prefix("dc:").filter(|_| is_inside),
                };
                words.extend(label.map(|label| format!("\n{label}: ")));
                words.extend(matches!(tag.name(), "w:tab" | "text:tab" | "text:s").then_some(' '));
            }
            Event::Text(text) if is_inside => words += &text,
            Event::Text(_) => {}
            Event::Close(name) => {
                is_inside &= name != element;
                let ends_line = name.ends_with(":p") || name.starts_with("dc:") || name == "p:text" || name == "meta";
                words.extend(ends_line.then_some('\n'));
            }
        }
    }
    Vec::from_iter(words.lines().map(str::trim).filter(|line| !line.is_empty())).join("\n")
}
