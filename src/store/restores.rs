//! A store that has come back from a backup, or was repaired after a loss. Whatever it shows as unfinished may have been
//! finished since, and it knows nothing of what came after, so none of that goes on by itself.

use anyhow::Result;
use channels::Purpose;
use tools::Output;

use super::sql::{Json, row};
use super::{API, Delivery, EffectState, Input, ONE_OFF, ResultOf, Tx, WORKERS};
use crate::clock::Millis;

const CAUSE: &str = "the store was restored or repaired, and this may have been dealt with already";
/// Buttons in chats, and servers, hold ids that were given out since the backup. They must not come to mean others.
const IDS_SKIPPED: i64 = 1_000_000;
const TABLES_WITH_PUBLIC_IDS: &[&str] = &["effects", "invocations", "runs"];

row! {
    /// The latest restore.
    #[derive(Clone, Copy)]
    pub struct Restore {
        pub taken_at: Millis,
        pub at: Millis,
        /// When a daemon first ran on it. Until then the one that was backed up may have been running too.
        pub resumed_at: Option<Millis>,
    }
}

impl Tx<'_> {
    pub fn last_restore(&mut self) -> Result<Option<Restore>> {
        self.maybe("SELECT taken_at, at, resumed_at FROM restored", &[])
    }

    pub fn resume_after_restore(&mut self) -> Result<()> {
        self.execute("UPDATE restored SET resumed_at = ?1", &[&{ self.now }]).map(drop)
    }

    /// Stops all three queues, and tells the chats in which that leaves something unanswered.
    pub fn set_all_aside(&mut self, taken_at: Millis) -> Result<()> {
        let interrupted: Vec<i64> = self.all(
            "SELECT id FROM sessions WHERE account NOT IN (?1, ?2, ?3) AND (turn IS NOT NULL
                OR id IN (SELECT session FROM inbox WHERE state IN ('ready', 'awaited', 'deferred'))
                OR id IN (SELECT session FROM effects WHERE open = 1)
                OR id IN (SELECT parent FROM tasks WHERE kind = 'child' AND ended = 0))",
            &[&WORKERS, &API, &ONE_OFF],
        )?;
        // A request keeps its key, so a client that sends it again does not start it again.
        let asking = self.all("SELECT DISTINCT session FROM requests WHERE expires_at IS NULL", &[])?;
        asking.into_iter().try_for_each(|session| self.stop_requests(session))?;
        self.warn_the_model()?;
        self.park_deliveries()?;
        self.end_open_effects()?;
        self.park_inputs()?;
        self.evict_earlier(None)?;
        // Each of these works once, and may have.
        for table in ["pairings", "invitations", "notifications"] {
            self.execute(&format!("DELETE FROM {table}"), &[])?;
        }
        self.execute("DELETE FROM restored", &[])?;
        self.execute("INSERT INTO restored (id, taken_at, at) VALUES (1, ?1, ?2)", &[&taken_at, &{ self.now }])?;

        let text = "I have been restored from a backup or repaired, and cannot tell whether I finished my work here, so \
                    I have set it aside. If a message is still unanswered, /retry takes it up again.";
        interrupted.into_iter().try_for_each(|chat| self.deliver(chat, &Delivery::new(Purpose::Notice, text)))
    }

    pub fn skip_ids_on_sqlite(&mut self) -> Result<()> {
        TABLES_WITH_PUBLIC_IDS.iter().try_for_each(|table| {
            let last = self.maybe("SELECT seq FROM sqlite_sequence WHERE name = ?1", &[table])?;
            self.set_last_id(table, last.unwrap_or(0_i64).saturating_add(IDS_SKIPPED))
        })
    }

    pub(super) fn skip_ids_on_postgres(&mut self) -> Result<()> {
        let skip = "SELECT setval(ids, nextval(ids) + ?2) FROM pg_get_serial_sequence(?1, 'id') AS ids";
        TABLES_WITH_PUBLIC_IDS.iter().try_for_each(|table| self.one::<i64>(skip, &[table, &IDS_SKIPPED]).map(drop))
    }

    /// At its next turn it will see work that has no end, and would otherwise go on with it.
    fn warn_the_model(&mut self) -> Result<()> {
        let text = "[steadyclaw was restored from a backup or repaired, and cannot tell whether this work was \
                    finished. Do not go on with it unless you are asked to.]";
        let in_turn = "SELECT id, turn FROM sessions WHERE turn IS NOT NULL AND account <> ?1";
        for (chat, Json(turn)) in self.all(in_turn, &[&WORKERS])? {
            let note = Input { turn, text: text.into(), outside: false, result_of: Some(ResultOf::task(0)) };
            self.leave_note(chat, 0, &note)?;
        }
        Ok(())
    }

    fn park_deliveries(&mut self) -> Result<()> {
        self.execute("DELETE FROM deliveries WHERE is_draft = 1 OR account = ?1", &[&WORKERS])?;
        self.execute(
            "UPDATE deliveries SET parked = 1, maybe_sent = 1, cause = ?1, since = ?2, due_at = NULL, epoch = NULL,
                claims = 0 WHERE parked = 0",
            &[&CAUSE, &{ self.now }],
        )?;
        // A draft that stood in a chat has since become the answer, and must not be written over.
        // And what follows the last message that we know of is no attempt at our next.
        self.execute(
            "UPDATE sessions SET draft = NULL, last_sent = NULL WHERE COALESCE(draft, last_sent) IS NOT NULL",
            &[],
        )
        .map(drop)
    }

    fn end_open_effects(&mut self) -> Result<()> {
        let unknown = Output::failed(
            "Outcome unknown: steadyclaw was restored from a backup or repaired, and has no record of how this ended. It \
             may or may not have taken effect. Check before going on; the same call now needs approval.",
        );
        let unread =
            Output::failed("No result: steadyclaw was restored from a backup or repaired, and has no record of one.");
        self.execute("UPDATE effects SET report = 'quiet' WHERE open = 1 AND report IS NOT NULL", &[])?;
        // The last first, or those behind an unknown call would be said not to have run.
        for (id, read_only) in self.all("SELECT id, read_only FROM effects WHERE open = 1 ORDER BY id DESC", &[])? {
            match read_only {
                true => self.end_effect(id, EffectState::Cancelled, &unread)?,
                false => self.end_effect(id, EffectState::Unknown, &unknown)?,
            }
        }
        Ok(())
    }

    /// The results that a turn was waiting for are kept for the next one, and cause none.
    fn park_inputs(&mut self) -> Result<()> {
        self.execute(
            "UPDATE inbox SET state = CASE state WHEN 'awaited' THEN 'quiet' ELSE 'parked' END, cause = ?1, since = ?2
             WHERE state IN ('ready', 'awaited', 'deferred')",
            &[&CAUSE, &{ self.now }],
        )?;
        self.execute(
            "UPDATE sessions SET turn = NULL, due_at = NULL, epoch = NULL, claims = 0, failures = 0, broken_streams = 0
             WHERE turn IS NOT NULL OR due_at IS NOT NULL OR epoch IS NOT NULL",
            &[],
        )
        .map(drop)
    }

    /// About when the store was last written to.
    pub fn last_activity(&mut self) -> Result<Millis> {
        self.one("SELECT COALESCE(MAX(active_at), ?1) FROM sessions", &[&{ self.now }])
    }

    pub fn open_tasks(&mut self) -> Result<Vec<i64>> {
        self.all("SELECT id FROM tasks WHERE ended = 0 ORDER BY id", &[])
    }
}
