//! Keys of what must happen only once, such as accepting an event.

use anyhow::Result;

use crate::Tx;
use crate::clock::Millis;

impl Tx<'_> {
    /// Records a key, and says whether it is new.
    pub fn first_time(&mut self, key: &str) -> Result<bool> {
        self.first_time_noting(key, None)
    }

    /// The same, and if the key is new, `note` is kept with it.
    pub fn first_time_noting(&mut self, key: &str, note: Option<&str>) -> Result<bool> {
        let record = "INSERT INTO seen (key, at, note) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        Ok(self.execute(record, &[&key, &{ self.now }, &note])? == 1)
    }

    /// When a key was recorded, and its note.
    pub fn seen(&mut self, key: &str) -> Result<Option<(Millis, Option<String>)>> {
        self.maybe("SELECT at, note FROM seen WHERE key = ?1", &[&key])
    }

    pub fn set_note(&mut self, key: &str, note: Option<&str>) -> Result<()> {
        self.execute("UPDATE seen SET note = ?2 WHERE key = ?1", &[&key, &note]).map(drop)
    }

    /// Drops the notes that match a `LIKE` pattern, and keeps their keys.
    pub fn drop_notes(&mut self, pattern: &str) -> Result<()> {
        self.execute("UPDATE seen SET note = NULL WHERE note LIKE ?1", &[&pattern]).map(drop)
    }

    /// Whether [`Tx::first_time`] has had this key.
    pub fn has_seen(&mut self, key: &str) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM seen WHERE key = ?1)", &[&key])
    }

    /// Records the time under a key, new or not, so that there is always something to write.
    pub fn touch(&mut self, key: &str) -> Result<()> {
        let touch = "INSERT INTO seen (key, at) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET at = ?2";
        self.execute(touch, &[&key, &{ self.now }]).map(drop)
    }
}
