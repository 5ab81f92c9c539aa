//! Which files in the folder `received` belong to which session.

use std::collections::BTreeSet;

use anyhow::Result;
use durable::{Session, SessionId, Tx};

use super::ended::HAS_PEOPLE;

/// Notes that a file came to a session, which holds whatever becomes of its message.
pub fn note_received(tx: &mut Tx, session: SessionId, name: &str) -> Result<()> {
    let note = "INSERT INTO received_files (session, name) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    tx.execute(note, &[&session, &name]).map(drop)
}

/// Call this before the entries from `first` on are taken back. Only they tell of the pictures that tools have returned.
pub fn note_received_from(tx: &mut Tx, session: SessionId, first: i64) -> Result<()> {
    shown_in(tx, session, first)?.iter().try_for_each(|name| note_received(tx, session, name))
}

/// The names of all the files that a session has received or shows.
pub fn received_in(tx: &mut Tx, session: SessionId) -> Result<BTreeSet<String>> {
    let mut names = shown_in(tx, session, 0)?;
    names.extend(tx.all::<String>("SELECT name FROM received_files WHERE session = ?1", &[&session])?);
    Ok(names)
}

/// Leaves out the names of the files that another conversation with the same folder shows.
pub fn without_shown_elsewhere(
    tx: &mut Tx,
    session: &Session,
    mut names: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let others = format!("SELECT id FROM sessions WHERE scope = ?1 AND agent = ?2 AND id <> ?3 AND {HAS_PEOPLE}");
    for other in tx.all::<SessionId>(&others, &[&session.scope, &session.agent, &session.id])? {
        if names.is_empty() {
            break;
        }
        for name in shown_in(tx, other, 0)? {
            names.remove(&name);
        }
    }
    Ok(names)
}

/// The names of the files in a session's messages and tools' results, from the entry `first` on, and in those that wait.
fn shown_in(tx: &mut Tx, session: SessionId, first: i64) -> Result<BTreeSet<String>> {
    let bodies = tx.all::<(String, bool)>(
        "SELECT body, kind = 'said' FROM transcript WHERE session = ?1 AND seq >= ?2 AND body LIKE '%received/%'
         UNION ALL SELECT body || COALESCE(enclosed, ''), is_result = 0 FROM inbox WHERE session = ?1",
        &[&session, &first],
    )?;
    // In JSON: a picture, a file's note, and a file that has not been fetched whole. Their names need no escapes.
    // A tool's result may quote another session's note, so only its pictures count.
    let marks = [r#""path":"received/"#, r#"saved as \"received/"#, r#"["received/"#];
    let rests = bodies.iter().flat_map(|(body, is_message)| {
        marks[..if *is_message { marks.len() } else { 1 }].iter().flat_map(move |mark| body.split(mark).skip(1))
    });
    let names = rests.filter_map(|rest| rest.split(['"', '\\']).next());
    Ok(names.filter(|name| !name.contains('/')).map(String::from).collect())
}
