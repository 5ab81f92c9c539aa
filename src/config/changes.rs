//! What differs between two readings of the file. Secrets cannot be compared, so the texts are.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::Config;
use super::source::Source;
use crate::home::Home;

/// The text that a config was read from.
#[derive(Clone, Default)]
pub(super) struct Written(pub Arc<str>);

impl fmt::Debug for Written {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(super::secrets::HIDDEN)
    }
}

pub struct Changes([Value; 2]);

impl Changes {
    /// Whether the table or key is as it was, comments and layout aside. A process's variables never change.
    pub fn spare(&self, path: &[&str]) -> bool {
        let [before, after] = self.0.each_ref().map(|root| path.iter().try_fold(root, |table, name| table.get(name)));
        before == after
    }
}

impl Config {
    pub fn changes_since(&self, former: &Self) -> Changes {
        Changes([former, self].map(|config| toml_edit::de::from_str(&config.written.0).unwrap_or_default()))
    }

    /// Whether the file still reads as it did.
    pub fn is_as_saved(&self, home: &Home) -> bool {
        matches!(Source::read(&home.config_file()), Ok(Some(source)) if *source.text == *self.written.0)
    }
}
