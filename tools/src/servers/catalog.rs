//! Caches the tools that a server lists, and searches them.

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Server;
use super::config::is_portable;
use crate::Spec;
use crate::text::one_line;

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 2000;
/// A search shows this many results with descriptions and schemas, and the next ones by name only.
const MAX_FULL_RESULTS: usize = 5;
const MAX_NAMED_RESULTS: usize = 100;
/// A longer list fits no prompt, so it is not worth memory before the server is used.
const MAX_CACHED_BYTES: u64 = 64 << 10;

/// One server's tools, as it last listed them.
pub struct Catalog {
    pub server: String,
    /// The prefix of the server's tool names, followed by `*`.
    pub(super) pattern: String,
    pub(super) introduction: String,
    cache: PathBuf,
    fingerprint: u64,
    /// `None` until the cache has been read.
    tools: Mutex<Option<Arc<[CatalogEntry]>>>,
}

impl Catalog {
    /// The list is cached in the folder `cache`, and is dropped when `identity` changes.
    pub fn new<S: Server>(server: &str, description: Option<&str>, identity: impl Hash, cache: &Path) -> Self {
        Self {
            server: server.into(),
            pattern: format!("{}{server}__*", S::PREFIX),
            introduction: description.map_or_else(|| server.into(), |what| format!("{server} ({what})")),
            cache: cache.join(format!("{server}.json")),
            fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(identity),
            tools: Mutex::default(),
        }
    }

    pub(super) fn prefix(&self) -> &str {
        self.pattern.trim_end_matches('*')
    }

    pub fn known_tools(&self) -> Arc<[CatalogEntry]> {
        let cached = || {
            self.read_cache().unwrap_or_else(|error| {
                tracing::debug!(server = self.server, "its tools are not known yet: {error}");
                Arc::default()
            })
        };
        self.tools().get_or_insert_with(cached).clone()
    }

    /// Replaces the list with `tools`, in the protocol's JSON. `read_only` names the annotation for read-only tools.
    pub async fn update(&self, tools: impl IntoIterator<Item = Value>, read_only: &str) {
        let mut entries: Vec<_> =
            tools.into_iter().map(|tool| CatalogEntry::new(self.prefix(), tool, read_only)).collect();
        // Sort and deduplicate, because providers cache by prefix and reject duplicate names.
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        if *self.known_tools() != *entries {
            if let Err(error) = self.write_cache(&entries).await {
                tracing::warn!(server = self.server, "could not keep the list of its tools: {error}");
            }
            *self.tools() = Some(entries.into());
        }
    }

    fn read_cache(&self) -> io::Result<Arc<[CatalogEntry]>> {
        if self.cache.metadata()?.len() > MAX_CACHED_BYTES {
            return Ok(Arc::default());
        }
        let (fingerprint, entries): (u64, _) = serde_json::from_slice(&fs::read(&self.cache)?)?;
        Ok(if fingerprint == self.fingerprint { entries } else { Arc::default() })
    }

    /// The write need not be atomic, because a truncated cache is treated as missing.
    async fn write_cache(&self, entries: &[CatalogEntry]) -> io::Result<()> {
        tokio::fs::create_dir_all(self.cache.with_file_name("")).await?;
        tokio::fs::write(&self.cache, serde_json::to_vec(&(self.fingerprint, entries))?).await
    }

    fn tools(&self) -> MutexGuard<'_, Option<Arc<[CatalogEntry]>>> {
        self.tools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogEntry {
    /// The name includes its server's prefix.
    pub name: String,
    description: String,
    parameters: Value,
    pub read_only: bool,
    /// The bytes that the tool adds to a prompt.
    pub bytes: usize,
}

impl CatalogEntry {
    fn new(prefix: &str, mut tool: Value, read_only: &str) -> Self {
        let name = format!("{prefix}{}", tool["name"].as_str().unwrap_or_default());
        let description = one_line(tool["description"].as_str().unwrap_or_default(), MAX_DESCRIPTION_BYTES);
        let mut parameters = tool.get_mut("inputSchema").map(Value::take).unwrap_or_default();
        if let Some(schema) = parameters.as_object_mut() {
            schema.remove("$schema");
        }
        let bytes = name.len() + description.len() + parameters.to_string().len();
        Self { name, description, parameters, read_only: tool["annotations"][read_only] == true, bytes }
    }

    /// Whether every provider accepts this tool's name and schema. Other tools can still be found by search.
    pub fn is_portable(&self) -> bool {
        self.name.len() <= MAX_NAME_BYTES && is_portable(&self.name) && !has_bare_array(&self.parameters)
    }

    pub fn spec(&self) -> Spec {
        Spec { name: self.name.clone(), description: self.description.clone(), parameters: self.parameters.clone() }
    }

    fn score(&self, words: &[&str]) -> usize {
        let (name, description) = (self.name.to_lowercase(), self.description.to_lowercase());
        words.iter().map(|word| 3 * usize::from(name.contains(word)) + usize::from(description.contains(word))).sum()
    }
}

/// OpenAI refuses an array that does not say what its items are.
fn has_bare_array(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            schema["type"] == "array" && !schema["items"].is_object() || fields.values().any(has_bare_array)
        }
        Value::Array(items) => items.iter().any(has_bare_array),
        _ => false,
    }
}

/// Shows the best matches in full and the rest by name, so that a query with the wrong words still helps.
pub(super) fn search(mut entries: Vec<&CatalogEntry>, query: &str) -> String {
    let query = query.to_lowercase();
    let words = query.split(|it: char| !it.is_alphanumeric()).filter(|word| word.len() > 1);
    let words: Vec<_> = words.take(32).map(|word| word.strip_suffix('s').unwrap_or(word)).collect();
    entries.sort_by_cached_key(|entry| (Reverse(entry.score(&words)), entry.name.len()));
    let matches = entries
        .iter()
        .take(MAX_FULL_RESULTS)
        .filter(|entry| entries.len() <= MAX_FULL_RESULTS || entry.score(&words) > 0);
    let mut parts: Vec<_> = matches.map(|it| format!("{}: {}\n{}", it.name, it.description, it.parameters)).collect();
    let rest = &entries[parts.len()..];
    if !rest.is_empty() {
        let names = Vec::from_iter(rest.iter().take(MAX_NAMED_RESULTS).map(|entry| entry.name.as_str())).join(", ");
        let more = if rest.len() > MAX_NAMED_RESULTS { ", …" } else { "" };
        parts.push(format!("{} other tools (search for a name to see its schema): {names}{more}", rest.len()));
    }
    if parts.is_empty() { "[No tools.]".into() } else { parts.join("\n\n") }
}

#[test]
fn fuzz_any_tool_is_cached_whole_and_found_by_its_name() {
    use serde_json::json;
    let schema = json!({"$schema": "x", "type": "object", "properties": {"a": {"type": "array", "items": {}}}});
    let tool = json!({"name": "refund", "description": "Pays\n İt back.", "inputSchema": schema, "annotations": {"readOnlyHint": true}});
    fuzzer::json(&[tool], |tool| {
        let entry = CatalogEntry::new("mcp__a__", tool.clone(), "readOnlyHint");
        assert!(entry.description.len() <= MAX_DESCRIPTION_BYTES + '…'.len_utf8() && !entry.description.contains('\n'));
        assert!(!entry.is_portable() || entry.name.is_ascii());
        assert_eq!(serde_json::from_value::<CatalogEntry>(json!(entry)).unwrap(), entry);
        assert!(search(vec![&entry], &entry.name).starts_with(&entry.name));
    });
}
