use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageFormat, Rgb, Rgba, RgbaImage};

use super::*;

const RED: [u8; 3] = [255, 0, 0];
const WHITE: [u8; 3] = [255; 3];

/// A white picture whose top left quarter is red.
fn marked(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| Rgb(if x < width / 2 && y < height / 2 { RED } else { WHITE }))
}

fn file(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn decoded(file: &[u8]) -> RgbImage {
    Format::of(file).unwrap().decode(file).unwrap().pixels
}

fn assert_upright(fitted: &Fitted, width: u32, height: u32) {
    let picture = decoded(&fitted.parts[0]);
    assert_eq!((picture.dimensions(), fitted.parts.len()), ((width, height), 1));
    for ((x, y), colour) in [((1, 1), RED), ((3, 1), WHITE), ((1, 3), WHITE)] {
        let seen = picture[(width * x / 4, height * y / 4)].0;
        assert!(seen.iter().zip(colour).all(|(a, b)| a.abs_diff(b) < 8), "{seen:?} is not {colour:?}");
    }
}

#[test]
fn a_photo_is_turned_as_its_exif_says() {
    // With each tag is the tag that undoes it.
    for (tag, inverse) in [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 8), (7, 7), (8, 6)] {
        let mut stored = DynamicImage::from(marked(64, 96));
        stored.apply_orientation(Orientation::from_exif(inverse).unwrap());
        let mut photo = jpeg(&stored.into_rgb8()).unwrap();
        let exif = [b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[tag][..], &[0; 6]];
        photo.splice(2..2, exif.concat());
        let fitted = fit(&photo).unwrap();
        assert_upright(&fitted, 64, 96);
        assert_eq!(fitted.original, Size { width: 64, height: 96 });
    }
}

/// libheif wrote the file, with a turn and a mirroring, and with no word on its colours.
#[test]
fn a_mirrored_heic_is_upright_and_has_its_colours() {
    let fitted = fit(include_bytes!("../../tests/fixtures/mirrored.heic")).unwrap();
    assert_upright(&fitted, 64, 96);
    assert!(decoded(&fitted.parts[0])[(48, 72)][0].abs_diff(40) < 4);
}

#[test]
fn every_format_becomes_one_that_every_provider_takes() {
    for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Gif, ImageFormat::Bmp, ImageFormat::Tiff] {
        let fitted = fit(&file(marked(40, 60), format)).unwrap();
        assert_upright(&fitted, 40, 60);
        assert_eq!(ending(&fitted.parts[0]), Some("png"));
    }
    assert!(!is_picture(b"BMW 320d;2019;Munich"));
}

#[test]
fn a_small_picture_is_passed_on_unchanged_unless_it_was_cut_off() {
    let (png, photo) = (file(marked(40, 60), ImageFormat::Png), jpeg(&marked(400, 600)).unwrap());
    assert_eq!([fit(&png).unwrap().parts, fit(&photo).unwrap().parts], [[png.clone()], [photo.clone()]]);
    assert!(matches!(fit(&png[..png.len() / 2]), Err(Error::Unreadable(_))));
    assert!(fit(&photo[..photo.len() - 500]).unwrap().parts[0].ends_with(&[0xff, 0xd9]));
}

#[test]
fn black_letters_get_a_white_background_and_white_ones_a_dark_one() {
    for (ink, background) in [(0, 255), (255, 48)] {
        let letters = RgbaImage::from_fn(8, 8, |x, _| Rgba([ink, ink, ink, if x == 0 { 255 } else { 0 }]));
        let shown = decoded(&fit(&file(letters, ImageFormat::Png)).unwrap().parts[0]);
        assert_eq!([shown[(0, 0)].0, shown[(4, 4)].0], [[ink; 3], [background; 3]]);
    }
}

#[test]
fn a_photo_is_one_part_and_a_long_screenshot_keeps_its_width() {
    let shown = |width, height| {
        let shown = Size { width, height }.shown();
        (shown.to_string(), shown.parts().len())
    };
    assert_eq!(shown(16320, 12240), ("1568x1176".into(), 1));
    assert_eq!(shown(1170, 2532), ("725x1568".into(), 1));
    assert_eq!(shown(1080, 9000), ("1080x9000".into(), 6));
    assert_eq!(shown(1, 1_000_000), ("1x12032".into(), 8));
}

#[test]
fn the_parts_of_any_size_cover_it_and_are_small_enough() {
    for height in (1..40_000).step_by(7) {
        let shown = Size { width: 1, height }.shown();
        let mut covered = 0;
        for (_, top, part) in shown.parts() {
            assert!(top <= covered && part.height <= MAX_SIDE, "{height}");
            covered = top + part.height;
        }
        assert_eq!(covered, shown.height);
    }
}
