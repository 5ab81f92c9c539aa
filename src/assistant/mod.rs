//! Takes what `ingress` has put in the inbox to an answer in the chat.
//!
//! ```text
//! inbox ──► step: gather → one model call → decide → ONE commit
//!   ▲                 ├──► effects ──► runner: policy → tool ──┐
//!   │                 └──► deliveries ──► outbox ──► channel   │
//!   └────────────────────────── result ────────────────────────┘
//! ```
//!
//! Each is a queue in the store, as are compactions, and one `dispatcher` empties any of them.
//! A `node` is one run of them all.

mod budget;
mod caps;
mod compaction;
mod decide;
mod gather;
mod instructions;
mod learning;
mod media;
mod model_commands;
mod node;
mod offer;
mod outbox;
mod presence;
mod prompt;
mod rap;
mod recall;
mod runner;
mod status_commands;
mod step;
#[cfg(test)]
mod tests;
mod toolbox;
mod watched;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use channels::Channel;
use durable::sync::locked;
use durable::{OWNER, Sender, Session, Store, Tx};
use jiff::tz::TimeZone;
use providers::Router;
use tokio::sync::Semaphore;
use tools::{Caller, Role};

pub use self::budget::Budget;
pub use self::decide::CUT_OFF;
pub use self::media::{MAX_PICTURES, safe_name, size};
pub use self::model_commands::{ModelCommandsFeature, answer_model_commands, model_command, think_command};
pub use self::node::Node;
pub use self::rap::CALLBACK_PATH;
pub use self::status_commands::{context_command, status_command};
pub use self::toolbox::Toolbox;
pub use self::watched::{Watch, Watched, Writing};
use crate::agents::Agents;
use crate::config::{Config, Reloads};
use crate::home::Home;
use crate::mask::Mask;
use crate::memory::{Indexing, Memories};
use crate::settings::Settings;
use crate::{agents, tasks};

/// What all work needs, and none changes. A reload makes a new one.
pub struct Engine {
    pub config: Config,
    pub store: Store,
    pub agents: Agents,
    pub memory: Memories,
    pub zone: TimeZone,
    pub router: Router,
    pub home: Home,
    pub reloads: Reloads,
    toolbox: Toolbox,
    secrets: Arc<Mask>,
    media: media::Media,
    /// By account, for typing and drafts. Deliveries go through the node that holds the account.
    channels: Arc<Mutex<HashMap<String, Arc<dyn Channel>>>>,
    pub watched: Watched,
    /// How many steps may keep their slot while a busy provider makes room.
    waiting_room: Semaphore,
}

impl Engine {
    pub fn new(home: &Home, config: &Config, store: Store) -> Result<Self> {
        Self::with_former_secrets(home, config, store, &Mask::new([]), Reloads::default())
    }

    /// A key that has left the config may still be good, and still lie in a file, so it is still masked.
    fn with_former_secrets(
        home: &Home,
        config: &Config,
        store: Store,
        former: &Mask,
        reloads: Reloads,
    ) -> Result<Self> {
        let router = Router::new(&config.providers, &crate::http::client).context("could not set up the providers")?;
        let mut secrets = Mask::new([config.secrets(), router.secrets()].concat());
        secrets.take_over(former);
        let (secrets, zone) = (Arc::new(secrets), config.agent.zone());
        let memory = Memories::new(home, config, store.clone(), Indexing::Apart)?;
        Ok(Self {
            toolbox: Toolbox::new(home, config)?
                .with(crate::memory::tools(&memory, &zone, &secrets))
                .with(vec![Box::new(crate::skills::SkillsTool::new(home, config, store.clone()))])
                .with(vec![Box::new(Settings::new(home, &store, &reloads))]),
            reloads,
            memory,
            store,
            config: config.clone(),
            agents: Agents::new(home, config)?,
            zone,
            router,
            home: home.clone(),
            secrets,
            media: media::Media::new(),
            channels: Arc::default(),
            watched: Watched::default(),
            waiting_room: Semaphore::new(config.limits.max_slices.div_ceil(4)),
        })
    }

    /// The engine for a changed config. It shares with this one whatever is connected and has not changed.
    pub fn successor(&self, config: &Config) -> Result<Self> {
        let mut next =
            Self::with_former_secrets(&self.home, config, self.store.clone(), &self.secrets, self.reloads.clone())?;
        let changes = config.changes_since(&self.config);
        next.router.take_over(&self.router, |name| changes.spare(&["providers", name]));
        next.toolbox.take_over(&self.toolbox, &changes);
        next.channels = self.channels.clone();
        next.watched = self.watched.clone();
        Ok(next)
    }

    /// Runs the scheduler if the timer is a task's, and says whether it is.
    fn fire_task_timer(&self, tx: &mut Tx, key: &str) -> Result<bool> {
        let Ok(tasks::TaskTimer::Task(task)) = serde_json::from_str(key) else { return Ok(false) };
        let settings = tasks::Settings {
            zone: &self.zone,
            quiet_hours: self.config.agent.quiet_hours,
            limits: &self.config.limits,
            mask: &|text| self.mask(text),
            input_bytes: &|session| self.budget(session).input(),
        };
        tx.blaming(|| tasks::task_row(task), |tx| tasks::advance_task(tx, &settings, task)).map(|()| true)
    }

    /// `text` without our own keys and tokens. Everything passes through here on its way into a prompt.
    pub fn mask(&self, text: String) -> String {
        self.secrets.apply(text)
    }

    /// Names the channel that shows an account's typing and drafts, or, with `None`, takes it away.
    pub fn attach(&self, account: &str, channel: Option<Arc<dyn Channel>>) {
        let mut channels = locked(&self.channels);
        match channel {
            Some(channel) => channels.insert(account.to_owned(), channel),
            None => channels.remove(account),
        };
    }

    /// Whether the account is on a chat platform, as opposed to a terminal, a browser or the API.
    pub fn is_platform(&self, account: &str) -> bool {
        self.config.channels.contains_key(account)
    }

    fn channel(&self, account: &str) -> Option<Arc<dyn Channel>> {
        locked(&self.channels).get(account).cloned()
    }

    /// The rights are the sender's, and the folders are the session's scope's.
    fn caller(&self, session: &Session, sender: &Sender) -> Caller {
        let (workspace, owns_workspace) = (self.agents.get(&session.agent).workspace.clone(), session.scope == OWNER);
        let (folder, files) =
            (agents::scope_folder(&self.home, &session.scope), self.agents.files(&self.home, session));
        let (state, home) = (folder.join("state"), self.home.root().to_owned());
        let (role, is_owner_in_private) = (sender.role, sender.role == Role::Owner && sender.person == session.scope);
        Caller { role, files, state, workspace, owns_workspace, is_owner_in_private, home, untrusted: false }
    }
}
