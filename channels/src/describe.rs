//! The words for what a message holds besides text and files, so that a model reads the same on every platform.

use serde_json::Value;

/// For a message in which we found nothing, not even the name of its kind.
pub(crate) const UNKNOWN_KIND: &str = "a message of a kind that I do not know";

/// A field's text, which is empty if it has none.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Writes `[Kind: one; two]`, without the details that are empty.
pub(crate) fn labelled<'a>(kind: &str, details: impl IntoIterator<Item = &'a str>) -> String {
    let details = Vec::from_iter(details.into_iter().map(str::trim).filter(|detail| !detail.is_empty()));
    if details.is_empty() { format!("[{kind}]") } else { format!("[{kind}: {}]", details.join("; ")) }
}

/// Platforms give coordinates as numbers or as strings.
pub(crate) fn coordinates(place: &Value) -> String {
    let [latitude, longitude] = ["latitude", "longitude"].map(|name| place[name].to_string().replace('"', ""));
    if place["latitude"].is_null() { String::new() } else { format!("latitude {latitude}, longitude {longitude}") }
}

/// The votes are left out, since they change.
pub(crate) fn poll<'a>(question: &str, options: impl IntoIterator<Item = &'a str>) -> String {
    options.into_iter().fold(labelled("Poll", [question]), |poll, option| poll + "\n- " + option)
}

/// A Markdown table, whose first row is its header.
pub(crate) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = Vec::new();
    for row in rows {
        let cells = Vec::from_iter(row.iter().map(|cell| cell.trim().replace('|', "\\|").replace('\n', "<br>")));
        lines.push(format!("| {} |", cells.join(" | ")));
        if lines.len() == 1 {
            lines.push(format!("|{}", " --- |".repeat(cells.len())));
        }
    }
    lines.join("\n")
}

/// Names something that we cannot read, such as "the folder `Photos`". The name is cut short and stays in its backticks.
pub(crate) fn named(what: &str, name: &str) -> String {
    let name: String = name.chars().filter(|c| !c.is_control() && *c != '`').take(60).collect();
    if name.is_empty() { UNKNOWN_KIND.into() } else { format!("{what} `{name}`") }
}

/// Names a part of a message by the platform's own word for its kind.
pub(crate) fn unknown(kind: &str) -> String {
    named("content of the kind", kind)
}
