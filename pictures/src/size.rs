//! The size at which a picture is shown, and where a very long one is cut.

use std::fmt;

use image::RgbImage;
use image::metadata::Orientation;

use crate::Error;

/// Most models scale a longer side down to this or less before they look.
pub const MAX_SIDE: u32 = 1568;
/// A long picture is cut into at most this many parts.
const MAX_PARTS: u32 = 8;
/// The shorter side of a picture that is cut has at most this many pixels.
const MAX_BREADTH: u32 = 1200;
/// Parts share this many pixels, so that a line of text is whole in one of them.
const OVERLAP: u32 = 64;

/// A size in pixels. Sizes of the same shape are ordered from small to large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub(crate) fn of(picture: &RgbImage) -> Self {
        Self { width: picture.width(), height: picture.height() }
    }

    /// Refuses a size from a file's header, before any memory is taken for it.
    pub(crate) fn checked(width: u32, height: u32, limit: u64) -> Result<Self, Error> {
        match u64::from(width) * u64::from(height) {
            0 => Err(Error::unreadable("it has no pixels")),
            pixels if pixels > limit => Err(Error::TooLarge { size: Self { width, height }, limit }),
            _ => Ok(Self { width, height }),
        }
    }

    pub(crate) fn long_side(self) -> u32 {
        self.width.max(self.height)
    }

    /// The size to scale to. A long screenshot would be unreadable as one picture, so it stays larger and is cut.
    pub(crate) fn shown(self) -> Self {
        let (long, short) = (f64::from(self.long_side()), f64::from(self.width.min(self.height)));
        let whole = f64::from(MAX_SIDE) / long;
        let in_parts = (f64::from(MAX_BREADTH) / short).min(f64::from(MAX_PARTS * (MAX_SIDE - OVERLAP)) / long);
        let scale = if long > 2.5 * short && whole < 0.6 { in_parts } else { whole }.min(1.0);
        let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
        Self { width: scaled(self.width), height: scaled(self.height) }
    }

    /// The left edge, the top edge and the size of each part of a picture that is shown at this size.
    pub(crate) fn parts(self) -> Vec<(u32, u32, Self)> {
        let long = self.long_side();
        let count = long.saturating_sub(OVERLAP).div_ceil(MAX_SIDE - OVERLAP).max(1);
        let length = (long + (count - 1) * OVERLAP).div_ceil(count);
        let part = |index: u32| match (index * (length.saturating_sub(OVERLAP))).min(long - length) {
            top if self.height > self.width => (0, top, Self { height: length, ..self }),
            left => (left, 0, Self { width: length, ..self }),
        };
        (0..count).map(part).collect()
    }

    pub(crate) fn turned(self, turn: Orientation) -> Self {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        match turn {
            Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH => Self { width: self.height, height: self.width },
            _ => self,
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}
