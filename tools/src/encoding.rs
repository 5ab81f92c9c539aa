//! Text in the encodings that Excel and Notepad save. chardetng decides, and encoding_rs decodes and encodes.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// The detector is slow, and learns nothing more from more text than this.
const DETECTED_BYTES: usize = 64 << 10;

pub fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    if let Some((encoding, _)) = Encoding::for_bom(bytes) {
        return encoding;
    } else if Encoding::utf8_valid_up_to(bytes) == bytes.len() {
        return UTF_8;
    }
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + DETECTED_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..end], end == bytes.len());
    detector.guess(None, Utf8Detection::Allow)
}

/// Returns the text without its byte order mark, and the encoding that it was in.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, &'static Encoding) {
    let (text, encoding, _) = encoding_of(bytes).decode(bytes);
    (text, encoding)
}

/// Whether bytes that are not valid UTF-8 may be that with some damage. Other encodings form its sequences only by chance.
pub fn may_be_damaged_utf8(bytes: &[u8]) -> bool {
    let (mut whole, mut broken) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        whole += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
        broken += usize::from(!chunk.invalid().is_empty());
    }
    broken > 0 && whole >= broken
}

/// The error is the first character that the encoding does not have.
pub fn encode<'a>(text: &'a str, encoding: &'static Encoding) -> Result<Cow<'a, [u8]>, char> {
    // encoding_rs follows the web's standard, which only reads UTF-16.
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        return Ok(text.encode_utf16().flat_map(order).collect());
    }
    let is_missing = |character: &char| encoding.encode(character.encode_utf8(&mut [0; 4])).2;
    match encoding.encode(text) {
        (bytes, _, false) => Ok(bytes),
        _ => Err(text.chars().find(is_missing).unwrap_or_default()),
    }
}

/// Only UTF-16 text holds zero bytes, and it begins with a byte order mark.
pub fn is_binary(bytes: &[u8]) -> bool {
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) if encoding != UTF_8 => bytes.as_chunks().0.contains(&[0, 0]),
        _ => bytes.contains(&0),
    }
}
