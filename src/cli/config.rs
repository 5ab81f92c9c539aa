//! `config check|get|set|unset`

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{Output, note};
use crate::config::{Config, Draft, Edit};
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
    /// Change keys, keeping the rest of the file as it is
    Set {
        /// Such as agent.model
        key: String,
        /// Text, a number, yes or no, a list with commas, or any TOML value
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// Further keys, each with its value, which are checked together with the first
        #[arg(value_name = "KEY VALUE")]
        more: Vec<String>,
    },
    /// Remove keys or tables, so that their defaults apply
    Unset {
        /// Such as agent.quiet_hours
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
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
            let (value, text) = Draft::open(home)?.show(&key.unwrap_or_default())?;
            out.result(&value, text)
        }
        Command::Set { key, value, more } => {
            let (pairs, odd) = more.as_chunks::<2>();
            ensure!(odd.is_empty(), "each key needs one value; put a value that has spaces in quotes");
            let pairs = [[key.clone(), value]].into_iter().chain(pairs.iter().cloned());
            let edits = Vec::from_iter(pairs.map(|[key, value]| (key, Some(value))));
            let (draft, when) = save(home, &edits)?;
            let line = |(key, _): &Edit| Ok(format!("{key} = {}\n", draft.show(key)?.1));
            let lines = edits.iter().map(line).collect::<Result<String>>()?;
            out.result(&json!({ "key": key, "value": draft.show(&key)?.0 }), lines + &when)
        }
        Command::Unset { keys } => {
            let (_, when) = save(home, &Vec::from_iter(keys.iter().map(|key| (key.clone(), None))))?;
            out.result(&json!({ "removed": keys }), format_args!("Removed {}.\n{when}", keys.join(", ")))
        }
    }
}

/// Also returns a sentence on when the change counts.
fn save(home: &Home, edits: &[Edit]) -> Result<(Draft, String)> {
    let (draft, remaining) = Draft::change(home, |draft| draft.apply(edits))?;
    let when = match &remaining {
        Some(_) => "if it loads there",
        None if edits.iter().any(|(key, _)| key.starts_with("store")) => "at its next start",
        None => "at once",
    };
    remaining.into_iter().for_each(|fault| note(format_args!("warning: {fault}")));
    Ok((draft, format!("A running daemon takes it up {when}.")))
}
