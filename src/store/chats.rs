//! Conversations by the names that people and the model use for them.

use std::fmt;

use anyhow::Result;
use channels::Address;
use serde::{Serialize, Serializer};

use super::sql::{Cells, FromSql};
use super::{API, NO_SCOPE, ONE_OFF, Session, Tx, WORKERS};

/// Written `ACCOUNT:CHAT`, or `ACCOUNT:CHAT/THREAD`.
#[derive(Clone, Debug, PartialEq)]
pub struct ChatName {
    account: String,
    at: Address,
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

impl Tx<'_> {
    /// A stranger's chat is not known, and the API's cannot be written to.
    pub fn known_chat(&mut self, ChatName { account, at }: &ChatName) -> Result<Option<Session>> {
        let found: Option<i64> = self.one(
            "SELECT MIN(id) FROM sessions WHERE account = ?1 AND chat = ?2 AND thread = ?3 AND scope <> ?4
                AND account NOT IN (?5, ?6, ?7)",
            &[account, &at.chat, &at.thread, &NO_SCOPE, &WORKERS, &API, &ONE_OFF],
        )?;
        found.map(|id| self.session(id)).transpose()
    }

    /// Where this person writes in private, once they have.
    pub fn private_chat(&mut self, account: &str, peer: &str) -> Result<Option<Session>> {
        let find = "SELECT MIN(id) FROM sessions WHERE account = ?1 AND peer = ?2 AND thread = ''";
        self.one::<Option<i64>>(find, &[&account, &peer])?.map(|id| self.session(id)).transpose()
    }

    /// The latest first, each with who is in it.
    pub fn known_chats(&mut self, limit: usize) -> Result<Vec<(ChatName, String)>> {
        self.all(
            "SELECT s.account, chat, thread,
                CASE WHEN peer IS NULL THEN 'a group' WHEN scope = 'owner' THEN 'the owner'
                    WHEN EXISTS (SELECT 1 FROM owners WHERE person = scope) THEN 'another owner' || COALESCE(', ' || p.name, '')
                    ELSE 'a member' || COALESCE(', ' || p.name, '') END
             FROM sessions s LEFT JOIN people p ON p.account = s.account AND p.id = s.peer
             WHERE scope <> ?1 AND s.account NOT IN (?3, ?4, ?5) ORDER BY active_at DESC LIMIT ?2",
            &[&NO_SCOPE, &limit, &WORKERS, &API, &ONE_OFF],
        )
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
