//! What an import tells the person. It holds no secret.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub source: String,
    pub dry_run: bool,
    /// The id of OpenClaw's process.
    pub running: Option<i32>,
    pub carried: Vec<Entry>,
    /// What the person has here already, and OpenClaw has too.
    pub kept: Vec<Entry>,
    pub left: Vec<Entry>,
    pub next: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct Entry {
    pub what: String,
    pub detail: String,
}

impl Entry {
    fn new(what: impl Display, detail: impl Display) -> Self {
        Self { what: what.to_string(), detail: format!("{detail:#}") }
    }

    fn add_to(self, list: &mut Vec<Self>) {
        if !list.contains(&self) {
            list.push(self);
        }
    }
}

impl Report {
    pub(super) fn carry(&mut self, what: impl Display, detail: impl Display) {
        self.carried.push(Entry::new(what, detail));
    }

    pub(super) fn keep(&mut self, what: impl Display, detail: impl Display) {
        Entry::new(what, detail).add_to(&mut self.kept);
    }

    pub(super) fn leave(&mut self, what: impl Display, why: impl Display) {
        Entry::new(what, why).add_to(&mut self.left);
    }

    /// A failure is listed, and the import goes on.
    pub(super) fn attempt<T>(&mut self, what: impl Display, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.leave(what, error)).ok()
    }
}

/// Such as "1 file" and "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
