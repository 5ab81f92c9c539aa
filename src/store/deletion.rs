//! The one place that deletes a session. Foreign keys refuse it anywhere else, while a row still names the session.

use anyhow::Result;

use super::{Alarm, NO_SCOPE, Tx};
use crate::clock::Millis;

/// Their rows go with the session.
const OWNED: &[&str] =
    &["transcript", "inbox", "compactions", "recalls", "grants", "allowances", "deliveries", "pairings", "parked"];

/// Holds for a row `s` of `sessions` that neither the audit log nor a task names.
const IS_UNNAMED: &str = "NOT EXISTS (SELECT 1 FROM effects WHERE session = s.id)
    AND NOT EXISTS (SELECT 1 FROM tasks WHERE parent = s.id) AND NOT EXISTS (SELECT 1 FROM tasks WHERE payer = s.id)
    AND NOT EXISTS (SELECT 1 FROM tasks WHERE home = s.id) AND NOT EXISTS (SELECT 1 FROM tasks WHERE audience = s.id)
    AND NOT EXISTS (SELECT 1 FROM tasks WHERE worker = s.id)";

impl Tx<'_> {
    /// Deletes a session that has no work under way, and all that is in it. While the audit log or a task names it, its
    /// row stays, empty and with no scope, until the sweep finds it unnamed.
    pub(super) fn delete_session(&mut self, session: i64) -> Result<()> {
        self.close_thread(session)?;
        self.erase_posts(session)?;
        for table in OWNED {
            self.execute(&format!("DELETE FROM {table} WHERE session = ?1"), &[&session])?;
        }
        self.clear_timer(&Alarm::Resume { session })?;
        self.clear_timer(&Alarm::Release { session })?;
        if self.execute(&format!("DELETE FROM sessions AS s WHERE id = ?1 AND {IS_UNNAMED}"), &[&session])? == 0 {
            self.dismiss_unknown_calls(session)?;
            self.execute(
                "UPDATE sessions SET scope = ?2, next_seq = 0, fresh_from = 0, context_start = 0, summarized = 0,
                    filed = 0, bytes = 0, summary = NULL, digest = NULL, instructions = NULL, turn = NULL, due_at = NULL,
                    new_digest = NULL, new_summarized = NULL
                 WHERE id = ?1",
                &[&session, &NO_SCOPE],
            )?;
        }
        Ok(())
    }

    /// Deletes up to `limit` sessions with no scope in which nothing was said, nothing waits, and nothing has happened
    /// since `before`. Returns how many.
    pub(super) fn delete_unused_sessions(&mut self, before: Millis, limit: usize) -> Result<usize> {
        let unused = format!(
            "SELECT id FROM sessions s WHERE scope = ?1 AND next_seq = 0 AND active_at < ?2 AND {IS_UNNAMED}
                AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = s.id)
                AND NOT EXISTS (SELECT 1 FROM deliveries WHERE session = s.id)
                AND NOT EXISTS (SELECT 1 FROM parked WHERE session = s.id)
                AND NOT EXISTS (SELECT 1 FROM posts WHERE session = s.id)
             LIMIT ?3 /* FOR UPDATE SKIP LOCKED */"
        );
        let unused: Vec<i64> = self.all(&unused, &[&NO_SCOPE, &before, &limit])?;
        unused.iter().try_for_each(|session| self.delete_session(*session)).map(|()| unused.len())
    }

    /// Deletes a task that has ended, with its log and its worker.
    pub(super) fn delete_task(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM runs WHERE task = ?1", &[&id])?;
        self.execute("DELETE FROM parked WHERE kind = 'task' AND key = ?1", &[&id.to_string()])?;
        let worker = self.maybe("DELETE FROM tasks WHERE id = ?1 RETURNING worker", &[&id])?.flatten();
        worker.into_iter().try_for_each(|worker| self.delete_session(worker))
    }
}
