//! Takes what `ingress` has put in the inbox to an answer in the chat.
//!
//! ```text
//! inbox ──► slice: gather → one model call → decide → ONE commit
//!   ▲                 ├──► effects ──► runner: policy → tool ──┐
//!   │                 └──► deliveries ──► outbox ──► channel   │
//!   └────────────────────────── result ────────────────────────┘
//! ```
//!
//! Each is a queue in the store, as are compactions, and one `dispatcher` empties any of them.
//! A `node` is one run of them all.

mod agents;
mod budget;
mod cancel_subscription;
mod caps;
mod compaction;
mod decide;
mod dispatcher;
mod gather;
mod mask;
mod media;
mod node;
mod offer;
mod outbox;
mod presence;
mod prompt;
mod rap;
mod read_more;
mod recall;
mod runner;
mod send_message;
mod slice;
#[cfg(test)]
mod tests;
mod toolbox;
mod watched;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use channels::Channel;
use jiff::tz::TimeZone;
use providers::Router;
use tokio::sync::Semaphore;
use tools::{Caller, Role};

pub use self::agents::Agents;
pub use self::budget::Budget;
pub use self::decide::CUT_OFF;
pub use self::mask::Mask;
pub use self::media::{MAX_PICTURE_BYTES, safe_name, size};
pub use self::node::{Node, wait_for};
pub use self::rap::CALLBACK_PATH;
pub use self::toolbox::{Prepared, StoreTool, StoreWork, Toolbox, Work};
pub use self::watched::{Watch, Watched, Writing};
use crate::config::Config;
use crate::home::Home;
use crate::memory::{Indexing, Memories};
use crate::store::{OWNER, Sender, Session, Store, Tx};
use crate::sync::locked;
use crate::{clock, schedule};

/// What all work needs, and none changes. A reload makes a new one.
pub struct Engine {
    pub config: Config,
    pub store: Store,
    pub agents: Agents,
    pub memory: Memories,
    pub zone: TimeZone,
    pub router: Router,
    pub home: Home,
    toolbox: Toolbox,
    secrets: Mask,
    media: media::Media,
    /// By account, for typing and drafts. Deliveries go through the node that holds the account.
    channels: Arc<Mutex<HashMap<String, Arc<dyn Channel>>>>,
    pub watched: Watched,
    /// How many slices may keep their slot while a busy provider makes room.
    waiting_room: Semaphore,
}

impl Engine {
    pub fn new(home: &Home, config: &Config, store: Store) -> Result<Self> {
        let router = Router::new(&config.providers, &crate::http::client).context("could not set up the providers")?;
        let secrets = Mask::new([config.secrets(), router.secrets()].concat());
        Ok(Self {
            memory: Memories::new(home, config, store.clone(), Indexing::Apart)?,
            store,
            config: config.clone(),
            agents: Agents::new(home, config)?,
            zone: config.agent.zone(),
            router,
            toolbox: Toolbox::new(home, config)?,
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
        let mut next = Self::new(&self.home, config, self.store.clone())?;
        let changes = config.changes_since(&self.config);
        next.router.take_over(&self.router, |name| changes.spare(&["providers", name]));
        next.toolbox.take_over(&self.toolbox, &changes);
        next.channels = self.channels.clone();
        next.watched = self.watched.clone();
        // A key that has left the config may still be good, and still lie in a file.
        next.secrets.take_over(&self.secrets);
        Ok(next)
    }

    /// Runs the scheduler on a task whose timer is due.
    fn tend(&self, tx: &mut Tx, task: i64) -> Result<()> {
        let settings = schedule::Settings {
            zone: &self.zone,
            quiet_hours: self.config.agent.quiet_hours,
            limits: &self.config.limits,
            mask: &|text| self.mask(text),
            input_bytes: &|session| self.budget(session).input(),
        };
        schedule::tend(tx, &settings, task)
    }

    /// The last quarter of the day's tokens is for people, and no webhook or subscription gets an event in.
    pub fn is_short_of_tokens(&self, tx: &mut Tx) -> Result<bool> {
        let (cap, day) = (self.config.limits.daily_tokens, clock::day(tx.now, &self.zone));
        Ok(cap > 0 && tx.spent(&day, None)?.tokens >= cap - cap / 4)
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

/// Different scopes get different names, on a file system that ignores letter case too.
pub fn folder_name(scope: &str) -> String {
    let spell = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' => char::from(byte).to_string(),
        b':' => "+".into(),
        _ => format!("_{byte:02x}"),
    };
    scope.bytes().map(spell).collect()
}
