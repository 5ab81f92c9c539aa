//! Turns a picture upright, and scales it to what a model uses.
//!
//! Call it only in a process whose memory and time are limited. It is a crate of its own because the decoders are
//! generic, so they are optimised for speed only if the crate that calls them is.

mod decode;
mod heic;
mod pixels;
mod size;
#[cfg(test)]
mod tests;

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder, RgbImage, imageops};

use self::decode::{Decoded, Format};
pub use self::size::{MAX_SIDE, Size};

/// A file that needs no change is passed on as it is up to this size, and a drawing stays a PNG up to this size.
const MAX_LOSSLESS_BYTES: usize = 600_000;
const JPEG_QUALITY: u8 = 85;

/// A picture as a model is shown it.
#[derive(Debug)]
pub struct Fitted {
    /// The size of the upright original.
    pub original: Size,
    /// The size of all the parts together.
    pub shown: Size,
    /// PNG or JPEG files, which every provider takes. Only a very long picture has several, and they overlap a little.
    pub parts: Vec<Vec<u8>>,
    /// Whether the file may have further frames or pages, which are not shown.
    pub may_have_more: bool,
}

/// Each message completes the sentence "Could not read it: ...".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a PNG, JPEG, HEIC, WebP, GIF, BMP or TIFF picture")]
    UnknownFormat,
    #[error("the picture has {size} pixels, and the limit for its kind is {} million", .limit / 1_000_000)]
    TooLarge { size: Size, limit: u64 },
    /// The HEIC library fails on these.
    #[error("it is a HEIC picture with 4:2:2 or 4:4:4 colour, which is not supported. Save it as a JPEG")]
    FullColourHeic,
    #[error("the picture is damaged, or of an unusual kind ({0})")]
    Unreadable(String),
}

impl Error {
    fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string().trim().to_owned())
    }
}

/// Whether a file that starts with these 16 bytes is a picture.
pub fn is_picture(start: &[u8]) -> bool {
    Format::of(start).is_some()
}

/// The ending for the name of a picture file that starts with these bytes.
pub fn ending(start: &[u8]) -> Option<&'static str> {
    match Format::of(start)? {
        Format::Jpeg => Some("jpeg"),
        Format::Heic => Some("heic"),
        Format::Other(format) => format.extensions_str().first().copied(),
    }
}

pub fn fit(file: &[u8]) -> Result<Fitted, Error> {
    let format = Format::of(file).ok_or(Error::UnknownFormat)?;
    let Decoded { pixels, size, turns, is_portable, may_have_more } = format.decode(file)?;
    if is_portable && size.shown() == size && size.parts().len() == 1 && file.len() <= MAX_LOSSLESS_BYTES {
        return Ok(Fitted { original: size, shown: size, parts: vec![file.to_vec()], may_have_more });
    }
    // A decoder may have scaled it to a little less than was asked for.
    let wanted = size.shown().min(Size::of(&pixels));
    let upright = turns.iter().copied().fold(pixels::resize(pixels, wanted)?, pixels::turn);
    let (original, shown) = (turns.iter().copied().fold(size, Size::turned), Size::of(&upright));
    let encode = |part: &RgbImage| if format.is_for_photos() { jpeg(part) } else { drawing(part) };
    let cut = |&(x, y, size): &(u32, u32, Size)| imageops::crop_imm(&upright, x, y, size.width, size.height).to_image();
    let parts = match &shown.parts()[..] {
        [_] => vec![encode(&upright)?],
        parts => parts.iter().map(|part| encode(&cut(part))).collect::<Result<_, _>>()?,
    };
    Ok(Fitted { original, shown, parts, may_have_more })
}

/// Encodes rows of red, green and blue bytes as a JPEG file.
pub fn encode(rgb: &[u8], width: u16, height: u16) -> Result<Vec<u8>, Error> {
    let mut file = Vec::new();
    let encoder = jpeg_encoder::Encoder::new(&mut file, JPEG_QUALITY);
    encoder.encode(rgb, width, height, jpeg_encoder::ColorType::Rgb).map_err(Error::unreadable)?;
    Ok(file)
}

/// The picture's sides are at most [`MAX_SIDE`].
fn jpeg(picture: &RgbImage) -> Result<Vec<u8>, Error> {
    encode(picture, picture.width() as u16, picture.height() as u16)
}

/// PNG keeps small letters and thin lines sharp, but is too large for a photo.
fn drawing(picture: &RgbImage) -> Result<Vec<u8>, Error> {
    let (mut file, (width, height)) = (Vec::new(), picture.dimensions());
    let encoder = PngEncoder::new(&mut file);
    encoder.write_image(picture, width, height, ExtendedColorType::Rgb8).map_err(Error::unreadable)?;
    if file.len() <= MAX_LOSSLESS_BYTES { Ok(file) } else { jpeg(picture) }
}
