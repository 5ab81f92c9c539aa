//! The queue of `/memory` commands that read files or an index, which the transaction that accepts them must not do.

use anyhow::Result;
use channels::Purpose;
use durable::sql::Json;
use durable::{Delivery, SessionId, Signal, Tx, row};

pub const COMMAND_QUEUED: Signal = Signal::topic("memory command", 0);

row! {
    #[derive(Clone)]
    pub struct QueuedCommand {
        id: i64,
        pub session: SessionId,
        pub agent: String,
        /// The scope in which it was given, even if its chat has another by now.
        pub scope: String,
        pub arguments: String,
    }
}

impl QueuedCommand {
    pub fn add(tx: &mut Tx, session: SessionId, scope: &str, reply_to: Option<&str>, arguments: &str) -> Result<()> {
        tx.signal(COMMAND_QUEUED);
        let add = "INSERT INTO memory_commands (session, scope, reply_to, arguments) VALUES (?1, ?2, ?3, ?4)";
        tx.execute(add, &[&session, &scope, &reply_to, &arguments]).map(drop)
    }

    pub fn is_any_waiting(tx: &mut Tx, scope: &str) -> Result<bool> {
        tx.one("SELECT EXISTS (SELECT 1 FROM memory_commands WHERE scope = ?1)", &[&scope])
    }

    /// The oldest of each scope, so that one person's many commands do not hold up another's.
    pub fn next_of_each_scope(tx: &mut Tx) -> Result<Vec<Self>> {
        tx.all(
            "SELECT c.id, c.session, agent, c.scope, arguments FROM memory_commands c JOIN sessions s ON s.id = c.session
             WHERE c.id IN (SELECT MIN(id) FROM memory_commands GROUP BY scope) ORDER BY c.id",
            &[],
        )
    }

    /// After a restore. Each may have been carried out since, and an `add` would bring back what was forgotten after it.
    pub fn drop_all(tx: &mut Tx) -> Result<()> {
        let text = "I have been restored from a backup or repaired, and have dropped a /memory command that was waiting \
                    here. If you still want it, please send it again.";
        let waiting = "SELECT DISTINCT session FROM memory_commands";
        for session in tx.all::<SessionId>(waiting, &[])? {
            if !tx.lock_session(session)?.answers_requests() {
                tx.deliver(session, &Delivery::new(Purpose::Notice, text))?;
            }
        }
        tx.execute("DELETE FROM memory_commands", &[]).map(drop)
    }

    /// Runs `work` and keeps its answer, unless that was done before a crash or by another node.
    pub fn carry_out(&self, tx: &mut Tx, work: impl FnOnce(&mut Tx) -> Result<Delivery>) -> Result<()> {
        let take = "UPDATE memory_commands SET arguments = '' WHERE id = ?1 AND answer IS NULL";
        if tx.execute(take, &[&self.id])? == 1 {
            let answer = work(tx)?;
            tx.execute("UPDATE memory_commands SET answer = ?2 WHERE id = ?1", &[&self.id, &Json(&answer)])?;
        }
        Ok(())
    }

    /// Ends the command, and delivers what `finish` makes of its answer, if it has one.
    pub fn answer(&self, tx: &mut Tx, finish: impl FnOnce(Option<Delivery>) -> Delivery) -> Result<()> {
        let end = "DELETE FROM memory_commands WHERE id = ?1 RETURNING session, reply_to, answer";
        let ended: Option<(SessionId, Option<String>, Option<String>)> = tx.maybe(end, &[&self.id])?;
        let Some((session, reply_to, answer)) = ended else { return Ok(()) };
        // A damaged answer counts as none, and the person is told of a failure.
        let answer = answer.and_then(|json| serde_json::from_str(&json).ok());
        if tx.lock_session(session)?.answers_requests()
            && let Some(request) = reply_to.as_deref().and_then(|id| id.parse().ok())
        {
            return crate::api::reply_to_command(tx, request, &finish(answer));
        }
        tx.deliver(session, &finish(answer).replying_to(reply_to))
    }
}
