//! The pictures of a request, held to the rules of the strictest provider, and real pictures for tests to send.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, ImageReader, Rgb, RgbImage};
use serde_json::Value;

use super::asked::{require, string};

/// These are Anthropic's limits.
const MAX_BASE64_BYTES: usize = 5 << 20;
const MAX_SIDE: u32 = 8000;
const MAX_SIDE_AMONG_MANY: u32 = 2000;
const MANY: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    pub size: (u32, u32),
    pub content: Vec<u8>,
}

/// A grey PNG. The label follows its end, where it tells the file from others.
pub fn png(width: u32, height: u32, label: &str) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_pixel(width, height, Rgb([128; 3])).write_to(&mut file, ImageFormat::Png).unwrap();
    [file.get_ref(), label.as_bytes()].concat()
}

/// Finds them in any format, oldest first. Each format checks for itself where they may stand.
pub(super) fn read(body: &Value) -> Result<Vec<Picture>, String> {
    let mut pictures = Vec::new();
    ["messages", "input", "contents"].iter().try_for_each(|field| collect(&body[field], &mut pictures))?;
    let most = if pictures.len() > MANY { MAX_SIDE_AMONG_MANY } else { MAX_SIDE };
    require(pictures.iter().all(|it| it.size.0.max(it.size.1) <= most), format!("an image is over {most} pixels"))?;
    Ok(pictures)
}

fn collect(value: &Value, pictures: &mut Vec<Picture>) -> Result<(), String> {
    if let Some(url) = value["image_url"].as_str().or(value["image_url"]["url"].as_str()) {
        let data = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        let (media_type, base64) = data.ok_or("an image's URL must be a data: URL in base64")?;
        pictures.push(checked(media_type, base64)?);
    } else if value["type"] == "image" {
        pictures.push(checked(&string(&value["source"], "media_type")?, &string(&value["source"], "data")?)?);
    } else if let Some(inline) = value.get("inlineData") {
        require(inline["mimeType"] != "image/gif", "Unsupported MIME type: image/gif")?;
        pictures.push(checked(&string(inline, "mimeType")?, &string(inline, "data")?)?);
    } else {
        let inner = value.as_array().into_iter().flatten();
        let mut inner = inner.chain(["content", "output", "parts"].iter().filter_map(|field| value.get(field)));
        inner.try_for_each(|inner| collect(inner, pictures))?;
    }
    Ok(())
}

fn checked(media_type: &str, base64: &str) -> Result<Picture, String> {
    require(base64.len() <= MAX_BASE64_BYTES, "an image exceeds 5 MB")?;
    let content = BASE64_STANDARD.decode(base64).map_err(|error| format!("an image is not base64: {error}"))?;
    require(channels::image_type(&content) == Some(media_type), format!("an image is not the {media_type} it claims"))?;
    let size = match media_type {
        "image/jpeg" => jpeg_size(&content),
        _ => ImageReader::new(Cursor::new(&content)).with_guessed_format().unwrap().into_dimensions().ok(),
    };
    Ok(Picture { size: size.ok_or("could not process an image")?, content })
}

fn jpeg_size(file: &[u8]) -> Option<(u32, u32)> {
    let number = |at: usize| Some(u16::from_be_bytes([*file.get(at)?, *file.get(at + 1)?]));
    let mut at = 2;
    while !matches!(number(at)?, 0xffc0..=0xffc2) {
        at += 2 + usize::from(number(at + 2)?);
    }
    Some((number(at + 7)?.into(), number(at + 5)?.into()))
}
