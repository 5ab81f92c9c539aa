//! OpenClaw's agents, and the chats that each serves.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use toml_edit::Array;

use super::access::EVERYONE;
use super::accounts::Directory;
use super::files::{fields, items, word};
use super::install::Install;
use super::models::Models;
use super::route::Route;
use super::{Import, dotted, plain_name, table};
use crate::config::MAIN_AGENT;

pub struct Agent {
    /// In OpenClaw.
    pub id: String,
    /// Here.
    pub name: String,
    pub table: Value,
    pub workspace: PathBuf,
    /// Its conversations and keys.
    pub folder: PathBuf,
}

impl Agent {
    pub fn is_main(&self) -> bool {
        self.name == MAIN_AGENT
    }

    pub fn database_file(&self) -> PathBuf {
        self.folder.join("agent/openclaw-agent.sqlite")
    }

    /// From our home folder.
    pub fn new_workspace(&self) -> String {
        if self.is_main() { "workspace".into() } else { format!("workspaces/{}", self.name) }
    }
}

/// The one that becomes our main agent is first.
pub fn roster(from: &Install) -> Vec<Agent> {
    let config = &from.config["agents"];
    let listed = items(&config["list"]).iter().filter_map(|table| Some((word(&table["id"])?, table)));
    let entries = fields(&config["entries"]).map(|(id, table)| (id.clone(), table));
    let named = listed.chain(entries).map(|(id, table)| (plain_name(&id).to_lowercase(), table));
    let mut named = Vec::from_iter(named.filter(|(id, _)| !id.is_empty()));
    if named.is_empty() {
        named.push((MAIN_AGENT.into(), &Value::Null));
    }
    named.sort_by_key(|(id, table)| (table["default"] != true, id != MAIN_AGENT));
    let shared = from.path(&config["defaults"]["workspace"]);
    let agent = |(place, (id, table)): (usize, (String, &Value))| {
        let apart = from.root.join(format!("workspace-{id}"));
        let (name, usual) = match place {
            0 => (MAIN_AGENT.into(), [shared.clone(), Some(from.root.join("workspace"))]),
            _ => (
                if id == MAIN_AGENT { "former-main".into() } else { id.clone() },
                [shared.as_ref().map(|it| it.join(&id)), None],
            ),
        };
        let usual = usual.into_iter().flatten().find(|folder| folder.is_dir());
        let workspace = from.path(&table["workspace"]).or(usual).unwrap_or(apart);
        Agent { folder: from.root.join("agents").join(&id), id, name, table: table.clone(), workspace }
    };
    named.into_iter().enumerate().map(agent).collect()
}

impl Import<'_> {
    /// Only those that config.toml then has stay in `agents`.
    pub(super) fn carry_agents(
        &mut self,
        agents: &mut Vec<Agent>,
        models: &Models,
        directory: &Directory,
    ) -> Result<()> {
        for (id, folder) in self.from.listing(&self.from.root.join("agents"), &mut self.report) {
            if folder.is_dir() && agents.iter().all(|agent| agent.id != id) {
                self.report.leave(format!("agents/{id}"), "OpenClaw's config has no such agent");
            }
        }
        let mut places = self.bindings(directory);
        for agent in agents.iter() {
            let key = if agent.is_main() { "agent".into() } else { dotted("agents", &agent.name) };
            if ["tools", "sandbox", "skills"].iter().any(|limit| !agent.table[*limit].is_null()) {
                self.report.leave(&key, "its limits on tools are not carried; see `tools` in docs/agents.md");
            }
            let serves = Vec::from_iter(places.iter().filter(|(_, id)| *id == agent.id).map(|(it, _)| it.clone()));
            if !agent.is_main() {
                self.set(&key, |_| named_agent(agent, models.get(&agent.id), &serves));
                self.bind(&key, serves)?;
            }
        }
        // Our main agent cannot take one chat out of an account that another serves.
        let main = agents.first().map(|agent| agent.id.clone()).unwrap_or_default();
        let (own, others): (Vec<_>, Vec<_>) = places.drain(..).partition(|(_, id)| *id == main);
        for (place, _) in own {
            if let Some((_, id)) = others.iter().find(|(account, _)| place.starts_with(&format!("{account}:"))) {
                self.report.leave(format!("the binding of {place}"), format!("{id} serves that whole account"));
            }
        }
        agents.retain(|agent| agent.is_main() || self.config.has(&dotted("agents", &agent.name)));
        Ok(())
    }

    /// An account may come in a later run than its agent. The main agent, with its own notes, is not to serve it then.
    fn bind(&mut self, key: &str, mut places: Vec<String>) -> Result<()> {
        if !self.config.has(key) || !self.ledger.contains_key(&format!("config:{key}")) {
            return Ok(());
        }
        let others = self.config.names("agents").into_iter().map(|name| dotted("agents", &name)).filter(|it| it != key);
        let taken = Vec::from_iter(others.flat_map(|other| self.config.list(&format!("{other}.serves"))));
        places.retain(|place| !taken.contains(place));
        self.extend_list(&format!("{key}.serves"), &places)
    }

    /// Each place as `serves` has it, with the id of its agent.
    fn bindings(&mut self, directory: &Directory) -> Vec<(String, String)> {
        let mut bindings = Vec::from_iter(items(&self.from.config["bindings"]));
        // Of those for one place, the first that names its account holds.
        bindings.sort_by_key(|binding| binding["match"]["accountId"] == EVERYONE);
        let mut places = Vec::<(String, String)>::new();
        for binding in bindings {
            let agent = plain_name(&word(&binding["agentId"]).unwrap_or_default()).to_lowercase();
            let found = self.report.attempt(format!("a binding of {agent}"), places_of(&binding["match"], directory));
            for place in found.into_iter().flatten() {
                if places.iter().all(|(taken, _)| *taken != place) {
                    places.push((place, agent.clone()));
                }
            }
        }
        places
    }
}

fn places_of(rule: &Value, directory: &Directory) -> Result<Vec<String>> {
    let [channel, account, peer] =
        [&rule["channel"], &rule["accountId"], &rule["peer"]["id"]].map(|it| word(it).unwrap_or_default());
    let route = Route::parse(&channel, &account, &peer);
    let is_private = matches!(rule["peer"]["kind"].as_str(), Some("direct" | "dm"));
    let is_wide = ["guildId", "teamId"].iter().any(|key| !rule[*key].is_null()) && peer.is_empty();
    let is_narrow = !rule["roles"].is_null() || !route.thread.is_empty() || (is_private && channel != "telegram");
    if is_wide || is_narrow || peer == EVERYONE {
        bail!("an agent serves whole accounts and chats; add the ids that /whoami shows to its `serves`");
    }
    let accounts = match account.as_str() {
        EVERYONE => Vec::from_iter(directory.accounts.iter().filter(|it| it.channel == route.channel)),
        _ => Vec::from_iter(directory.account(&route)),
    };
    let names = accounts.into_iter().filter_map(|account| account.name.clone());
    let places = Vec::from_iter(names.map(|name| if peer.is_empty() { name } else { format!("{name}:{}", route.id) }));
    ensure!(!places.is_empty(), "its {channel} account is not here");
    Ok(places)
}

fn named_agent(agent: &Agent, models: Option<&Vec<String>>, serves: &[String]) -> Result<(toml_edit::Value, String)> {
    // The main agent's model may be less private than its own.
    let models = models.map(|models| models.split_first().context("none of its models is here")).transpose()?;
    let list = |items: &[String]| (!items.is_empty()).then(|| Array::from_iter(items).into());
    let table = table([
        ("serves", list(serves)),
        ("model", models.map(|(model, _)| model.into())),
        ("fallbacks", models.and_then(|(_, fallbacks)| list(fallbacks))),
        ("workspace", Some(agent.new_workspace().into())),
    ]);
    Ok((table.into(), format!("serves {}", if serves.is_empty() { "no chat yet".into() } else { serves.join(", ") })))
}
