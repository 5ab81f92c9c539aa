//! Keys of what must happen only once, such as accepting an event.

use anyhow::Result;

use crate::Tx;

impl Tx<'_> {
    /// Records a key, and says whether it is new.
    pub fn first_time(&mut self, key: &str) -> Result<bool> {
        let record = "INSERT INTO seen (key, at) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.execute(record, &[&key, &{ self.now }])? == 1)
    }

    /// Whether [`Tx::first_time`] has had this key.
    pub fn has_seen(&mut self, key: &str) -> Result<bool> {
        self.one("SELECT EXISTS (SELECT 1 FROM seen WHERE key = ?1)", &[&key])
    }

    /// Records the time under a key, new or not, so that there is always something to write.
    pub(crate) fn touch(&mut self, key: &str) -> Result<()> {
        let touch = "INSERT INTO seen (key, at) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET at = ?2";
        self.execute(touch, &[&key, &{ self.now }]).map(drop)
    }
}
