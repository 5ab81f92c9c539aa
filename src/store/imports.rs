//! What `import` has brought in.

use std::collections::HashMap;

use anyhow::Result;

use super::Tx;

impl Tx<'_> {
    /// Each key with its mark.
    pub fn imports(&mut self) -> Result<HashMap<String, i64>> {
        self.all::<(String, i64)>("SELECT key, mark FROM imports", &[]).map(HashMap::from_iter)
    }

    pub fn note_import(&mut self, key: &str, mark: i64) -> Result<()> {
        let note = "INSERT INTO imports (key, mark) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET mark = ?2";
        self.execute(note, &[&key, &mark]).map(drop)
    }
}
