//! What a draft would change, key by key, in a form that may be shown.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use serde_json::Value;
use toml_edit::{DocumentMut, Key};

use super::secrets::{HIDDEN, hide, names_secret};

#[derive(Debug, PartialEq)]
pub struct ChangedKey {
    pub path: Vec<String>,
    /// Its secrets are hidden.
    old: Option<Value>,
    new: Option<Value>,
}

pub(super) fn diff(before: &DocumentMut, after: &DocumentMut) -> Result<Vec<ChangedKey>> {
    let read = |document: &DocumentMut| toml_edit::de::from_str::<Value>(&document.to_string());
    let (old, shown, new) = (read(before)?, read(&hide(before.as_table().clone()))?, read(after)?);
    let mut changed = Vec::new();
    compare(&[], [Some(&old), Some(&shown), Some(&new)], &mut changed);
    Ok(changed)
}

/// `values` are the old one, the old one without its secrets, and the new one.
fn compare(path: &[String], values: [Option<&Value>; 3], changed: &mut Vec<ChangedKey>) {
    let [old, shown, new] = values;
    let sides = [old, new].into_iter().flatten();
    let names = BTreeSet::from_iter(sides.clone().filter_map(Value::as_object).flat_map(|table| table.keys()));
    if !names.is_empty() && sides.clone().all(Value::is_object) {
        for name in names {
            compare(&[path, std::slice::from_ref(name)].concat(), values.map(|table| table?.get(name)), changed);
        }
    } else if old != new {
        changed.push(ChangedKey { path: path.to_vec(), old: shown.cloned(), new: new.cloned() });
    }
}

impl ChangedKey {
    pub fn key(&self) -> String {
        Vec::from_iter(self.path.iter().map(|name| Key::new(name).to_string())).join(".")
    }

    /// Whether the new value may bring in a variable or a secret.
    pub fn names_a_variable(&self) -> bool {
        self.new.as_ref().is_some_and(|value| value.to_string().contains('$'))
    }

    pub(super) fn names(&self, variable: &str) -> bool {
        let text = self.new.as_ref().map(Value::to_string).unwrap_or_default();
        text.contains(&format!("${{{variable}}}")) || text.contains(&format!("\"${variable}\""))
    }

    /// A program's variables and a request's headers are not credentials alone: they can change what happens.
    fn is_plain_credential(&self) -> bool {
        let is_below = |table: &str| self.path.iter().any(|name| name == table);
        let is_credential = self.path.last().is_some_and(|name| names_secret(name));
        is_credential
            && self.new.as_ref().is_some_and(Value::is_string)
            && !self.names_a_variable()
            && !["env", "headers", "body", "policy"].into_iter().any(is_below)
    }
}

/// The new value is shown whole, since nobody can approve what they cannot read. Only a credential is not.
impl fmt::Display for ChangedKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let new = self.new.as_ref().map(|it| if self.is_plain_credential() { HIDDEN.into() } else { it.clone() });
        let lines = [('-', &self.old), ('+', &new)];
        let lines =
            lines.iter().filter_map(|(sign, value)| Some(format!("{sign} {} = {}", self.key(), value.as_ref()?)));
        out.write_str(&Vec::from_iter(lines).join("\n"))
    }
}
