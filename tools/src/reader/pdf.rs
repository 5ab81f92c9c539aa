//! Reads a PDF page by page: as text where it has any, and as a picture where it is a scan.
//!
//! Only the pages that are asked for are parsed, so the time taken hardly depends on the document's length.

mod annotations;
mod glyphs;
mod layout;
mod words;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use hayro::hayro_interpret::{InterpreterCache, InterpreterSettings};
use hayro::hayro_syntax::object::Dict;
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};

use self::glyphs::Contents;
use super::{LOCKED, MAX_PICTURES, Picture, Reading, Request, process};
use crate::text::clip;

/// One reading ends after this many pages or this long, and says how to continue.
const MAX_PAGES: usize = 500;
const MAX_TIME: Duration = Duration::from_secs(10);
/// A scanner may stamp a few words on a page. A page with fewer glyphs than this may still be a scan.
const MAX_STAMP_GLYPHS: usize = 150;
/// A picture that covers less of its page than this is taken for a logo, and is not mentioned.
const MIN_PICTURE_SHARE: f64 = 0.02;
/// With this many shapes, a page probably holds a chart, or text that was turned into outlines.
const MIN_DRAWING_SHAPES: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Illustrated,
    /// Most of what the page says can only be seen.
    Scan,
}

pub fn read(bytes: Vec<u8>, request: &Request) -> Result<Reading, String> {
    let pdf = Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => LOCKED.into(),
        LoadPdfError::Decryption(error) => format!("the PDF is locked, and cannot be opened: {error}."),
        LoadPdfError::Invalid => "the PDF is unreadable: it is damaged or incomplete.".to_owned(),
    })?;
    let (pages, part) = (pdf.pages(), &request.part);
    let first = part.look.or(part.page).unwrap_or(1).max(1);
    if first > pages.len() {
        return Err(format!("the PDF ends at page {}.", pages.len()));
    } else if part.look.is_some() {
        let picture = draw(&pages[first - 1], first)?;
        return Ok(Reading { pictures: vec![picture], ..Reading::of_text(format!("[Page {first}, as a picture]")) });
    } else if part.offset > Some(0) || part.line > Some(1) {
        return Err("a PDF is read by `page`, and not by `line` or `offset`.".into());
    }
    let mut reading = read_pages(pages, first, request)?;
    let names = pdf.xref().get::<Dict<'_>>(pdf.xref().root_id()).and_then(|root| root.get::<Dict<'_>>(b"Names"));
    if first == 1 && names.is_some_and(|names| names.contains_key(b"EmbeddedFiles")) {
        reading.notes.push("Other files are attached inside this PDF. They are not shown.".into());
    }
    Ok(reading)
}

/// Each page is sent to the daemon before the next is begun, so a page that ends the process does not lose those
/// before it. The returned reading holds the last page and the notes.
fn read_pages<'a>(pages: &'a [Page<'a>], first: usize, request: &Request) -> Result<Reading, String> {
    let (settings, mut cache, started) = (InterpreterSettings::default(), InterpreterCache::new(), Instant::now());
    let (mut unsent, mut bytes, mut scans, mut illustrated) = (Reading::default(), 0, 0, Vec::new());
    let mut last = first - 1;
    for (number, page) in (first..).zip(&pages[first - 1..]).take(MAX_PAGES) {
        process::send_ahead(std::mem::take(&mut unsent), number, pages.len()).map_err(process::failed)?;
        let (text, kind) = catch_unwind(AssertUnwindSafe(|| text_of(page, &cache, &settings))).unwrap_or_else(|_| {
            cache = InterpreterCache::new();
            (DAMAGED.into(), Kind::Text)
        });
        let is_all_scans = kind == Kind::Scan && text.is_empty() && scans == number - first;
        let is_full = bytes + text.len() > request.max_bytes() || started.elapsed() > MAX_TIME;
        if number > first && (is_full || (is_all_scans && scans == MAX_PICTURES)) {
            break;
        }
        let heading = match kind {
            Kind::Scan if scans < MAX_PICTURES => match draw(page, number) {
                Ok(picture) => {
                    unsent.pictures.push(picture);
                    format!("[Page {number} is a scan or a drawing, and is shown as a picture.]\n")
                }
                Err(why) => format!("[Page {number} is a scan or a drawing, but {why}]\n"),
            },
            Kind::Scan => format!("[Page {number} is a scan. To see it, {}.]\n", request.call_with("page", number)),
            _ if pages.len() == 1 => String::new(),
            _ => format!("[Page {number}]\n"),
        };
        let text = heading + &clip(text, super::MAX_TEXT_BYTES);
        unsent.text = format!("{}{}", if number > first { "\n\n" } else { "" }, text.trim_end());
        illustrated.extend((kind == Kind::Illustrated).then(|| number.to_string()));
        (bytes, scans, last) = (bytes + unsent.text.len(), scans + usize::from(kind == Kind::Scan), number);
    }
    if !illustrated.is_empty() {
        let (list, how) = (illustrated.join(", "), request.call_with("look", "set to its number"));
        unsent.notes.push(format!("These pages also hold pictures or drawings: {list}. To see a page, {how}."));
    }
    if last < pages.len() {
        let how = request.call_with("page", last + 1);
        unsent.notes.push(format!("Pages {first} to {last} of {}. To continue, {how}.", pages.len()));
    }
    Ok(unsent)
}

const DAMAGED: &str = "[This page is damaged, and could not be read.]";

fn text_of<'a>(page: &Page<'a>, cache: &InterpreterCache<'a>, settings: &InterpreterSettings) -> (String, Kind) {
    if page.page_stream().is_none() && page.raw().contains_key(b"Contents") {
        return (DAMAGED.into(), Kind::Text);
    }
    let contents = glyphs::contents_of(page, cache, settings);
    let kind = kind_of(&contents);
    let mut lines = annotations::lines_of(page);
    lines.insert(0, layout::text_of(contents.glyphs));
    match lines.join("\n").trim() {
        "" if kind == Kind::Text => ("[This page is blank, or damaged.]".into(), kind),
        text => (text.into(), kind),
    }
}

fn kind_of(contents: &Contents) -> Kind {
    let unknown = contents.glyphs.iter().filter(|glyph| glyph.text == glyphs::UNKNOWN).count();
    let known = contents.glyphs.iter().filter(|glyph| !glyph.text.trim().is_empty()).count() - unknown;
    let is_bare = known == 0 && (contents.picture_share > 0.0 || contents.shapes > 0);
    let is_stamped = known < MAX_STAMP_GLYPHS && contents.picture_share > 0.4;
    if is_bare || is_stamped || unknown > known / 2 {
        Kind::Scan
    } else if contents.picture_share > MIN_PICTURE_SHARE || contents.shapes >= MIN_DRAWING_SHAPES {
        Kind::Illustrated
    } else {
        Kind::Text
    }
}

fn draw<'a>(page: &'a Page<'a>, number: usize) -> Result<Picture, String> {
    let (width, height) = page.render_dimensions();
    let scale = pictures::MAX_SIDE as f32 / width.max(height);
    let size = PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE };
    let render =
        || hayro::render(page, &RenderCache::new(), &InterpreterSettings::default(), &RenderSettings::default(), &size);
    let pixels = catch_unwind(AssertUnwindSafe(render)).map_err(|_| "it is damaged, and cannot be drawn.")?;
    let mut rgb = Vec::with_capacity(3 * pixels.data().len());
    pixels.data().iter().for_each(|pixel| rgb.extend_from_slice(&[pixel.r, pixel.g, pixel.b]));
    let bytes = pictures::encode(&rgb, pixels.width(), pixels.height()).map_err(|error| format!("{error}."))?;
    Ok(Picture { page: Some(number), bytes })
}
