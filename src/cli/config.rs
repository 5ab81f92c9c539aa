//! `config check|get|set`

use anyhow::Result;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::json;
use toml_edit::{DocumentMut, Item, Value};

use super::output::{Output, note};
use crate::config::{Config, Draft};
use crate::home::Home;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether the config is valid, without calling any service
    Check,
    /// Print a key, a table or the whole file, with secrets hidden
    Get {
        /// Such as agent.model
        key: Option<String>,
    },
    /// Change one key, keeping the rest of the file as it is
    Set {
        /// Such as agent.model
        key: String,
        /// Text, a number, yes or no, a list with commas, or any TOML value
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
}

pub fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let file = home.config_file();
    match command {
        Command::Check => {
            Config::load(home)?;
            out.result(&json!({ "file": file, "valid": true }), format_args!("{} is valid.", file.display()))
        }
        Command::Get { key } => {
            let (value, text) = show(Draft::open(home)?.get(&key.unwrap_or_default())?)?;
            out.result(&value, text)
        }
        Command::Set { key, value } => {
            let (draft, remaining) = Draft::change(home, |draft| draft.set(&key, &value))?;
            if let Some(fault) = remaining {
                note(format_args!("warning: {fault}"));
            }
            let (value, text) = show(draft.get(&key)?)?;
            let when = if key.starts_with("store") { "at its next start" } else { "at once" };
            let text = format!("{key} = {}\nA running daemon takes it up {when}.", text.trim_end());
            out.result(&json!({ "key": key, "value": value }), text)
        }
    }
}

/// As JSON, and as text. A string is bare, for the sake of `$(steadyclaw config get ...)`.
fn show(item: Item) -> Result<(serde_json::Value, String)> {
    let text = match &item {
        Item::Value(Value::String(text)) => text.value().clone(),
        Item::Table(table) => DocumentMut::from(table.clone()).to_string(),
        other => other.to_string(),
    };
    let value = item.into_value().ok().map(|value| Deserialize::deserialize(value.into_deserializer())).transpose()?;
    Ok((value.unwrap_or_default(), text.trim().to_owned()))
}
