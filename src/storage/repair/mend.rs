//! Makes the rows that are left agree with each other.

use anyhow::Result;
use durable::{EntryKind, SessionId, Tx};
use providers::Message;

use crate::context;

/// Each table and column that names a row of another table, with that table and its key.
const REFERENCES: &str = "
    SELECT t.name, k.\"from\", k.\"table\", COALESCE(k.\"to\", 'id') FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
    WHERE t.type = 'table'";

/// On SQLite, deletes what belonged to rows that are lost. Returns the tables that this touched.
pub fn drop_orphans(tx: &mut Tx) -> Result<Vec<String>> {
    let mut touched = Vec::new();
    for (table, column, to, key) in tx.all::<(String, String, String, String)>(REFERENCES, &[])? {
        let delete =
            format!("DELETE FROM {table} WHERE {column} NOT IN (SELECT {key} FROM {to}) AND {column} NOT NULL");
        if tx.execute(&delete, &[])? > 0 {
            touched.push(table);
        }
    }
    if !touched.is_empty() {
        touched.extend(drop_orphans(tx)?);
    }
    Ok(touched)
}

/// A model refuses a call without its result, and a result without its call. So a context that has lost an entry
/// starts at the first message after it. Returns the chats in which that happened.
pub fn mend_conversations(tx: &mut Tx) -> Result<Vec<String>> {
    for (table, counter, step, of, key) in
        [("sessions", "next_seq", 1, "transcript", "session"), ("spaces", "revision", 0, "memories", "space")]
    {
        let least = format!("(SELECT MAX(seq) + {step} FROM {of} WHERE {key} = {table}.id)");
        tx.execute(&format!("UPDATE {table} SET {counter} = {least} WHERE {counter} < {least}"), &[])?;
    }
    let mut mended = Vec::new();
    let sessions = "SELECT id, account || ':' || chat, context_start, next_seq FROM sessions ORDER BY id";
    for (session, chat, start, end) in tx.all::<(SessionId, String, i64, i64)>(sessions, &[])? {
        let sound_start = sound_start(tx, session, start, end)?;
        if sound_start != start {
            context::move_start(tx, session, sound_start)?;
            mended.push(chat);
        }
    }
    Ok(mended)
}

/// Also deletes the context's entries that cannot be read.
fn sound_start(tx: &mut Tx, session: SessionId, start: i64, end: i64) -> Result<i64> {
    let entries = "SELECT seq, kind, body FROM transcript WHERE session = ?1 AND seq >= ?2 ORDER BY seq";
    let (mut sound_start, mut expected) = (Some(start), start);
    for (seq, kind, body) in tx.all::<(i64, String, String)>(entries, &[&session, &start])? {
        let Ok((kind, _)) = serde_json::from_value::<EntryKind>(kind.into())
            .and_then(|kind| Ok((kind, serde_json::from_str::<Message>(&body)?)))
        else {
            tx.execute("DELETE FROM transcript WHERE session = ?1 AND seq = ?2", &[&session, &seq])?;
            continue;
        };
        sound_start = sound_start.filter(|_| seq == expected).or((kind == EntryKind::Said).then_some(seq));
        expected = seq + 1;
    }
    Ok(sound_start.filter(|_| expected == end).unwrap_or(end))
}
