//! Changes keys to values as people type them, and decides which faults are a reason to refuse.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow, ensure};
use toml_edit::{Array, InlineTable, Key, Table, Value};

use super::edit::{Draft, Fault, Stage, parse_key, through_line};
use super::error::{ConfigError, Problem};
use super::source::Source;
use super::{Config, secrets, source};

/// A dotted key and its new value as it was typed. `None` removes the key.
pub type Edit = (String, Option<String>);

impl Draft {
    /// Makes all of the edits or none, and checks them together. What is returned is wrong, but no reason to refuse:
    /// a variable that this shell lacks, a fault elsewhere, or a table that needs further keys.
    pub fn apply(&mut self, edits: &[Edit]) -> Result<Option<ConfigError>> {
        let (was_faulty, mut changed) = (self.trouble().is_some(), self.clone());
        for (key, typed) in edits {
            // Whoever writes back what they were shown would lose the secret, and a diff would look unchanged.
            ensure!(
                !typed.as_ref().is_some_and(|typed| typed.contains(secrets::HIDDEN)),
                "nothing was changed: in the value for {key}, {} only stands for a secret; leave that key out to keep \
                 it, or write ${{NAME}} for a saved secret",
                secrets::HIDDEN
            );
            changed = match typed {
                Some(typed) => changed.with_best_reading(key, typed)?,
                None => changed.without(key)?,
            };
        }
        let Some(Fault { stage, problem }) = changed.fault() else {
            *self = changed;
            return Ok(None);
        };
        let source = changed.source();
        let set_keys = Vec::from_iter(edits.iter().filter(|(_, typed)| typed.is_some()).map(|(key, _)| key.as_str()));
        let places = set_keys.iter().map(|key| stands_at(&source, &problem, key)).collect::<Result<Vec<_>>>()?;
        let is_elsewhere = was_faulty && !places.contains(&true);
        // A provider's or a channel's table is begun with one key, and may need others.
        let begins_table = |key: &&str| key.rsplit_once('.').is_some_and(|(it, _)| it.contains('.') && !self.has(it));
        let is_half_done = match stage {
            Stage::Shape => false,
            Stage::Meaning => set_keys.is_empty() || set_keys.iter().any(begins_table),
            Stage::MissingKey | Stage::Variables => true,
        };
        let error = source.explain(changed.without_variables(problem, &set_keys));
        if !is_half_done && !is_elsewhere {
            return Err(refusal(error));
        }
        *self = changed;
        Ok(Some(error))
    }

    /// Puts the reading of `typed` with which the config gets furthest.
    fn with_best_reading(&self, key: &str, typed: &str) -> Result<Self> {
        // A table would take a list too, as the values of its keys in their order.
        let is_table = self.misfit(key, InlineTable::new().into())?.is_none();
        let readings = readings(typed.trim()).into_iter().filter(|value| !(is_table && value.is_array()));
        let (before, mut best, mut first_misfit) = (self.trouble(), None, None);
        for value in readings {
            let mut changed = self.clone();
            changed.put(key, value.clone())?;
            let Some(fault) = changed.fault() else { return Ok(changed) };
            if let Some(misfit) = self.misfit(key, value)? {
                // The place is known only if the file's first fault is this one.
                let is_first = misfit.message == fault.problem.message;
                let problem = if is_first { fault.problem } else { Problem::new(None, misfit.message) };
                first_misfit.get_or_insert(changed.source().explain(changed.without_variables(problem, &[key])));
                continue;
            }
            let rank = (fault.stage, before.as_ref() == Some(&fault.problem.message));
            if best.as_ref().is_none_or(|(_, best)| rank > *best) {
                best = Some((changed, rank));
            }
        }
        best.map(|(changed, _)| changed).ok_or_else(|| first_misfit.map_or(anyhow!("the value is empty"), refusal))
    }

    /// Why the key can never have this value. It is tried alone, where no other key's fault hides its own.
    fn misfit(&self, key: &str, value: Value) -> Result<Option<Problem>> {
        let mut alone = Self::empty(&self.home);
        alone.put(key, value)?;
        let mut root = alone.document.into_table();
        source::expand(&mut root, &|name| self.secrets.variable(name));
        Ok(Config::shaped(&root).err().filter(|problem| !problem.is_missing_key()))
    }

    fn without(&self, key: &str) -> Result<Self> {
        ensure!(!key.trim().is_empty(), "the key is empty");
        // This fails with a suggestion if there is no such key.
        self.get(key)?;
        let (mut changed, mut path) = (self.clone(), parse_key(key)?);
        let name = path.pop().context("the key is empty")?;
        changed.table(&path)?.remove(name.get());
        Ok(changed)
    }

    /// A message may quote a wrong value, and so would tell whoever set it to `${NAME}` what that variable holds.
    fn without_variables(&self, mut problem: Problem, keys: &[&str]) -> Problem {
        let values = RefCell::new(Vec::new());
        let record = |name: &str| self.secrets.variable(name).inspect(|value| values.borrow_mut().push(value.clone()));
        source::expand(
            &mut Table::from_iter(keys.iter().filter_map(|key| Some((*key, self.item(key)?.clone())))),
            &record,
        );
        problem.message = secrets::without_traces(problem.message, values.borrow().iter().map(String::as_str));
        problem
    }
}

fn refusal(error: ConfigError) -> anyhow::Error {
    anyhow!(error).context("nothing was changed")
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
