//! Says what is wrong with the config, on which line, and what was probably meant.

use std::ops::Range;
use std::path::Path;

use providers::Preset;
use toml_edit::{DocumentMut, Key};

use super::secrets;
use super::secrets::HIDDEN;
use super::source::Source;

/// A fault that only a change to the config, or to the variables that it names, can mend.
#[derive(Debug)]
pub struct ConfigError(String);

impl std::fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

impl ConfigError {
    pub(super) fn about_file(file: &Path, why: &str) -> Self {
        Self(format!("{}: {why}", file.display()))
    }

    pub(super) fn new(source: &Source, problem: Problem) -> Self {
        let Some((before, after)) = problem.span.and_then(|span| source.text.split_at_checked(span.start)) else {
            return Self::about_file(&source.file, &problem.message);
        };
        let number = before.matches('\n').count() + 1;
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = source.text[start..before.len() + after.find('\n').unwrap_or(after.len())].trim();
        let excerpt = excerpt(line, problem.key_is_understood);
        Self(format!("{}, line {number}: {}\n{number:>5} | {excerpt}", source.file.display(), problem.message))
    }
}

/// A fault at a place in the text. The message holds no secret.
#[derive(Clone, Debug)]
pub struct Problem {
    pub span: Option<Range<usize>>,
    pub message: String,
    /// Whether the line's key tells us if its value is a secret.
    key_is_understood: bool,
}

impl Problem {
    pub fn new(span: Option<Range<usize>>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), key_is_understood: true }
    }

    /// For a line whose value may be a secret, whatever its key.
    pub fn beside_secret(span: Option<Range<usize>>, message: impl Into<String>) -> Self {
        Self { key_is_understood: false, ..Self::new(span, message) }
    }

    /// Whether a table lacks a key that its other keys need.
    pub fn is_missing_key(&self) -> bool {
        self.message.starts_with("missing key")
    }

    pub fn syntax(error: &toml_edit::TomlError, text: &str) -> Self {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.split_inclusive('\n').nth(text.bytes().take(at).filter(|&byte| byte == b'\n').count());
        let message = line.and_then(pasted_in).unwrap_or(error.message().trim());
        Self::beside_secret(error.span(), message)
    }

    /// Rewords serde's messages, which quote the value and suggest nothing.
    pub fn shape(error: &toml_edit::de::Error) -> Self {
        let message = error.message().trim();
        let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
        let names: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let wrong = found.split('`').nth(1).unwrap_or_default();
        if found.starts_with("unknown field") {
            let place = usual_table(wrong).filter(|_| nearest(wrong, &names).is_none());
            let advice = place.map_or_else(|| advice(wrong, &names), |table| format!("it belongs in [{table}]"));
            let message = format!("unknown key `{wrong}`; {advice}");
            Self { key_is_understood: nearest(wrong, &names).is_some(), ..Self::new(error.span(), message) }
        } else if found.starts_with("unknown variant") {
            Self::new(error.span(), format!("unknown value; {}", advice(wrong, &names)))
        } else if found.starts_with("invalid type") || found.starts_with("invalid value") {
            let expected = match expected {
                "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, without quotes and not below 0",
                "a boolean" => "true or false, without quotes",
                "a string" => "text in quotes",
                "a sequence" => "a list in [square brackets]",
                other if other == "a map" || other.starts_with("struct ") => "a table of keys",
                other => other,
            };
            Self::new(error.span(), format!("expected {expected}"))
        } else {
            Self::new(error.span(), message.replace("missing field", "missing key"))
        }
    }
}

/// What a web page or a word processor leaves in a line. It is hard to see, and the excerpt hides the value.
fn pasted_in(line: &str) -> Option<&'static str> {
    let code = line.trim_end_matches(['\r', '\n']).split(" #").next()?;
    let is_odd_space = |c: char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    [
        (code.contains('\r'), "lines end in a bare carriage return; save the file with LF or CRLF"),
        (code.trim_start().starts_with("```"), "this is a Markdown fence; remove it"),
        (code.contains(['“', '”', '‘', '’', '„']), "these quotes are curly; type straight ones"),
        (code.contains(is_odd_space), "this line holds a non-breaking or invisible space; type it again"),
    ]
    .into_iter()
    .find_map(|(is_so, cause)| is_so.then_some(cause))
}

/// For the keys that people most often put in the wrong table.
fn usual_table(key: &str) -> Option<String> {
    match key {
        "model" | "fallbacks" | "timezone" => Some("agent".into()),
        "api_key" | "base_url" => Some("providers.NAME".into()),
        "token" | "owners" | "allow_from" => Some("channels.NAME".into()),
        _ if channels::Platform::named(key).is_some() => Some(format!("channels.{key}")),
        _ => Preset::named(key).map(|preset| format!("providers.{}", Key::new(preset.name))),
    }
}

/// The name that `wrong` is a slip for, or else all of them.
pub fn advice(wrong: &str, names: &[&str]) -> String {
    match nearest(wrong, names) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if names.is_empty() => "there is none to choose from".into(),
        None => format!("choose from `{}`", names.join("`, `")),
    }
}

pub fn nearest<'a>(wrong: &str, names: &[&'a str]) -> Option<&'a str> {
    let wrong: String = wrong.to_lowercase().chars().take(64).collect();
    let likeness = |name: &str| {
        let name = &name.to_lowercase();
        let is_part = wrong.len().min(name.len()) > 2 && (wrong.contains(name) || name.contains(&wrong));
        strsim::normalized_damerau_levenshtein(&wrong, name).max(if is_part { 0.7 } else { 0.0 })
    };
    let scored = names.iter().rev().map(|name| (likeness(name), *name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(likeness, _)| *likeness >= 0.6).map(|(_, name)| name)
}

/// As much of the line as is known to be no secret.
fn excerpt(line: &str, key_is_understood: bool) -> String {
    let is_name =
        |name: &str| name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphabetic() || "_-.[]\"' ".contains(c));
    let parsed = line.parse::<DocumentMut>().ok().filter(|_| key_is_understood || line.starts_with('['));
    let shown = match (parsed, line.split_once('=')) {
        (Some(document), _) => secrets::hide(document.into_table()).to_string().trim().to_owned(),
        (None, Some((key, _))) if is_name(key) => format!("{key}= {HIDDEN}"),
        (None, None) if line.starts_with('[') && is_name(line) => line.into(),
        (None, _) => HIDDEN.into(),
    };
    shown.chars().filter(|c| !c.is_control()).take(160).collect()
}
