//! A session is one conversation: its inbox, transcript, calls and outbox are all locked through its row.

pub(crate) mod deletion;
pub(crate) mod scheduling;
pub(crate) mod steps;
pub(crate) mod stopping;
pub(crate) mod transcript;
pub(crate) mod turns;

use anyhow::Result;
use channels::Address;
use providers::Thinking;
use serde::{Deserialize, Serialize};
use tools::Role;

use crate::clock::Millis;
use crate::sql::{Cells, FromSql, Json, Params};
use crate::{Epoch, Lane, SHARDS, SendCursor, SessionId, TERMINAL_SHARD, Tx, row, words};

/// The one person, and the one scope, that the terminal, the devices and each account's first owner are.
pub const OWNER: &str = "owner";
/// The scope of a chat whose other side has no rights.
pub const NO_SCOPE: &str = "";

/// What names a session.
pub struct SessionKey<'a> {
    pub kind: SessionKind,
    pub agent: &'a str,
    pub account: &'a str,
    pub at: &'a Address,
}

row! {
    #[derive(Clone, Debug, Default)]
    pub struct Session {
        pub id: SessionId,
        pub kind: SessionKind,
        /// Each claim and each stop raises it, and only work that was claimed at this version can commit.
        pub version: i64,
        pub account: String,
        pub at: Address,
        /// Whose data it reaches: one person's, or one group's.
        pub scope: String,
        pub in_group: bool,
        pub agent: String,
        /// The model that was chosen in place of its agent's.
        pub model: Option<String>,
        pub thinking: Option<Thinking>,
    }
}

impl FromSql for Address {
    fn from_sql(cells: &mut Cells) -> Result<Self> {
        FromSql::from_sql(cells).map(|(chat, thread)| Self { chat, thread })
    }
}

/// How the core treats a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    /// People write in it on a platform, and a channel empties its outbox.
    #[default]
    Chat,
    /// The same at this machine. These have a shard of their own, which a process can serve without taking on the rest.
    Terminal,
    /// A chat that this program shows itself. It has no outbox: a feature takes each delivery within its commit.
    Hosted,
    /// A program writes in it, and waits for each answer. It has no outbox either.
    Request,
    /// The same, for a single request.
    OneOff,
    /// Nobody attends it. It runs in the background lane, and only while every feature allows that.
    Worker,
}

words!(SessionKind, Thinking, Role);

impl SessionKind {
    pub fn answers_requests(self) -> bool {
        matches!(self, Self::Request | Self::OneOff)
    }

    pub(crate) fn has_outbox(self) -> bool {
        self != Self::Hosted && !self.answers_requests()
    }
}

impl Session {
    pub fn is_worker(&self) -> bool {
        self.kind == SessionKind::Worker
    }

    pub(crate) fn lane(&self) -> Lane {
        if self.is_worker() { Lane::Background } else { Lane::People }
    }
}

impl Tx<'_> {
    /// Finds or starts a session, and locks it. `peer` is the other side of a private chat. One that exists keeps its scope.
    pub fn open_session(&mut self, key: &SessionKey, peer: Option<&str>, scope: &str) -> Result<SessionId> {
        let SessionKey { kind, agent, account, at } = key;
        let found = self.maybe(
            "UPDATE sessions SET active_at = ?5 WHERE account = ?1 AND chat = ?2 AND thread = ?3 AND agent = ?4
             RETURNING id",
            &[account, &at.chat, &at.thread, agent, &{ self.now }],
        )?;
        match found {
            Some(id) => Ok(id),
            None => self.one(
                "INSERT INTO sessions (account, chat, thread, agent, active_at, peer, scope, shard, kind)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                 ON CONFLICT (account, chat, thread, agent) DO UPDATE SET active_at = ?5 RETURNING id",
                &[account, &at.chat, &at.thread, agent, &{ self.now }, &peer, &scope, &shard_of(key), kind],
            ),
        }
    }

    pub fn session(&mut self, id: SessionId) -> Result<Session> {
        let read = "SELECT id, kind, version, account, chat, thread, scope, peer IS NULL, agent, model, thinking
                    FROM sessions WHERE id = ?1";
        self.one(read, &[&id])
    }

    pub fn choose_model(&mut self, session: SessionId, model: Option<&str>) -> Result<()> {
        self.execute("UPDATE sessions SET model = ?2 WHERE id = ?1", &[&session, &model]).map(drop)
    }

    pub fn choose_thinking(&mut self, session: SessionId, level: Option<Thinking>) -> Result<()> {
        self.execute("UPDATE sessions SET thinking = ?2 WHERE id = ?1", &[&session, &level]).map(drop)
    }

    /// Whatever changes a session's rows locks the session first. Returns its kind.
    pub fn lock_session(&mut self, id: SessionId) -> Result<SessionKind> {
        self.one("SELECT kind FROM sessions WHERE id = ?1 /* FOR UPDATE */", &[&id])
    }

    pub fn scope_of(&mut self, session: SessionId) -> Result<String> {
        self.one("SELECT scope FROM sessions WHERE id = ?1", &[&session])
    }

    /// Also forgets the choice of a model, which was made with the former scope's rights.
    pub fn change_scope(&mut self, session: SessionId, scope: &str) -> Result<()> {
        self.execute("UPDATE sessions SET scope = ?2, model = NULL WHERE id = ?1", &[&session, &scope]).map(drop)
    }

    /// Gives what `from` has under way in a session to `to`, and the session too if its scope is theirs.
    pub fn reassign_session(&mut self, session: SessionId, from: &str, to: &str) -> Result<()> {
        self.lock_session(session)?;
        // The JSON is changed as text, so that a damaged row holds nothing up. Within a message the quotes are escaped.
        let [old, new] = [from, to].map(|person| format!(r#""sender":{{"person":{}"#, serde_json::json!(person)));
        let params: Params = &[&session, &from, &to, &old, &new];
        let give = "UPDATE sessions SET scope = CASE scope WHEN ?2 THEN ?3 ELSE scope END, turn = REPLACE(turn, ?4, ?5)
                    WHERE id = ?1";
        self.execute(give, params)?;
        let reassign = "SET person = ?3, body = REPLACE(body, ?4, ?5) WHERE session = ?1 AND person = ?2";
        self.execute(&format!("UPDATE inbox {reassign}"), params)?;
        self.execute(&format!("UPDATE effects {reassign} AND open = 1"), params)?;
        // A step that is running has read the former scope.
        self.void_step(session)?;
        self.reschedule(session)
    }

    /// Carries a chat's sessions over to its new id, unless that has its own already.
    pub fn rename_chat(&mut self, account: &str, from: &str, to: &str) -> Result<()> {
        let rename = "UPDATE sessions SET chat = ?3 WHERE account = ?1 AND chat = ?2
                      AND NOT EXISTS (SELECT 1 FROM sessions WHERE account = ?1 AND chat = ?3)";
        self.execute(rename, &[&account, &from, &to]).map(drop)
    }

    /// Moves a session to a shard of this node, if the node has one.
    pub fn move_to_node(&mut self, session: SessionId, epoch: Epoch) -> Result<()> {
        self.execute(
            "UPDATE sessions SET shard = COALESCE((SELECT MIN(id) FROM shards WHERE owner = ?2 AND id <> ?3), shard)
             WHERE id = ?1",
            &[&session, &epoch, &TERMINAL_SHARD],
        )
        .map(drop)
    }

    pub fn mark_active(&mut self, session: SessionId) -> Result<()> {
        self.execute("UPDATE sessions SET active_at = ?2 WHERE id = ?1", &[&session, &{ self.now }]).map(drop)
    }

    /// Sets what is added to the system prompt of this session alone.
    pub fn set_instructions(&mut self, session: SessionId, text: Option<&str>) -> Result<()> {
        self.execute("UPDATE sessions SET instructions = ?2 WHERE id = ?1", &[&session, &text]).map(drop)
    }

    /// Starts a worker with its parent's scope and shard, and its agent unless `agent` names another.
    pub fn open_worker(
        &mut self,
        parent: SessionId,
        account: &str,
        name: &str,
        agent: Option<&str>,
    ) -> Result<SessionId> {
        let open = "INSERT INTO sessions (kind, account, chat, thread, agent, active_at, peer, scope, shard)
                    SELECT 'worker', ?1, ?2, '', COALESCE(?3, agent), ?4, peer, scope, shard FROM sessions WHERE id = ?5
                    RETURNING id";
        self.one(open, &[&account, &name, &agent, &{ self.now }, &parent])
    }

    /// Puts a worker in the scope of another session, as if that were its parent.
    pub fn copy_scope(&mut self, worker: SessionId, from: SessionId) -> Result<()> {
        let copy = "UPDATE sessions SET (scope, peer) = (SELECT scope, peer FROM sessions WHERE id = ?2) WHERE id = ?1";
        self.execute(copy, &[&worker, &from]).map(drop)
    }

    /// Gives a session the choice of model that `parent` has, if both have the same agent.
    pub fn copy_model_choice(&mut self, session: SessionId, parent: SessionId) -> Result<()> {
        self.execute(
            "UPDATE sessions SET (model, thinking) =
                (SELECT model, thinking FROM sessions p WHERE p.id = ?2 AND p.agent = sessions.agent) WHERE id = ?1",
            &[&session, &parent],
        )
        .map(drop)
    }

    /// The platform's pace allows no send in the session before `until`.
    pub(crate) fn pause_sending(&mut self, session: SessionId, until: Millis) -> Result<()> {
        self.execute("UPDATE sessions SET quiet_until = ?2 WHERE id = ?1", &[&session, &until]).map(drop)
    }

    pub(crate) fn set_send_cursor(&mut self, session: SessionId, cursor: &SendCursor) -> Result<()> {
        let set = "UPDATE sessions SET last_sent = ?2, draft = ?3 WHERE id = ?1";
        self.execute(set, &[&session, &cursor.last_sent, &cursor.draft.as_ref().map(Json)]).map(drop)
    }
}

/// Stored with the session, so the hash need not stay the same between versions.
fn shard_of(key: &SessionKey) -> usize {
    use std::hash::{DefaultHasher, Hash, Hasher};
    if key.kind == SessionKind::Terminal {
        return TERMINAL_SHARD;
    }
    let mut hasher = DefaultHasher::new();
    (key.account, &key.at.chat, &key.at.thread).hash(&mut hasher);
    1 + hasher.finish() as usize % (SHARDS - 1)
}
