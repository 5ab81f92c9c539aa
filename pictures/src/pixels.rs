//! Scales, turns and flattens pixels.

use image::metadata::Orientation;
use image::{RgbImage, RgbaImage, imageops};
use pic_scale::{ImageSize, ImageStore, ImageStoreMut, PicScaleError, ResamplingFunction, Scaler};

use crate::{Error, Size};

const WHITE: u8 = 255;
const DARK_GREY: u8 = 48;
/// A pixel whose darkest channel is above this is hard to see on white.
const PALE: u8 = 200;

pub fn resize(picture: RgbImage, size: Size) -> Result<RgbImage, Error> {
    if Size::of(&picture) == size {
        return Ok(picture);
    }
    let mut resized = RgbImage::new(size.width, size.height);
    let [from, to] = [Size::of(&picture), size].map(|it| ImageSize::new(it.width as usize, it.height as usize));
    let mut resample = || -> Result<(), PicScaleError> {
        let source = ImageStore::<u8, 3>::from_slice(&picture, from.width, from.height)?;
        let mut target = ImageStoreMut::<u8, 3>::from_slice(&mut resized, to.width, to.height)?;
        Scaler::new(ResamplingFunction::CatmullRom).plan_rgb_resampling(from, to)?.resample(&source, &mut target)
    };
    resample().map_err(Error::unreadable)?;
    Ok(resized)
}

pub fn turn(picture: RgbImage, turn: Orientation) -> RgbImage {
    match turn {
        Orientation::NoTransforms => picture,
        Orientation::Rotate90 => imageops::rotate90(&picture),
        Orientation::Rotate180 => imageops::rotate180(&picture),
        Orientation::Rotate270 => imageops::rotate270(&picture),
        Orientation::FlipHorizontal => imageops::flip_horizontal(&picture),
        Orientation::FlipVertical => imageops::flip_vertical(&picture),
        Orientation::Rotate90FlipH => imageops::flip_horizontal(&imageops::rotate90(&picture)),
        Orientation::Rotate270FlipH => imageops::flip_horizontal(&imageops::rotate270(&picture)),
    }
}

/// Puts a picture on a background, because a provider may drop transparency, and black letters then lie on black.
/// The background is white, unless nearly all of the picture is pale. The picture's own memory is used again.
pub fn flatten(picture: RgbaImage) -> RgbImage {
    let (mut visible, mut pale) = (0_u64, 0_u64);
    for &[red, green, blue, alpha] in picture.as_chunks::<4>().0 {
        visible += u64::from(alpha);
        pale += if red.min(green).min(blue) > PALE { u64::from(alpha) } else { 0 };
    }
    let background = u32::from(if pale * 10 > visible * 9 { DARK_GREY } else { WHITE });
    let ((width, height), mut bytes) = (picture.dimensions(), picture.into_raw());
    let count = bytes.len() / 4;
    for index in 0..count {
        let alpha = u32::from(bytes[4 * index + 3]);
        for channel in 0..3 {
            let mixed = u32::from(bytes[4 * index + channel]) * alpha + background * (255 - alpha);
            bytes[3 * index + channel] = (mixed / 255) as u8;
        }
    }
    bytes.truncate(3 * count);
    RgbImage::from_raw(width, height, bytes).expect("three of each four bytes are left")
}
