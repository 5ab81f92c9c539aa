//! An episode is the summary of a stretch of conversation, kept as a memory.

use anyhow::Result;
use durable::sql::Json;
use durable::{SessionId, Tx};

use super::catalogue;
use super::catalogue::{Source, SpaceId};
use super::transcripts::conversation_of;
use crate::context;

pub struct Episode {
    space: SpaceId,
    pub key: String,
    /// The last entry that it tells of.
    pub last: i64,
}

/// Those of its present scope.
pub fn episodes_of(tx: &mut Tx, session: SessionId) -> Result<Vec<Episode>> {
    let episodes = tx.all(
        "SELECT space, key, source FROM memories WHERE kind = 'episode' AND conversation = ?2 AND source IS NOT NULL
            AND space = (SELECT p.id FROM spaces p JOIN sessions s ON s.agent = p.agent AND s.scope = p.scope
                         WHERE s.id = ?1)",
        &[&session, &conversation_of(session)],
    )?;
    let episode = |(space, key, Json(source))| match source {
        Source::Transcript { last, .. } => Some(Episode { space, key, last }),
        Source::Episodes(_) => None,
    };
    Ok(episodes.into_iter().filter_map(episode).collect())
}

/// Has a session's summary written anew, from the last episode that knows nothing of the entry `changed`.
pub fn summarise_without(tx: &mut Tx, session: SessionId, changed: i64) -> Result<bool> {
    context::summarise_anew(tx, session, changed, |tx, range| {
        let episodes = episodes_of(tx, session)?.into_iter().filter(|episode| range.contains(&episode.last));
        let Some(Episode { space, key, last }) = episodes.max_by_key(|episode| episode.last) else { return Ok(None) };
        Ok(Some((catalogue::find_entry(tx, space, &key)?.map(|stored| stored.entry.text), last + 1)))
    })
}
