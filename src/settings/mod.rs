//! `settings`: the tool with which the assistant looks at itself and changes its config, for the first owner in private.

mod change;
mod commands;
mod harmless;
mod trials;

use anyhow::Result;
use durable::Store;
use serde::Deserialize;
use serde_json::{Value, json};
use tools::{Caller, Capability, Intent, Output, Role, Spec};

use crate::config::{Draft, Reloads, SavedSecrets};
use crate::home::Home;
use crate::secrets;
use crate::store_tool::{Prepared, StoreTool, Work};

pub const TOOL: &str = "settings";
/// The saved secrets are listed and deleted as if they were keys below this one.
const SECRETS: &str = "secrets";

#[derive(Clone)]
pub struct Settings {
    spec: Spec,
    home: Home,
    reloads: Reloads,
    in_cluster: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Action,
    key: Option<String>,
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Get,
    Set,
    Unset,
    Secret,
    Pair,
    Status,
    Doctor,
    Queue,
    Models,
    Usage,
}

impl Settings {
    pub fn new(home: &Home, store: &Store, reloads: &Reloads) -> Self {
        let description = "Check or change your own set-up. get, set, unset: a dotted config key (agent.model, \
            agent.timezone) or a table, with a JSON object. A change asks by itself. secret, with a NAME as key, is the \
            only way to ask for a password or token. First say which one you need and where it is found. You never see \
            it, and use it as ${NAME} in the config or in shell's secrets. pair lets someone in: key is the channel, and \
            value their code. Read the skill steadyclaw/settings before you add a channel or a provider, and \
            steadyclaw/configuration for other keys.";
        let actions = ["get", "set", "unset", "secret", "pair", "status", "doctor", "queue", "models", "usage"];
        let text = json!({"type": "string"});
        let properties = json!({"action": {"type": "string", "enum": actions}, "key": text, "value": text});
        let parameters = json!({"type": "object", "properties": properties, "required": ["action"]});
        let spec = Spec { name: TOOL.into(), description: description.into(), parameters };
        Self { spec, home: home.clone(), reloads: reloads.clone(), in_cluster: store.is_shared() }
    }

    fn get(&self, key: &str) -> Prepared {
        let (home, key) = (self.home.clone(), key.to_owned());
        reading(format!("Read the config {key}"), async move { read_config(&home, &key) })
    }

    fn delete_secret(&self, name: String) -> Prepared {
        let (this, summary) = (self.clone(), format!("Delete the saved secret {name}"));
        acting(summary, vec![Capability::Administer], async move {
            let home = this.home.clone();
            tokio::task::spawn_blocking(move || SavedSecrets::change(&home, &name, None)).await??;
            Ok(this.take_up().await)
        })
    }

    /// Waits until the daemon has read what was saved, so that the model's next step has it. Says what came of that.
    async fn take_up(&self) -> String {
        let elsewhere = if self.in_cluster { " Any other node of a cluster reads files of its own." } else { "" };
        match self.reloads.request().await {
            Ok(()) => format!("Saved, and in force now.{elsewhere}"),
            Err(trouble) => format!("Saved, but {trouble}"),
        }
    }
}

impl StoreTool for Settings {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn is_offered_to(&self, caller: &Caller) -> bool {
        caller.role == Role::Owner && caller.owns_workspace
    }

    fn prepare(&self, arguments: &str, _: &Caller) -> Result<Prepared, String> {
        let Arguments { action, key, value } = tools::parse_arguments(arguments)?;
        let key = key.as_deref().unwrap_or_default().trim();
        let secret = key.strip_prefix(SECRETS).and_then(|rest| rest.strip_prefix('.'));
        Ok(match (action, key, secret) {
            (Action::Status, ..) | (Action::Get, "status", _) => commands::report(&self.home, "status"),
            (Action::Doctor, ..) | (Action::Get, "doctor", _) => commands::report(&self.home, "doctor"),
            (Action::Models, ..) | (Action::Get, "models", _) => commands::report(&self.home, "models"),
            (Action::Usage, ..) | (Action::Get, "usage", _) => commands::report(&self.home, "usage"),
            (Action::Queue, ..) | (Action::Get, "queue", _) => commands::queue(&self.home),
            (Action::Get, _, Some(_)) => self.get(SECRETS),
            (Action::Get, ..) => self.get(key),
            (Action::Pair, ..) => commands::pair(&self.home, key, value.as_str().unwrap_or_default())?,
            (Action::Secret, ..) => ask_for_secret(SavedSecrets::parse_name(secret.unwrap_or(key))?, &self.home)?,
            (Action::Set, _, Some(_)) => return Err("Only the person can give a secret: use the action secret.".into()),
            (Action::Unset, _, Some(name)) => self.delete_secret(name.to_ascii_uppercase()),
            (Action::Set | Action::Unset, "", _) => return Err("Give a `key`, such as agent.timezone.".into()),
            (Action::Set, ..) if value.is_null() => return Err("Give a `value`, or use the action unset.".into()),
            (Action::Set, ..) => self.change(change::edits(key, value)?),
            (Action::Unset, ..) => self.change(vec![(key.to_owned(), None)]),
        })
    }
}

fn read_config(home: &Home, key: &str) -> Result<String> {
    let names = Vec::from_iter(SavedSecrets::read(home)?.names().map(str::to_owned));
    let saved = format!("Saved secrets: {}", if names.is_empty() { "none".into() } else { names.join(", ") });
    let defaults = "A key that is not set has its default, which steadyclaw/configuration in read_skill gives.";
    let draft = Draft::open(home)?;
    Ok(match key {
        SECRETS => format!("{saved}. The action unset with the key {SECRETS}.NAME deletes one."),
        "" => format!("{}\n\n{saved}.\n{defaults}", draft.show(key)?.1),
        _ => draft.show(key).map_or_else(|error| format!("{error}\n{defaults}"), |(_, text)| text),
    })
}

/// The question is the person's to answer or to cancel, so it needs no approval besides.
fn ask_for_secret(name: String, home: &Home) -> Result<Prepared, String> {
    let intent = Intent { tool: TOOL.into(), summary: secrets::summary(&name), repeatable: true, ..Intent::default() };
    let uses = Draft::open(home).and_then(|draft| draft.keys_naming(&name)).map_err(|error| format!("{error:#}"))?;
    let exists = SavedSecrets::read(home).map_err(|error| error.to_string())?.has(&name);
    Ok(Prepared {
        intent,
        work: Work::Asking(Box::new(move |tx, call| secrets::ask_for_call(tx, call, &name, &uses, exists))),
    })
}

fn reading(summary: String, work: impl Future<Output = Result<String>> + Send + 'static) -> Prepared {
    let Prepared { intent, work } = acting(summary, Vec::new(), work);
    Prepared { intent: Intent { read_only: true, ..intent }, work }
}

/// Every action can run again after a crash: it then finds its work done, and changes nothing.
fn acting(
    summary: String,
    needs: Vec<Capability>,
    work: impl Future<Output = Result<String>> + Send + 'static,
) -> Prepared {
    let intent = Intent { tool: TOOL.into(), summary, needs, repeatable: true, ..Intent::default() };
    let run = async { work.await.map_or_else(|error| Output::failed(format!("{error:#}")), Output::done) };
    Prepared { intent, work: Work::Outside(Box::pin(run)) }
}
