//! What the core knows of each table, so that old rows expire and none outlives its session.

use anyhow::Result;

use crate::clock::{DAY, MINUTE, Millis};
use crate::{Signal, Tx};

/// Longer than any platform repeats an event.
pub const MONTH: Millis = 30 * DAY;
/// How long a call that has ended is kept.
pub const AUDIT_PERIOD: Millis = 90 * DAY;

/// A delivery's time is part of its key against repeats, so it stays while an attempt is in doubt.
const IN_DOUBT: &str = "parked = 0 AND (maybe_sent = 1 OR epoch IS NOT NULL)";

const CORE: &[Table] = &[
    Table { key: "key", stamp: Some("at"), expiry: Some((MONTH, "TRUE")), ..Table::named("seen") },
    Table { key: "name", stamp: Some("at"), expiry: Some((MONTH, "TRUE")), ..Table::named("blobs") },
    Table { stamp: Some("active_at"), is_queue: true, ..Table::named("sessions") },
    Table { expiry: Some((AUDIT_PERIOD, "open = 0")), keeps_session: &["session"], ..Table::queue("effects") },
    Table { expiry: Some((MONTH, "parked = 1")), keeps_stamp: IN_DOUBT, ..Table::queue("deliveries").of_session() },
    Table { expiry: Some((MONTH, "state IN ('parked', 'stopped', 'quiet')")), ..Table::stamped("inbox") },
];

/// What the core must know of a table to keep it tidy.
#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    /// The column that tells its rows apart.
    pub key: &'static str,
    /// The column with the time from which a row grows old.
    pub stamp: Option<&'static str>,
    /// A condition in SQL for the rows whose stamp must not change.
    pub keeps_stamp: &'static str,
    /// The age at which a row is deleted, and a condition in SQL that it must meet too.
    pub expiry: Option<(Millis, &'static str)>,
    /// Its rows are deleted with the session that their column `session` names.
    pub goes_with_session: bool,
    /// The columns that keep the session which they name from being deleted.
    pub keeps_session: &'static [&'static str],
    /// Its rows have a `due_at`, at which a dispatcher claims them.
    pub is_queue: bool,
}

impl Table {
    pub const fn named(name: &'static str) -> Self {
        let (stamp, expiry, goes_with_session, is_queue) = (None, None, false, false);
        Self { name, key: "id", stamp, keeps_stamp: "FALSE", expiry, goes_with_session, keeps_session: &[], is_queue }
    }

    /// One whose rows grow old from their column `since`.
    pub const fn stamped(name: &'static str) -> Self {
        Self { stamp: Some("since"), ..Self::named(name) }
    }

    const fn queue(name: &'static str) -> Self {
        Self { is_queue: true, ..Self::stamped(name) }
    }

    pub const fn of_session(self) -> Self {
        Self { goes_with_session: true, ..self }
    }
}

impl Tx<'_> {
    pub(crate) fn tables(&mut self) -> impl Iterator<Item = &'static Table> + use<> {
        CORE.iter().chain(self.features.iter().flat_map(|feature| feature.tables()))
    }

    /// Deletes up to `limit` expired rows of each table, and returns the largest count. `older_than` turns an age into the
    /// time before which rows surely have it.
    pub fn delete_expired(
        &mut self,
        older_than: impl Fn(&mut Tx, Millis) -> Result<Millis>,
        limit: usize,
    ) -> Result<usize> {
        let mut most = 0;
        for Table { name, key, stamp, expiry, .. } in self.tables() {
            let Some((stamp, (age, condition))) = stamp.zip(*expiry) else { continue };
            let expired = format!("SELECT {key} FROM {name} WHERE {condition} AND {stamp} < ?1 LIMIT ?2");
            let before = older_than(self, age)?;
            most =
                most.max(self.execute(&format!("DELETE FROM {name} WHERE {key} IN ({expired})"), &[&before, &limit])?);
        }
        Ok(most)
    }

    /// Rows with a time after `horizon` were written while the clock was ahead. From now on they grow old like new ones.
    pub fn restamp(&mut self, horizon: Millis) -> Result<()> {
        for Table { name, stamp, keeps_stamp, .. } in self.tables() {
            let Some(stamp) = stamp else { continue };
            let restamp = format!("UPDATE {name} SET {stamp} = ?1 WHERE {stamp} > ?2 AND NOT ({keeps_stamp})");
            self.execute(&restamp, &[&{ self.now }, &horizon])?;
        }
        Ok(())
    }

    /// Makes all queued work due that is over a minute off, since the clock may have been set back. If a long wait was
    /// intended, the next attempt fails and starts that wait again.
    pub fn follow_clock(&mut self) -> Result<()> {
        self.tell_features(|feature, tx| feature.clock_set_back(tx))?;
        for Table { name, .. } in self.tables().filter(|table| table.is_queue) {
            let hurry = format!("UPDATE {name} SET due_at = ?1 WHERE due_at > ?2");
            if self.execute(&hurry, &[&{ self.now }, &(self.now + MINUTE)])? > 0 {
                self.signal(Signal::Rescan);
            }
        }
        Ok(())
    }
}
