//! Where entries were shown to the model, so that forgetting can follow them.

use anyhow::Result;
use durable::{Feature, SessionId, Table, Tx};

use super::catalogue::SpaceId;
use super::prompt_facts;

/// Keeps the record of where entries were shown in step with the transcripts.
pub struct MemoryFeature;

impl Feature for MemoryFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table::named("memory_commands").of_session(), Table::named("prompt_facts").of_session()] }
    }

    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        prompt_facts::drop_places(tx, session)?;
        tx.execute("DELETE FROM recalls WHERE session = ?1", &[&session]).map(drop)
    }

    /// What is forgotten later must be found in the copy too.
    fn window_copied(&self, tx: &mut Tx, from: SessionId, to: SessionId, shift: i64) -> Result<()> {
        let start = tx.window(from)?.start;
        copy_recalls(tx, from, start..i64::MAX, to, shift)
    }
}

/// The numbers of those that may have a line of a recall or of a search's result.
pub fn seqs_that_show_entries(tx: &mut Tx, session: SessionId) -> Result<Vec<i64>> {
    tx.all("SELECT seq FROM transcript WHERE session = ?1 AND body LIKE '%- (%'", &[&session])
}

/// Records that these entries, each as (space, key), were shown in the turn of the session's latest entry.
pub fn note_shown(tx: &mut Tx, session: SessionId, shown: &[(SpaceId, String)]) -> Result<()> {
    for (space, key) in shown {
        tx.execute(
            "INSERT INTO recalls (space, key, session, seq)
             VALUES (?1, ?2, ?3, (SELECT next_seq - 1 FROM sessions WHERE id = ?3)) ON CONFLICT DO NOTHING",
            &[space, key, &session],
        )?;
    }
    Ok(())
}

/// Where an entry was shown, as (session, seq).
pub fn shown_in(tx: &mut Tx, space: SpaceId, key: &str) -> Result<Vec<(SessionId, i64)>> {
    tx.all("SELECT session, seq FROM recalls WHERE space = ?1 AND key = ?2", &[&space, &key])
}

/// For entries that have been copied to the session `to`, where their numbers are greater by `shift`.
pub fn copy_recalls(tx: &mut Tx, from: SessionId, seqs: std::ops::Range<i64>, to: SessionId, shift: i64) -> Result<()> {
    tx.execute(
        "INSERT INTO recalls (space, key, session, seq) SELECT space, key, ?1, seq + ?2 FROM recalls
         WHERE session = ?3 AND seq >= ?4 AND seq < ?5",
        &[&to, &shift, &from, &seqs.start, &seqs.end],
    )
    .map(drop)
}
