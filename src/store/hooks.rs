//! How many events each webhook has let in today.

use anyhow::Result;

use super::Tx;

impl Tx<'_> {
    /// Also locks the hook, so that its events are dealt with one at a time.
    pub fn hook_events(&mut self, hook: &str, day: &str) -> Result<u32> {
        self.one(
            "INSERT INTO hooks (name, day, events) VALUES (?1, ?2, 0) ON CONFLICT (name) DO UPDATE
             SET day = ?2, events = CASE hooks.day WHEN ?2 THEN hooks.events ELSE 0 END RETURNING events",
            &[&hook, &day],
        )
    }

    pub fn count_hook_event(&mut self, hook: &str) -> Result<()> {
        self.execute("UPDATE hooks SET events = events + 1 WHERE name = ?1", &[&hook]).map(drop)
    }

    /// Whether [`Tx::first_time`] has had this key.
    pub fn has_seen(&mut self, key: &str) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM seen WHERE key = ?1)", &[&key])
    }
}
