//! Files that come with messages.

const MAX_NAME_BYTES: usize = 120;

/// A name that is one harmless part of a path, and keeps its ending.
pub fn safe_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(|c: char| !c.is_alphanumeric() && !" .-_+,()".contains(c), "_");
    let name = name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..].trim_matches([' ', '.', '-']);
    if name.is_empty() { "file".into() } else { name.into() }
}

/// As people read it.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{} KB", bytes / 1_000),
        _ => format!("{:.1} MB", (bytes / 100_000) as f64 / 10.0).replace(".0 ", " "),
    }
}
