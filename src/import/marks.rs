//! What `import` has brought in.

use std::collections::HashMap;

use anyhow::Result;
use durable::Tx;

/// Each key with its mark.
pub fn list_imports(tx: &mut Tx) -> Result<HashMap<String, i64>> {
    tx.all::<(String, i64)>("SELECT key, mark FROM imports", &[]).map(HashMap::from_iter)
}

pub fn note_import(tx: &mut Tx, key: &str, mark: i64) -> Result<()> {
    let note = "INSERT INTO imports (key, mark) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET mark = ?2";
    tx.execute(note, &[&key, &mark]).map(drop)
}
