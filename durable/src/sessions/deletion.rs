//! Deleting a session with all that is in it.

use anyhow::Result;

use super::NO_SCOPE;
use crate::{SessionId, SessionTimer, Table, Tx};

impl Tx<'_> {
    /// Deletes all that was said in a session, and all that waits to be read there. Its numbers are not used again.
    pub fn clear_transcript(&mut self, session: SessionId) -> Result<()> {
        self.tell_features(|feature, tx| feature.transcript_cleared(tx, session))?;
        self.clear_inbox(session)?;
        self.execute("DELETE FROM transcript WHERE session = ?1", &[&session])?;
        let clear =
            "UPDATE sessions SET filed = next_seq, instructions = NULL, new_digest = NULL, new_summarized = NULL
                     WHERE id = ?1";
        self.execute(clear, &[&session]).map(drop)
    }

    /// Deletes a session that has no work under way, and all that is in it. While a row of another table keeps it, it stays
    /// empty and with no scope, and can be deleted again later.
    pub fn delete_session(&mut self, session: SessionId) -> Result<()> {
        self.tell_features(|feature, tx| feature.conversation_ended(tx, session))?;
        self.clear_transcript(session)?;
        for Table { name, .. } in self.tables().filter(|table| table.goes_with_session) {
            self.execute(&format!("DELETE FROM {name} WHERE session = ?1"), &[&session])?;
        }
        self.clear_timer(&SessionTimer::Resume { session })?;
        self.clear_timer(&SessionTimer::Release { session })?;
        let is_free = self.is_kept_by_no_table();
        if self.execute(&format!("DELETE FROM sessions AS s WHERE id = ?1{is_free}"), &[&session])? == 0 {
            self.dismiss_unknown_calls(session)?;
            self.execute(
                "UPDATE sessions SET scope = ?2, next_seq = 0, fresh_from = 0, context_start = 0, summarized = 0,
                    filed = 0, bytes = 0, summary = NULL, digest = NULL, turn = NULL, due_at = NULL WHERE id = ?1",
                &[&session, &NO_SCOPE],
            )?;
        }
        Ok(())
    }

    /// Conditions in SQL that hold for a row `s` of `sessions` which no other row keeps.
    pub fn is_kept_by_no_table(&mut self) -> String {
        let named = self.tables().flat_map(|table| table.keeps_session.iter().map(|column| (table.name, column)));
        named.map(|(table, column)| format!(" AND NOT EXISTS (SELECT 1 FROM {table} WHERE {column} = s.id)")).collect()
    }
}
