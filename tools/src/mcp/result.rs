//! Turns a tool's result into text and pictures. Other content is mentioned, so that the model knows that it exists.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::servers::untrusted_output;
use crate::{Caller, Import, Output, reader};

const MAX_PICTURES: usize = 8;

pub(super) async fn output_of(result: &Value, caller: &Caller) -> Output {
    let blocks = result["content"].as_array().map(Vec::as_slice).unwrap_or_default();
    let (mut parts, mut pictures, mut tried) = (Vec::new(), Vec::new(), 0);
    for block in blocks.iter().map(|block| block.get("resource").unwrap_or(block)) {
        let Some(base64) = picture_in(block) else {
            parts.push(block_text(block));
            continue;
        };
        tried += 1;
        let kept = match tried {
            ..=MAX_PICTURES => keep(base64, caller).await,
            _ => Err(format!("a result may have {MAX_PICTURES} pictures.")),
        };
        let output = kept.unwrap_or_else(|why| Output::done(format!("[A picture is left out: {why}]")));
        parts.push(output.text);
        pictures.extend(output.pictures);
    }
    // Structured content is meant to be repeated as text, but need not be.
    if !blocks.iter().any(|block| block["type"] == "text") {
        parts.extend(result.get("structuredContent").map(Value::to_string));
    }
    Output { pictures, ..untrusted_output(parts.join("\n"), result["isError"] == true) }
}

/// An image block has `data`, and an embedded resource has `blob`.
fn picture_in(block: &Value) -> Option<&str> {
    let is_picture = block["mimeType"].as_str().is_some_and(|kind| kind.starts_with("image/"));
    block["data"].as_str().or(block["blob"].as_str()).filter(|_| is_picture)
}

/// The original is saved, so that the model can send it on or work with it.
async fn keep(base64: &str, caller: &Caller) -> Result<Output, String> {
    let content = BASE64_STANDARD.decode(base64).map_err(|error| format!("it is not valid base64: {error}"))?;
    let ending = reader::picture_ending(&content).ok_or("its format is not supported.")?;
    let import = Import::new(&format!("received/picture-{:012x}.{ending}", fastrand::u64(..1 << 48)), caller);
    import.keep_picture(&content).await.map_err(|error| format!("it could not be saved: {error}."))?
}

fn block_text(block: &Value) -> String {
    match (block["text"].as_str(), block["uri"].as_str()) {
        (Some(text), _) => text.into(),
        (None, Some(uri)) => format!("[Resource {uri}]"),
        (None, None) => format!("[Content of type {} is left out.]", block["mimeType"]),
    }
}
