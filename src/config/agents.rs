//! `[agents.NAME]`: further assistants, each for some accounts or chats.

use std::path::{Component, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Config;
use super::error::advice;
use crate::chat_name::{BROWSER, TERMINAL};
use crate::home::Home;

/// The agent of `[agent]`, which serves whatever no other does.
pub const MAIN_AGENT: &str = "main";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NamedAgent {
    /// Each is `ACCOUNT` or `ACCOUNT:CHAT`.
    pub serves: Vec<String>,
    /// Default: the main agent's, with its fallbacks and its cheap model.
    pub model: Option<String>,
    pub fallbacks: Vec<String>,
    pub cheap_model: Option<String>,
    /// From the home folder. Default: the main agent's.
    pub workspace: Option<PathBuf>,
    /// Names, which may end in `*`. Default: all.
    pub tools: Option<Vec<String>>,
}

impl NamedAgent {
    /// As (account, chat). An empty chat stands for all of them.
    pub fn places(&self) -> impl Iterator<Item = (&str, &str)> {
        let places = self.serves.iter().map(|place| place.split_once(':').unwrap_or((place, "")));
        places.map(|(account, chat)| (account.trim(), chat.trim()))
    }

    /// The file tools reach all of a workspace, so it must hold neither the config nor other people's folders.
    pub fn workspace(&self, home: &Home) -> Result<PathBuf> {
        let Some(path) = &self.workspace else { return Ok(home.workspace()) };
        ensure!(!path.starts_with("~"), "write the whole path in place of ~, or ${{HOME}}");
        ensure!(path.components().all(|part| part != Component::ParentDir), "write its path without ..");
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let root = real(home.root().to_owned());
        let folder = real(root.join(path));
        let is_apart = !root.starts_with(&folder) && !folder.starts_with(root.join("scopes"));
        ensure!(is_apart, "it needs a folder of its own, such as \"workspaces/NAME\"");
        Ok(folder)
    }
}

impl Config {
    /// A mistake here would hand a chat to an agent with more tools than was meant.
    pub(super) fn wrong_place(&self, name: &str, agent: &NamedAgent) -> Option<String> {
        if name == MAIN_AGENT {
            return Some(format!("\"{MAIN_AGENT}\" is the agent of [agent]; choose another name"));
        }
        let accounts = Vec::from_iter(self.channels.keys().map(String::as_str).chain([TERMINAL, BROWSER]));
        agent.places().find_map(|place @ (account, chat)| {
            if !accounts.contains(&account) {
                return Some(format!("there is no [channels.{account}]; {}", advice(account, &accounts)));
            }
            if chat.contains(['/', '@']) {
                return Some("name a whole chat by the id that /whoami shows there".into());
            }
            let mut others = self.agents.iter().filter(|(other, _)| *other != name);
            let (rival, _) = others.find(|(_, other)| other.places().any(|taken| taken == place))?;
            Some(format!("[agents.{rival}] serves that too"))
        })
    }
}
