//! Decodes HEIC. A photo is a grid of tiles, and each is scaled before the next is decoded. The library's own `decode`
//! holds them all, which takes over 1 GB for 200 megapixels.

use heic_rs::context::Context;
use heic_rs::{
    ChromaFormat, MatrixCoefficients, Mirror, Nclx, PixelLayout, Range, Rotation, Transform, color, hevc, transform,
};
use image::metadata::Orientation;
use image::{RgbImage, Rgba, RgbaImage, imageops};

use crate::decode::{Decoded, MAX_PHOTO_PIXELS};
use crate::{Error, Size, pixels};

impl From<heic_rs::Error> for Error {
    fn from(error: heic_rs::Error) -> Self {
        Self::unreadable(error)
    }
}

pub fn decode(file: &[u8]) -> Result<Decoded, Error> {
    let context = Context::open(file)?;
    let item = context.meta.primary;
    let mut size = coded_size(&context, item)?;
    let divisor = (size.long_side() / size.shown().long_side()).max(1);
    let mut pixels = decode_item(&context, item, divisor)?;
    if let Some(alpha) = context.alpha_item(item)? {
        let alpha = pixels::resize(decode_item(&context, alpha, divisor)?, Size::of(&pixels))?;
        let with_alpha = |x, y| Rgba([pixels[(x, y)][0], pixels[(x, y)][1], pixels[(x, y)][2], alpha[(x, y)][0]]);
        pixels = pixels::flatten(RgbaImage::from_fn(pixels.width(), pixels.height(), with_alpha));
    }
    let mut turns = Vec::new();
    // The format puts a crop before any turn.
    for step in context.props(item)?.transforms {
        match step {
            Transform::Crop(crop) => {
                let (left, top, width, height) = transform::crop_rect(size.width, size.height, crop)?;
                size = Size::checked(width, height, MAX_PHOTO_PIXELS)?;
                let (width, height) = (width.div_ceil(divisor), height.div_ceil(divisor));
                pixels = imageops::crop_imm(&pixels, left / divisor, top / divisor, width, height).to_image();
            }
            Transform::Rotate(Rotation::None) => {}
            Transform::Rotate(Rotation::Ccw90) => turns.push(Orientation::Rotate270),
            Transform::Rotate(Rotation::Ccw180) => turns.push(Orientation::Rotate180),
            Transform::Rotate(Rotation::Ccw270) => turns.push(Orientation::Rotate90),
            // The library names the axes the other way round from ISO/IEC 23008-12:2022 and from libheif.
            Transform::Mirror(Mirror::LeftRight) => turns.push(Orientation::FlipVertical),
            Transform::Mirror(Mirror::TopBottom) => turns.push(Orientation::FlipHorizontal),
        }
    }
    Ok(Decoded { pixels, size, turns, is_portable: false, may_have_more: false })
}

fn coded_size(context: &Context, item: u32) -> Result<Size, Error> {
    let (width, height) = context.coded_size(item, &context.props(item)?)?;
    Size::checked(width, height, MAX_PHOTO_PIXELS)
}

/// Returns the item with its sides divided by `divisor`.
fn decode_item(context: &Context, item: u32, divisor: u32) -> Result<RgbImage, Error> {
    let (size, colours) = (coded_size(context, item)?, context.props(item)?.nclx);
    let (columns, tiles) = context.grid(item)?.map_or((1, vec![item]), |(grid, tiles)| (grid.columns.max(1), tiles));
    let mut whole = RgbImage::new(size.width.div_ceil(divisor), size.height.div_ceil(divisor));
    for (index, tile) in (0..).zip(tiles) {
        let tile = decode_tile(context, tile, colours)?;
        let span = |place: u32, length: u32| {
            let (start, end) = ((place * length).div_ceil(divisor), ((place + 1) * length).div_ceil(divisor));
            (i64::from(start), (end - start).max(1))
        };
        let ((left, width), (top, height)) =
            (span(index % columns, tile.width()), span(index / columns, tile.height()));
        imageops::replace(&mut whole, &pixels::resize(tile, Size { width, height })?, left, top);
    }
    Ok(whole)
}

fn decode_tile(context: &Context, tile: u32, colours: Option<Nclx>) -> Result<RgbImage, Error> {
    let (properties, data) = (context.props(tile)?, context.item_data(tile)?);
    let codec = properties.hvcc.as_ref().ok_or_else(|| Error::unreadable("it is not coded with HEVC"))?;
    let sets = codec.parameter_sets();
    if matches!(hevc::probe(&sets)?.chroma, ChromaFormat::Yuv422 | ChromaFormat::Yuv444) {
        return Err(Error::FullColourHeic);
    }
    let frame = hevc::decode_still(&sets, &codec.split_nals(&data)?)?;
    // Phones leave this out, and code their colours as JPEG does. The library would assume those of video.
    let as_in_jpeg = Nclx { matrix: MatrixCoefficients::Bt601, matrix_code: 6, range: Range::Full, ..Nclx::default() };
    let colours = colours.or(properties.nclx).unwrap_or(as_in_jpeg);
    let picture = color::convert(&frame, None, colours, PixelLayout::Rgb8, MAX_PHOTO_PIXELS, None)?;
    RgbImage::from_raw(picture.width, picture.height, picture.data).ok_or_else(|| Error::unreadable("a tile is short"))
}
