//! What people have added to a page of a PDF: comments, and the values of a form. These need not be drawn.

use hayro::hayro_syntax::object::{Array, Dict, Name, Object};
use hayro::hayro_syntax::page::Page;

use super::glyphs::text_string;

/// Returns a line for each.
pub fn lines_of(page: &Page<'_>) -> Vec<String> {
    let Some(annotations) = page.raw().get::<Array<'_>>(b"Annots") else { return Vec::new() };
    let mut lines = Vec::from_iter(annotations.filter_iter::<Dict<'_>>().filter_map(|it| line_of(&it)));
    // Each button of a group repeats the group's value.
    lines.dedup();
    lines
}

fn line_of(annotation: &Dict<'_>) -> Option<String> {
    match annotation.get::<Name<'_>>(b"Subtype")?.as_str() {
        "Widget" => {
            let parent = annotation.get::<Dict<'_>>(b"Parent").unwrap_or_default();
            let inherited = |key| text_at(annotation, key).or_else(|| text_at(&parent, key));
            let (label, name) = (inherited("TU"), inherited("T"));
            Some(format!("[Form field {:?}: {}]", label.or(name).unwrap_or_default(), inherited("V")?))
        }
        "Link" => Some(format!("[Link: {}]", text_at(&annotation.get::<Dict<'_>>(b"A")?, "URI")?)),
        // A pop-up repeats the comment that it belongs to.
        "Popup" => None,
        _ => {
            let author = text_at(annotation, "T").map(|author| format!(" by {author}")).unwrap_or_default();
            Some(format!("[Comment{author}: {}]", text_at(annotation, "Contents")?))
        }
    }
}

fn text_at(dictionary: &Dict<'_>, key: &str) -> Option<String> {
    let text_of = |object| match object {
        Object::String(text) => Some(text_string(&text)),
        Object::Name(name) => Some(String::from_utf8_lossy(&name).into_owned()),
        _ => None,
    };
    let text = match dictionary.get::<Object<'_>>(key)? {
        Object::Array(choices) => Vec::from_iter(choices.filter_iter::<Object<'_>>().filter_map(text_of)).join(", "),
        other => text_of(other)?,
    };
    Some(text.trim().replace('\r', "\n")).filter(|text| !text.is_empty())
}
