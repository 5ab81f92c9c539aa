//! Reads and changes single keys, leaving the rest of the file as its owner wrote it.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, anyhow, bail};
use channels::ChannelConfig;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Key, Table, TableLike, Value};

use super::error::{ConfigError, Problem, nearest};
use super::merge::merge;
use super::source::{Source, process_environment};
use super::{Config, Limits, secrets, source};
use crate::home::Home;

/// A config file on its way to being changed.
#[derive(Clone)]
pub struct Draft {
    home: Home,
    document: DocumentMut,
    /// As it was read or last saved, which tells this draft's changes from anyone else's.
    opened: DocumentMut,
    crlf: bool,
}

impl Draft {
    pub fn empty(home: &Home) -> Self {
        Self { home: home.clone(), document: DocumentMut::new(), opened: DocumentMut::new(), crlf: false }
    }

    pub fn open(home: &Home) -> Result<Self> {
        let Some(source) = Source::read(&home.config_file())? else { return Ok(Self::empty(home)) };
        let document: DocumentMut =
            source.text.parse().map_err(|error| source.explain(Problem::syntax(&error, &source.text)))?;
        Ok(Self { home: home.clone(), opened: document.clone(), document, crlf: source.text.contains("\r\n") })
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
            Value::String(text) => source::substitute(text.value().trim(), &process_environment).ok(),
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

    fn item(&self, key: &str) -> Option<&Item> {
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

    /// Puts the first reading of `typed` that makes a valid config. What is returned is wrong, but no reason to refuse:
    /// a variable that this shell lacks, or a fault in a file that is still being put together.
    pub fn set(&mut self, key: &str, typed: &str) -> Result<Option<ConfigError>> {
        let before = self.trouble();
        let mut closest: Option<(Self, Fault)> = None;
        // A table would take a list too, as the values of its keys in their order.
        let is_table = self.takes_a_table(key)?;
        for value in readings(typed.trim()).into_iter().filter(|value| !(is_table && value.is_array())) {
            let mut changed = self.clone();
            changed.put(key, value)?;
            let Some(fault) = changed.fault() else {
                *self = changed;
                return Ok(None);
            };
            let rank = |fault: &Fault| (fault.stage, before.as_ref() == Some(&fault.problem.message));
            if closest.as_ref().is_none_or(|(_, closest)| rank(&fault) > rank(closest)) {
                closest = Some((changed, fault));
            }
        }
        let (changed, fault) = closest.context("the value is empty")?;
        let source = changed.source();
        let is_elsewhere = before.is_some() && !stands_at(&source, &fault.problem, key)?;
        // A provider's or a channel's table is begun with one key, and may need others.
        let is_begun = key.rsplit_once('.').is_some_and(|(table, _)| table.contains('.') && !self.has(table));
        let error = source.explain(fault.problem);
        if fault.stage != Stage::Variables && !is_elsewhere && !(is_begun && fault.stage == Stage::Meaning) {
            return Err(anyhow!(error).context("nothing was changed"));
        }
        *self = changed;
        Ok(Some(error))
    }

    fn takes_a_table(&self, key: &str) -> Result<bool> {
        let mut alone = Self::empty(&self.home);
        alone.put(key, InlineTable::new())?;
        Ok(Config::shaped(alone.document.as_table()).is_ok())
    }

    /// A config that holds only `[group.name]`, so that nothing else in the file need work yet.
    pub fn load_table(&self, group: &str, name: &str) -> Result<Config> {
        let mut table = Table::new();
        table.extend(self.document.get(group).and_then(|group| group.get(name)).map(|item| (name, item.clone())));
        let config = Config::read(&mut Table::from_iter([(group, table)]), &process_environment);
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

    fn source(&self) -> Source {
        let text = self.document.to_string();
        let text = if self.crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text };
        Source { file: self.home.config_file(), text }
    }

    fn table(&mut self, path: &[Key]) -> Result<&mut dyn TableLike> {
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
    fn fault(&self) -> Option<Fault> {
        let source = self.source();
        let at = |stage| move |problem| Fault { stage, problem };
        let check = || {
            let mut root = source.parse().map_err(at(Stage::Shape))?;
            let unset = source::expand(&mut root, &process_environment);
            let config = Config::shaped(&root).map_err(at(Stage::Shape))?;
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

struct Fault {
    stage: Stage,
    problem: Problem,
}

/// How far a config got before it failed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Shape,
    Meaning,
    Variables,
}

/// The text up to the end of the line that holds `offset`.
fn through_line(source: &Source, offset: usize) -> std::str::Lines<'_> {
    let end = source.text.match_indices('\n').map(|(at, _)| at).find(|at| *at >= offset);
    source.text[..end.unwrap_or(source.text.len())].lines()
}

fn table_of<'a>(source: &'a Source, problem: &Problem) -> Option<&'a str> {
    through_line(source, problem.span.as_ref()?.start).rfind(|line| line.trim_start().starts_with('['))
}

/// Whether the problem is on the line of `key`, or is that a table on the way to it should not exist.
fn stands_at(source: &Source, problem: &Problem, key: &str) -> Result<bool> {
    let root = source.parse().map_err(|problem| source.explain(problem))?;
    let path = parse_key(key)?;
    let path: Vec<&str> = path.iter().map(Key::get).collect();
    let line = |span: Option<std::ops::Range<usize>>| span.map(|span| through_line(source, span.start).count());
    let is_at = |depth: usize| line(source::locate(&root, &path[..depth])) == line(problem.span.clone());
    Ok(is_at(path.len()) || (problem.message.starts_with("unknown key") && (1..path.len()).any(is_at)))
}

fn parse_key(key: &str) -> Result<Vec<Key>> {
    match Key::parse(key.trim()) {
        Ok(path) => Ok(path),
        Err(_) => bail!("a key looks like agent.model or channels.telegram.owners"),
    }
}

/// What someone may mean by a value, the most literal reading first.
fn readings(typed: &str) -> Vec<Value> {
    let literal = |text: &str| text.parse::<Value>().ok();
    let switch = match typed.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true.into()),
        "false" | "no" | "off" => Some(false.into()),
        _ => None,
    };
    let grouped_in_threes = typed.split([',', ' ']).skip(1).all(|group| group.len() == 3);
    let number = typed.replace([',', ' '], "").parse::<i64>().ok().filter(|_| grouped_in_threes).map(Value::from);
    let items = typed.trim_start_matches('[').trim_end_matches(']').split([',', ' ']).filter(|item| !item.is_empty());
    let list: Array = items.map(|item| literal(item).unwrap_or_else(|| item.into())).collect();
    [literal(typed), switch, number, Some(typed.into()), Some(list.into())].into_iter().flatten().collect()
}
