//! Stored JSON that work can do without.

use std::fmt;

use serde::de::DeserializeOwned;

/// Reads the JSON of a row that work can do without. A damaged one is logged, and counts as missing.
pub fn unless_damaged<T: DeserializeOwned>(row: impl fmt::Display, json: &str) -> Option<T> {
    serde_json::from_str(json).inspect_err(|error| tracing::error!("{row} is damaged, and is ignored: {error}")).ok()
}
