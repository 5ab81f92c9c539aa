//! OpenClaw's small files, and the loosely typed values in them.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::text_file;

/// The parser takes a stack frame for each level.
const MAX_NESTING: usize = 200;

/// `None` if there is no such file. A pipe in its place would never end.
pub fn open(path: &Path) -> Result<Option<File>> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        found => ensure!(found?.is_file(), "it is not a file"),
    }
    Ok(Some(File::open(path)?))
}

pub fn text(path: &Path) -> Result<Option<String>> {
    Ok(open(path)?.map(text_file::read).transpose()?)
}

/// JSON5, and so JSON too. Null if there is no such file.
pub fn json(path: &Path) -> Result<Value> {
    let Some(text) = text(path)? else { return Ok(Value::Null) };
    if let Ok(value) = serde_json::from_str(&text) {
        return Ok(value);
    }
    ensure!(nesting(&text) <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    json5::from_str(&text).context("it is not valid JSON5")
}

/// How deep JSON5's brackets go. Those in texts and comments do not count.
fn nesting(json5: &str) -> usize {
    let (mut rest, mut depth, mut deepest) = (json5.chars(), 0_usize, 0);
    while let Some(mark) = rest.next() {
        let after = rest.as_str();
        match mark {
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            '"' | '\'' => {
                while rest.find(|c| *c == mark || *c == '\\') == Some('\\') {
                    rest.next();
                }
            }
            '/' if after.starts_with('/') => {
                rest = after.split_once(['\n', '\r', '\u{2028}', '\u{2029}']).unwrap_or_default().1.chars();
            }
            '/' if let Some(comment) = after.strip_prefix('*') => {
                rest = comment.split_once("*/").unwrap_or_default().1.chars();
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// What a folder holds, by name. Nothing if there is no such folder.
pub fn listing(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        entries => entries?,
    };
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let mut entries = entries.map(|entry| entry.map(named)).collect::<Result<Vec<_>, _>>()?;
    entries.sort();
    Ok(entries)
}

/// A `.env` file. As in OpenClaw, a `$` in a value is only a character.
pub fn variables(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        let value = value.trim();
        let quoted = ['"', '\'', '`'].into_iter().find_map(|mark| value.strip_prefix(mark)?.split_once(mark));
        let (value, _) = quoted.or_else(|| value.split_once('#')).unwrap_or((value, ""));
        Some((name.trim().to_owned(), value.trim().to_owned()))
    })
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A list's items. A text or a number is a list of one.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::String(_) | Value::Number(_) => std::slice::from_ref(value),
        _ => &[],
    }
}

/// A text that is not blank, or a number. To JavaScript, `7.0` is 7.
pub fn word(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string().trim_end_matches(".0").to_owned()),
        _ => None,
    }
}

/// The first that is set.
pub fn first<const N: usize>(values: [&Value; N]) -> &Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// `over`'s keys in place of `under`'s.
pub fn overlay(under: &Value, over: &Value) -> Value {
    Value::Object(fields(under).chain(fields(over)).map(|(key, value)| (key.clone(), value.clone())).collect())
}

/// Whether it is a table that is not switched off.
pub fn is_on(table: &Value) -> bool {
    table.is_object() && table["enabled"] != false && table["allow"] != false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_texts_and_comments_neither_add_to_the_depth_nor_hide_it() {
        assert_eq!(nesting(r#"{a: "[[\"[", b: '{{'} // [[["#), 1);
        assert_eq!(nesting("[']', // it's ]\n [/*/ ]] */ [\"\\\\\", []]]]"), 4);
    }

    #[test]
    fn variables_are_read_as_people_write_them() {
        let text = "# keys\nexport A=1 # one\n B = \"two # $HOME\" \nC='a=b'\n\nD=two words\nnonsense";
        let expected = [("A", "1"), ("B", "two # $HOME"), ("C", "a=b"), ("D", "two words")];
        assert_eq!(Vec::from_iter(variables(text)), expected.map(|(name, value)| (name.into(), value.into())));
    }
}
