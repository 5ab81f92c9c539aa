//! Reads and changes single keys, leaving the rest of the file as its owner wrote it.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, anyhow, bail};
use channels::ChannelConfig;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml_edit::{DocumentMut, Item, Key, Table, TableLike, Value};

use super::diff::{ChangedKey, diff};
use super::error::{ConfigError, Problem, nearest};
use super::merge::merge;
use super::source::{Source, process_environment};
use super::{Config, Limits, SavedSecrets, secrets, source};
use crate::home::Home;

/// A config file on its way to being changed.
#[derive(Clone)]
pub struct Draft {
    pub(super) home: Home,
    pub(super) document: DocumentMut,
    pub(super) secrets: SavedSecrets,
    /// As it was read or last saved, which tells this draft's changes from anyone else's.
    opened: DocumentMut,
    crlf: bool,
}

impl Draft {
    pub fn empty(home: &Home) -> Self {
        let (document, secrets) = (DocumentMut::new(), SavedSecrets::default());
        Self { home: home.clone(), opened: document.clone(), document, secrets, crlf: false }
    }

    pub fn open(home: &Home) -> Result<Self> {
        let secrets = SavedSecrets::read(home)?;
        let Some(source) = Source::read(&home.config_file())? else { return Ok(Self { secrets, ..Self::empty(home) }) };
        let document: DocumentMut =
            source.text.parse().map_err(|error| source.explain(Problem::syntax(&error, &source.text)))?;
        Ok(Self { home: home.clone(), opened: document.clone(), document, secrets, crlf: source.text.contains("\r\n") })
    }

    /// What stands at a dotted key, with secrets hidden. An empty key is the whole file.
    pub fn get(&self, key: &str) -> Result<Item> {
        let mut shown = self.clone();
        if key.starts_with("limits") {
            for (name, default) in toml_edit::ser::to_document(&Limits::default())?.iter() {
                shown.table(&[Key::new("limits")])?.entry(name).or_insert(default.clone());
            }
        }
        let mut item = secrets::hide(shown.document.into_table()).into_item();
        for part in if key.is_empty() { Vec::new() } else { parse_key(key)? } {
            item = item.get(part.get()).cloned().ok_or_else(|| {
                let names: Vec<_> =
                    item.as_table_like().iter().flat_map(|table| table.iter()).map(|(name, _)| name).collect();
                let meant = nearest(part.get(), &names).map(|meant| format!("; did you mean `{meant}`?"));
                anyhow!("`{key}` is not in the config{}", meant.unwrap_or_default())
            })?;
        }
        Ok(item)
    }

    /// The same as JSON, and as text. A string is bare, for the sake of `$(steadyclaw config get ...)`.
    pub fn show(&self, key: &str) -> Result<(serde_json::Value, String)> {
        let item = self.get(key)?;
        let text = match &item {
            Item::Value(Value::String(text)) => text.value().clone(),
            Item::Table(table) => DocumentMut::from(table.clone()).to_string(),
            other => other.to_string(),
        };
        let value = item.into_value().ok().map(|it| Deserialize::deserialize(it.into_deserializer())).transpose()?;
        Ok((value.unwrap_or_default(), text.trim().to_owned()))
    }

    /// The dotted keys whose values name this variable.
    pub fn keys_naming(&self, variable: &str) -> Result<Vec<String>> {
        let keys = diff(&DocumentMut::new(), &self.document)?;
        Ok(keys.iter().filter(|key| key.names(variable)).map(ChangedKey::key).collect())
    }

    pub fn has(&self, key: &str) -> bool {
        self.item(key).is_some()
    }

    /// As written: secrets are not hidden, and variables not filled in.
    pub fn text(&self, key: &str) -> Option<String> {
        self.item(key)?.as_str().map(str::to_owned)
    }

    /// The texts and numbers of a list, with the variables that are set filled in.
    pub fn list(&self, key: &str) -> Vec<String> {
        let text = |value: &Value| match value {
            Value::String(text) => source::substitute(text.value().trim(), &|name| self.secrets.variable(name)).ok(),
            other => other.as_integer().map(|number| number.to_string()),
        };
        self.item(key).and_then(Item::as_array).into_iter().flatten().filter_map(text).collect()
    }

    /// An account's lists of people, which can be read though its credentials or the rest of the file cannot.
    pub fn access(&self, account: &str) -> Result<ChannelConfig> {
        let table = format!("channels.{}", Key::new(account));
        let lists = ["owners", "same_person", "allow_from"].map(|key| (key, self.list(&format!("{table}.{key}"))));
        serde_json::from_value(serde_json::Value::from_iter(lists)).with_context(|| format!("cannot read [{table}]"))
    }

    pub(super) fn item(&self, key: &str) -> Option<&Item> {
        Key::parse(key).ok()?.iter().try_fold(self.document.as_item(), |item, part| item.get(part.get()))
    }

    pub fn remove(&mut self, table: &str, name: &str) -> Result<()> {
        self.table(&parse_key(table)?)?.remove(name);
        Ok(())
    }

    /// Puts a value at a dotted key. A comment on its line stays.
    pub fn put(&mut self, key: &str, value: impl Into<Value>) -> Result<()> {
        let mut value = value.into();
        let mut path = parse_key(key)?;
        let name = path.pop().context("the key is empty")?;
        let parent = self.table(&path)?;
        match (parent.get_mut(name.get()), &value) {
            (Some(Item::Value(old)), _) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            (_, Value::InlineTable(table)) => drop(parent.insert(name.get(), table.clone().into_table().into())),
            _ => drop(parent.insert(name.get(), value.into())),
        }
        Ok(())
    }

    /// Like [`Draft::put`], unless that adds a fault which no variable would mend.
    pub fn put_checked(&mut self, key: &str, value: impl Into<Value>) -> Result<()> {
        let mut changed = self.clone();
        changed.put(key, value)?;
        let fault = changed.fault().filter(|fault| fault.stage != Stage::Variables).map(|fault| fault.problem.message);
        if let Some(why) = fault.filter(|why| self.trouble().as_ref() != Some(why)) {
            bail!(why);
        }
        *self = changed;
        Ok(())
    }

    /// Adds to the list at a dotted key, and begins it if there is none.
    pub fn push(&mut self, key: &str, value: impl Into<Value>) -> Result<()> {
        let mut list = self.item(key).and_then(Item::as_array).cloned().unwrap_or_default();
        list.push(value);
        self.put(key, list)
    }

    /// The keys of the table at a dotted key.
    pub fn names(&self, key: &str) -> Vec<String> {
        let table = self.item(key).and_then(Item::as_table_like);
        table.iter().flat_map(|table| table.iter()).map(|(name, _)| name.to_owned()).collect()
    }

    /// Why it would not load.
    pub fn trouble(&self) -> Option<String> {
        self.fault().map(|fault| fault.problem.message)
    }

    /// The keys that differ from the file as it was opened.
    pub fn changed_keys(&self) -> Result<Vec<ChangedKey>> {
        diff(&self.opened, &self.document)
    }

    /// The config that a daemon would run on, if this were saved.
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::from_source(&self.source(), &self.secrets, &process_environment)
    }

    /// A config that holds only `[group.name]`, so that nothing else in the file need work yet.
    pub fn load_table(&self, group: &str, name: &str) -> Result<Config> {
        let mut table = Table::new();
        table.extend(self.document.get(group).and_then(|group| group.get(name)).map(|item| (name, item.clone())));
        let config = Config::read(&mut Table::from_iter([(group, table)]), &self.secrets, &process_environment);
        config.map_err(|problem| anyhow!("[{group}.{name}]: {}", problem.message))
    }

    /// Keeps every other steadyclaw from writing the config, for as long as the result is held.
    pub fn lock(home: &Home) -> Result<File> {
        home.lock("config")
    }

    /// Reads, changes and writes the file, with no other writer in between.
    pub fn change<T>(home: &Home, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Self, T)> {
        let _lock = Self::lock(home)?;
        let mut draft = Self::open(home)?;
        let result = change(&mut draft)?;
        draft.write()?;
        draft.opened = draft.document.clone();
        Ok((draft, result))
    }

    /// Writes this draft's changes, and keeps what others have saved since it was opened, however long ago that was.
    pub fn save(&mut self) -> Result<()> {
        let carry_over = |saved: &mut Self| {
            merge(self.opened.as_table(), self.document.as_table(), saved.document.as_table_mut(), "")
        };
        *self = Self::change(&self.home, carry_over).context("the config was not saved")?.0;
        Ok(())
    }

    /// Replaces the file in one step, readable by its user only.
    fn write(&self) -> Result<()> {
        let Source { file, text } = self.source();
        // A config that is a link into someone's dotfiles stays one.
        let file = file.canonicalize().unwrap_or(file);
        tools::write_atomically(&file, |new| new.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub(super) fn source(&self) -> Source {
        let text = self.document.to_string();
        let text = if self.crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text };
        Source { file: self.home.config_file(), text }
    }

    pub(super) fn table(&mut self, path: &[Key]) -> Result<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for key in path {
            let mut new = Table::new();
            new.set_implicit(true);
            let item = table.entry(key.get()).or_insert(new.into());
            table = item.as_table_like_mut().with_context(|| format!("`{}` has no keys under it", key.get()))?;
        }
        Ok(table)
    }

    /// Unlike loading, this goes on past variables that are not set.
    pub(super) fn fault(&self) -> Option<Fault> {
        let source = self.source();
        let at = |stage| move |problem| Fault { stage, problem };
        let check = || {
            let mut root = source.parse().map_err(at(Stage::Shape))?;
            let unset = source::expand(&mut root, &|name| self.secrets.variable(name));
            let misshapen =
                |problem: Problem| at(if problem.is_missing_key() { Stage::MissingKey } else { Stage::Shape })(problem);
            let config = Config::shaped(&root).map_err(misshapen)?.with_secrets(&self.secrets);
            // A table cannot be judged without its variables.
            let can_judge = |problem: &Problem| {
                !unset.iter().any(|variable| table_of(&source, variable) == table_of(&source, problem))
            };
            let meaning = config.problems(&root).into_iter().find(can_judge).map(at(Stage::Meaning));
            let variable = unset.into_iter().next().or_else(|| config.missing_key(&root));
            meaning.or(variable.map(at(Stage::Variables))).map_or(Ok(()), Err)
        };
        check().err()
    }
}

pub(super) struct Fault {
    pub stage: Stage,
    pub problem: Problem,
}

/// How far a config got before it failed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Shape,
    MissingKey,
    Meaning,
    Variables,
}

/// The text up to the end of the line that holds `offset`.
pub(super) fn through_line(source: &Source, offset: usize) -> std::str::Lines<'_> {
    let end = source.text.match_indices('\n').map(|(at, _)| at).find(|at| *at >= offset);
    source.text[..end.unwrap_or(source.text.len())].lines()
}

fn table_of<'a>(source: &'a Source, problem: &Problem) -> Option<&'a str> {
    through_line(source, problem.span.as_ref()?.start).rfind(|line| line.trim_start().starts_with('['))
}

pub(super) fn parse_key(key: &str) -> Result<Vec<Key>> {
    match Key::parse(key.trim()) {
        Ok(path) => Ok(path),
        Err(_) => bail!("a key looks like agent.model or channels.telegram.owners"),
    }
}
