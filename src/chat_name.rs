//! How a chat is named in commands, and the accounts that are this program's own.

use std::fmt;

use anyhow::Result;
use channels::Address;
use durable::sql::{Cells, FromSql};
use durable::{Session, SessionKind};
use serde::{Serialize, Serializer};

/// What the names of the terminal's accounts start with. Each open terminal has its own.
pub const TERMINAL: &str = "terminal";

/// The source of all webhooks' events. A subscription's is the id of its call.
pub const HOOKS: i64 = 0;

/// The account of these chats, by a name that no config can give one. `schema.sql` names it too.
pub const BROWSER: &str = "@browser";

/// The account of the conversations that continue, whose chat is the request's `user`. No bare key in TOML has an
/// `@`, so no channel has this name.
pub const API: &str = "@api";
/// The account of those that last for one request.
pub const ONE_OFF: &str = "@api-once";

/// The account of every worker, whose chat is its task's id.
pub const WORKERS: &str = "task";

/// Written `ACCOUNT:CHAT`, or `ACCOUNT:CHAT/THREAD`.
#[derive(Clone, Debug, PartialEq)]
pub struct ChatName {
    pub account: String,
    pub at: Address,
}

impl ChatName {
    pub fn parse(name: &str) -> Option<Self> {
        let (account, place) = name.split_once(':')?;
        let (chat, thread) = place.split_once('/').unwrap_or((place, ""));
        Some(Self {
            account: account.trim().into(),
            at: Address { chat: chat.trim().into(), thread: thread.trim().into() },
        })
    }

    /// The id of the task, if it names no chat but a task's worker.
    pub fn task(&self) -> Option<&str> {
        (self.account == WORKERS).then_some(&self.at.chat)
    }
}

impl From<Session> for ChatName {
    fn from(Session { account, at, .. }: Session) -> Self {
        Self { account, at }
    }
}

impl fmt::Display for ChatName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { account, at: Address { chat, thread } } = self;
        write!(f, "{account}:{chat}{}{thread}", if thread.is_empty() { "" } else { "/" })
    }
}

impl Serialize for ChatName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromSql for ChatName {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        FromSql::from_sql(cells).map(|(account, at)| Self { account, at })
    }
}

pub fn is_api(account: &str) -> bool {
    [API, ONE_OFF].contains(&account)
}

/// The kind of the sessions on an account.
pub fn kind_of_account(account: &str) -> SessionKind {
    match account {
        BROWSER => SessionKind::Hosted,
        API => SessionKind::Request,
        ONE_OFF => SessionKind::OneOff,
        WORKERS => SessionKind::Worker,
        _ if account.starts_with(TERMINAL) => SessionKind::Terminal,
        _ => SessionKind::Chat,
    }
}
