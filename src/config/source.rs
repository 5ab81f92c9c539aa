//! The config file as text: reading it, filling in `${VAR}`, and pointing at a line.

use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml_edit::visit_mut::VisitMut;
use toml_edit::{Document, DocumentMut, Formatted, Table};

use super::error::{ConfigError, Problem};

const MAX_BYTES: u64 = 1 << 20;

/// Looks up a variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub struct Source {
    pub file: PathBuf,
    pub text: String,
}

impl Source {
    /// `None` if there is no such file.
    pub fn read(file: &Path) -> Result<Option<Self>, ConfigError> {
        let refuse = |why: &str| ConfigError::about_file(file, why);
        let mut bytes = Vec::new();
        match std::fs::File::open(file).and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(refuse(&format!("cannot read it: {error}"))),
            Ok(length) if length as u64 > MAX_BYTES => return Err(refuse("it is larger than 1 MiB")),
            Ok(_) => {}
        }
        Ok(Some(Self { file: file.to_owned(), text: saved_text(&bytes).map_err(refuse)?.to_owned() }))
    }

    /// As written, and knowing where each key stands.
    pub fn parse(&self) -> Result<Table, Problem> {
        Document::parse(self.text.as_str())
            .map(Document::into_table)
            .map_err(|error| Problem::syntax(&error, &self.text))
    }

    pub fn explain(&self, problem: Problem) -> ConfigError {
        ConfigError::new(self, problem)
    }
}

/// What an editor saved, less its byte order mark.
pub fn saved_text(bytes: &[u8]) -> Result<&str, &'static str> {
    match str::from_utf8(bytes) {
        _ if bytes.contains(&0) || matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
            Err("it is UTF-16, which Windows calls Unicode, or no text at all; save it again with the encoding UTF-8")
        }
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(_) => Err("it is not UTF-8 text; save it again with the encoding UTF-8"),
    }
}

/// Fills in the variables of every string. Those that are not set stay as written, and are the problems returned.
pub fn expand(root: &mut Table, environment: Environment) -> Vec<Problem> {
    let mut expander = Expander { environment, problems: Vec::new() };
    expander.visit_table_mut(root);
    expander.problems
}

pub fn deserialize<T: DeserializeOwned>(root: Table) -> Result<T, Problem> {
    toml_edit::de::from_document(DocumentMut::from(root)).map_err(|error| Problem::shape(&error))
}

/// Where the key at `path` stands, or else the nearest table above it.
pub fn locate(root: &Table, path: &[&str]) -> Option<Range<usize>> {
    let mut table: Option<&dyn toml_edit::TableLike> = Some(root);
    let keys = path.iter().map_while(|name| {
        let (key, item) = table?.get_key_value(name)?;
        table = item.as_table_like();
        key.span()
    });
    keys.last()
}

struct Expander<'a> {
    environment: Environment<'a>,
    problems: Vec<Problem>,
}

impl VisitMut for Expander<'_> {
    fn visit_string_mut(&mut self, string: &mut Formatted<String>) {
        match substitute(string.value(), self.environment) {
            // A pasted key, or a variable from a file saved on Windows, often ends in a space or a carriage return.
            Ok(text) if text.trim() != string.value() => *string = Formatted::new(text.trim().to_owned()),
            Ok(_) => {}
            Err(why) => self.problems.push(Problem::new(string.span(), why)),
        }
    }
}

/// `${NAME}` is the variable's value, which is not searched again, and `$${` is a plain `${`.
pub fn substitute(mut text: &str, environment: Environment) -> Result<String, String> {
    // Alone and in capitals, `$NAME` is surely meant as a variable too, and as a key it would only be refused.
    let is_capital = |c: char| c.is_ascii_uppercase() || c == '_';
    if let Some(name) = text.trim().strip_prefix('$').filter(|name| name.starts_with(is_capital))
        && name.chars().all(|c| is_capital(c) || c.is_ascii_digit())
    {
        return substitute(&format!("${{{name}}}"), environment);
    }
    let mut result = String::new();
    while let Some((before, after)) = text.split_once("${") {
        result.push_str(before);
        if before.ends_with('$') {
            result.push('{');
            text = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, rest) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name.trim()))
            .ok_or("a variable is written as ${NAME}; for the plain characters write $${")?;
        let name = name.trim();
        let unset = || format!("the environment variable {name} is not set; export it, or write its value here");
        result.push_str(&environment(name).ok_or_else(unset)?);
        text = rest;
    }
    Ok(result + text)
}
