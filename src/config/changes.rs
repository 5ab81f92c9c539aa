//! What differs between two readings of the file. Secrets cannot be compared, so the texts are.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::source::Source;
use super::{Config, SavedSecrets};
use crate::home::Home;

/// The text that a config was read from.
#[derive(Clone, Default)]
pub(super) struct Written(pub Arc<str>);

impl fmt::Debug for Written {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(super::secrets::HIDDEN)
    }
}

pub struct Changes {
    files: [Value; 2],
    /// The names of the saved secrets that differ.
    secrets: Vec<String>,
}

impl Changes {
    /// Whether the table or key is as it was, comments and layout aside. A process's variables never change.
    pub fn spare(&self, path: &[&str]) -> bool {
        let [before, after] =
            self.files.each_ref().map(|root| path.iter().try_fold(root, |table, name| table.get(name)));
        // A provider may look for its key under a name that its table does not give.
        let may_use =
            |name: &String| path.starts_with(&["providers"]) || after.is_some_and(|it| it.to_string().contains(name));
        before == after && !self.secrets.iter().any(may_use)
    }
}

impl Config {
    pub fn changes_since(&self, former: &Self) -> Changes {
        let files = [former, self].map(|config| toml_edit::de::from_str(&config.written.0).unwrap_or_default());
        Changes { files, secrets: self.saved_secrets.differences(&former.saved_secrets) }
    }

    /// Whether the file and the saved secrets still read as they did.
    pub fn is_as_saved(&self, home: &Home) -> bool {
        matches!(Source::read(&home.config_file()), Ok(Some(source)) if *source.text == *self.written.0)
            && SavedSecrets::read(home).is_ok_and(|saved| saved.differences(&self.saved_secrets).is_empty())
    }
}
