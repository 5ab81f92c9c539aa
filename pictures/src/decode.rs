//! Tells a picture's format, and decodes it.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use crate::{Error, Size, heic, pixels};

/// This applies to JPEG and HEIC, which are scaled while they are decoded. The largest phone photos have 200 million.
pub const MAX_PHOTO_PIXELS: u64 = 250_000_000;
/// Any other format is decoded whole, and its pixels may take this much memory.
const MAX_DECODED_BYTES: u64 = 360_000_000;
/// A JPEG may come out this much smaller than was asked for. Most 12-megapixel photos then need no second scaling.
const TOLERANCE_PERCENT: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Jpeg,
    Heic,
    Other(ImageFormat),
}

pub struct Decoded {
    /// The pixels as they are stored, perhaps scaled down already.
    pub pixels: RgbImage,
    /// Their size before any scaling.
    pub size: Size,
    /// What makes them upright.
    pub turns: Vec<Orientation>,
    /// Whether every provider would see these same pixels, upright, if it were sent the file itself.
    pub is_portable: bool,
    pub may_have_more: bool,
}

impl Format {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Other(ImageFormat::Png)),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Self::Other(ImageFormat::Gif)),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Other(ImageFormat::WebP)),
            // The zeros tell it from a text that starts with "BMW".
            [b'B', b'M', _, _, _, _, 0, 0, 0, 0, ..] => Some(Self::Other(ImageFormat::Bmp)),
            [b'I', b'I', b'*', 0, ..] | [b'M', b'M', 0, b'*', ..] => Some(Self::Other(ImageFormat::Tiff)),
            _ => match start.get(4..12)? {
                b"ftypheic" | b"ftypheix" | b"ftyphevc" | b"ftypmif1" | b"ftypmsf1" => Some(Self::Heic),
                _ => None,
            },
        }
    }

    pub fn is_for_photos(self) -> bool {
        matches!(self, Self::Jpeg | Self::Heic)
    }

    pub fn decode(self, file: &[u8]) -> Result<Decoded, Error> {
        match self {
            Self::Jpeg => jpeg(file),
            Self::Heic => heic::decode(file),
            Self::Other(format) => other(file, format),
        }
    }
}

fn jpeg(file: &[u8]) -> Result<Decoded, Error> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = options.jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(Error::unreadable)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let size = Size::checked(width as u32, height as u32, MAX_PHOTO_PIXELS)?;

    let least = size.shown().long_side() as usize * (100 - TOLERANCE_PERCENT) / 100;
    let is_enough = |scale: &JpegScale| decoder.scaled_dimensions(*scale).is_some_and(|(x, y)| x.max(y) >= least);
    let scales = [JpegScale::Eighth, JpegScale::Quarter, JpegScale::ThreeEighths, JpegScale::Half];
    let scale = scales.into_iter().find(is_enough);
    decoder.set_options(options.jpeg_set_scale(scale));
    let bytes = decoder.decode().map_err(Error::unreadable)?;
    let (width, height) = decoder.output_dimensions().unwrap_or_default();
    let pixels = RgbImage::from_raw(width as u32, height as u32, bytes);
    let pixels = pixels.ok_or_else(|| Error::unreadable("its colours are not supported"))?;

    let turn = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif)).unwrap_or(Orientation::NoTransforms);
    // This decoder shows what there is of a file that was cut off. A provider's may refuse it.
    let is_whole = file.ends_with(&[0xff, 0xd9]);
    let has_usual_colours = matches!(decoder.input_colorspace(), Some(ColorSpace::YCbCr | ColorSpace::Luma));
    let is_portable = is_whole && has_usual_colours && turn == Orientation::NoTransforms;
    Ok(Decoded { pixels, size, turns: vec![turn], is_portable, may_have_more: false })
}

fn other(file: &[u8], format: ImageFormat) -> Result<Decoded, Error> {
    let mut decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder().map_err(Error::unreadable)?;
    let ((width, height), colours) = (decoder.dimensions(), decoder.color_type());
    let size = Size::checked(width, height, MAX_DECODED_BYTES / bytes_per_pixel(format, colours))?;
    let turn = decoder.orientation().map_err(Error::unreadable)?;
    let picture = DynamicImage::from_decoder(decoder).map_err(Error::unreadable)?;
    let (pixels, is_opaque) = if colours.has_alpha() {
        let picture = picture.into_rgba8();
        let is_opaque = picture.pixels().all(|pixel| pixel[3] == u8::MAX);
        (pixels::flatten(picture), is_opaque)
    } else {
        (picture.into_rgb8(), true)
    };
    let is_eight_bit = colours.bytes_per_pixel() == colours.channel_count();
    let is_portable = format == ImageFormat::Png && is_opaque && is_eight_bit && turn == Orientation::NoTransforms;
    let is_moving_webp = format == ImageFormat::WebP && file.get(30..34) == Some(b"ANIM");
    let may_have_more = is_moving_webp || matches!(format, ImageFormat::Gif | ImageFormat::Tiff);
    Ok(Decoded { pixels, size, turns: vec![turn], is_portable, may_have_more })
}

/// The most memory that a pixel takes at one time, while it is decoded or converted to 8-bit colour.
fn bytes_per_pixel(format: ImageFormat, colours: ColorType) -> u64 {
    let decoded = u64::from(colours.bytes_per_pixel());
    // The other decoders have a buffer of their own.
    let in_decoder = if matches!(format, ImageFormat::Png | ImageFormat::Bmp) { 0 } else { decoded.max(4) };
    let converted = if matches!(colours, ColorType::Rgb8 | ColorType::Rgba8) { 0 } else { 4 };
    decoded + in_decoder.max(converted)
}
