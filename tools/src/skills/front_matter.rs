//! The YAML at the top of a `SKILL.md`, as a flat list of its values.
//!
//! No tree is built and no alias is expanded, so a file costs no more than its length.

use std::collections::BTreeMap;
use std::io;

use yaml_rust2::ScanError;
use yaml_rust2::parser::{Event, Parser};

use super::MAX_FRONT_MATTER_BYTES;

/// OpenClaw's block in `metadata` has had each of these names.
const OPENCLAW: [&str; 4] = ["openclaw", "moltbot", "clawdbot", "clawdis"];
/// No key that we read lies deeper.
const MAX_DEPTH: usize = 5;
/// No key that we read is longer. The limit matters because a key is copied to each value below it.
const MAX_KEY_CHARS: usize = 32;

/// Holds each value with its dotted key in lower case. A list's items all have the list's key.
pub(super) struct FrontMatter(Vec<Value>);

struct Value {
    key: String,
    text: String,
    /// The number of the innermost table that holds it, which tells the tables of one list apart.
    table: usize,
}

impl FrontMatter {
    pub fn parse(text: &str) -> io::Result<Self> {
        let yaml = split(text)?.0;
        let strict = flatten(yaml);
        let values = strict.or_else(|error| flatten(&repair(yaml)).map_err(|_| error)).map_err(|error| {
            let (line, fault) = (error.marker().line(), error.info());
            io::Error::other(format!("line {line} of its front matter is not valid YAML: {fault}"))
        })?;
        Ok(Self(values))
    }

    pub fn values(&self, key: &str) -> Vec<String> {
        self.0.iter().filter(|it| it.key == key && !it.text.is_empty()).map(|it| it.text.clone()).collect()
    }

    /// The table at `key`, or each table of the list there.
    pub fn tables(&self, key: &str) -> impl Iterator<Item = BTreeMap<&str, &str>> {
        let mut tables = BTreeMap::<_, BTreeMap<_, _>>::new();
        for value in self.0.iter().filter(|value| !value.text.is_empty()) {
            if let Some(field) = value.key.strip_prefix(key).and_then(|rest| rest.strip_prefix('.')) {
                tables.entry(value.table).or_default().insert(field, value.text.as_str());
            }
        }
        tables.into_values()
    }

    pub fn openclaw(&self, key: &str) -> Vec<String> {
        let mut under_each_name = OPENCLAW.iter().map(|name| self.values(&format!("metadata.{name}.{key}")));
        under_each_name.find(|values| !values.is_empty()).unwrap_or_default()
    }
}

/// Splits a file into its front matter, including the first line of dashes, and its body.
pub(super) fn split(text: &str) -> io::Result<(&str, &str)> {
    let text = text.trim_start();
    let mut lines = text.split_inclusive('\n');
    let mut end = match lines.next() {
        Some(first) if first.trim_end() == "---" => first.len(),
        _ => return Err(io::Error::other("its file must start with ---, a name, a description, and --- again")),
    };
    for line in lines {
        if line.trim_end() == "---" {
            return Ok((&text[..end], &text[end + line.len()..]));
        }
        end += line.len();
    }
    Err(io::Error::other(format!("no line of --- ends its front matter within {} KiB", MAX_FRONT_MATTER_BYTES >> 10)))
}

/// Repairs invalid YAML that other assistants accept: `description: Use when: it rains`, JSON that closes at the start
/// of a line, and tabs for indenting.
fn repair(yaml: &str) -> String {
    let repaired = yaml.lines().map(|line| match line.split_once(':') {
        _ if line.starts_with(['}', ']']) => format!(" {line}\n"),
        Some((key, value)) if is_prose(key, value.trim()) => format!("{key}: >-\n {}\n", value.trim()),
        _ => format!("{}\n", line.replace('\t', "  ")),
    });
    repaired.collect()
}

fn is_prose(key: &str, value: &str) -> bool {
    let is_top_level = key.starts_with(char::is_alphabetic) && key != "metadata";
    let is_quoted = ['"', '\''].into_iter().any(|quote| value.starts_with(quote) && value.ends_with(quote));
    is_top_level && !is_quoted && !value.is_empty() && !value.starts_with(['|', '>'])
}

enum Level {
    List,
    /// Holds the key whose value comes next, once that key has been read.
    Map(Option<String>),
}

fn flatten(yaml: &str) -> Result<Vec<Value>, ScanError> {
    let (mut parser, mut levels, mut values) = (Parser::new_from_str(yaml), Vec::new(), Vec::new());
    let (mut tables, mut count) = (Vec::new(), 0);
    loop {
        match (parser.next_token()?.0, levels.last_mut()) {
            (Event::StreamEnd, _) => return Ok(values),
            (Event::MappingStart(..), _) => {
                count += 1;
                tables.push(count);
                levels.push(Level::Map(None));
            }
            (Event::SequenceStart(..), _) => levels.push(Level::List),
            (Event::Scalar(text, ..), Some(Level::Map(key @ None))) => {
                *key = Some(format!("{text:.MAX_KEY_CHARS$}").to_lowercase())
            }
            (ending, _) => {
                match ending {
                    Event::Scalar(text, ..) if levels.len() <= MAX_DEPTH => {
                        values.push(Value { key: dotted(&levels), text, table: tables.last().copied().unwrap_or(0) });
                    }
                    Event::MappingEnd => drop((levels.pop(), tables.pop())),
                    Event::SequenceEnd => drop(levels.pop()),
                    _ => {}
                }
                if let Some(Level::Map(key)) = levels.last_mut() {
                    *key = None;
                }
            }
        }
    }
}

fn dotted(levels: &[Level]) -> String {
    let keys = levels.iter().filter_map(|level| if let Level::Map(key) = level { key.as_deref() } else { None });
    Vec::from_iter(keys).join(".")
}

#[test]
fn fuzz_front_matter_costs_no_more_than_its_length() {
    let samples = [
        "---\nname: tea\ndescription: Use when: thé\nmetadata: {\n\t\"openclaw\": {requires: {bins: [sh, &a b, *a],}}\n}\n---\nBody",
        "---\ndescription: >-\n  Brews\n  \"tea\\n\"\n? key\n: - 'a'\n  - !!str b # c\n---\n",
        &format!("---\n{}: [{}]\n---\n", "k".repeat(900), "a,".repeat(300)),
    ];
    fuzzer::text(&samples, |text| {
        let Ok(FrontMatter(values)) = FrontMatter::parse(text) else { return false };
        assert!(values.len() <= text.len());
        assert!(values.iter().all(|value| value.key.chars().count() <= 2 * MAX_DEPTH * MAX_KEY_CHARS));
        let (yaml, body) = split(text).unwrap();
        assert!(text.trim_start().starts_with(yaml) && text.ends_with(body));
        true
    });
}
