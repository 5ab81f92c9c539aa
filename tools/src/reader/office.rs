//! Reads Word, PowerPoint, OpenDocument, RTF and EPUB files, which anydoc parses.

mod markdown;
pub mod package;
mod rtf;
mod spelled_out;

use anydoc::{ConvertError, Format};

use super::{LOCKED, MAX_PICTURES, Reading, Request, picture};

/// A document with less text than this is mostly its pictures, so they are shown without being asked for.
const MAX_CAPTION_BYTES: usize = 100;

pub fn read(bytes: &[u8], format: Format, request: &Request) -> Result<Reading, String> {
    let is_marked = matches!(format, Format::Docx | Format::Pptx) && bytes.starts_with(package::ZIP);
    let marked = is_marked.then(|| package::with_marks(bytes)).transpose()?;
    let document = anydoc::to_document(marked.as_deref().unwrap_or(bytes), format).map_err(|error| match error {
        ConvertError::Encrypted => LOCKED.into(),
        ConvertError::ResourceLimit { detail, .. } => format!("it is too large once it is unpacked ({detail})."),
        error => format!("the document is damaged ({error})."),
    })?;
    let (mut text, assets) = markdown::of(&document);
    if format == Format::Rtf {
        text += &rtf::margins(bytes);
    }
    with_pictures(Reading::of_text(text), &Vec::from_iter(assets.iter().map(|asset| &asset.bytes)), request)
}

/// Adds a document's pictures to its reading, or says how to see them.
pub fn with_pictures(mut reading: Reading, files: &[impl AsRef<[u8]>], request: &Request) -> Result<Reading, String> {
    let picture = |number: usize| {
        let file = files.get(number.wrapping_sub(1)).ok_or(format!("it has {} pictures.", files.len()))?;
        let shown = picture::read(file.as_ref()).map_err(|why| format!("picture {number} cannot be shown: {why}"))?;
        Ok::<_, String>(shown.pictures)
    };
    if let Some(number) = request.part.look {
        return Ok(Reading { pictures: picture(number)?, ..Reading::of_text(format!("[Picture {number}]")) });
    }
    if files.len() <= MAX_PICTURES && reading.text.len() < MAX_CAPTION_BYTES {
        for outcome in (1..=files.len()).map(picture) {
            outcome.map_or_else(|why| reading.notes.push(format!("Its {why}")), |it| reading.pictures.extend(it));
        }
    } else if !files.is_empty() {
        let how = request.call_with("look", "set to its number");
        reading.notes.push(format!("Pictures in it: {}. To see one, {how}.", files.len()));
    }
    Ok(reading)
}
