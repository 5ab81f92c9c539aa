//! Setting a window anew, over a conversation that has been resumed or has lost entries.

use std::ops::Range;

use anyhow::Result;
use durable::{SessionId, Tx};

use super::{cancel_compaction, move_start};
use crate::conversations::Digest;

/// About this much of a conversation's end is copied or summarised again, so that either has a bounded cost.
const REACH_BYTES: usize = 1 << 20;

/// The first of these entries that is in reach. Unless all are, it is a person's message.
pub fn first_in_reach(tx: &mut Tx, session: SessionId, seqs: Range<i64>) -> Result<i64> {
    let beyond = tx.maybe(
        "SELECT seq FROM transcript WHERE session = ?1 AND seq >= ?2 AND seq < ?3 AND kind = 'said'
            AND start + ?4 < (SELECT start FROM transcript WHERE session = ?1 AND seq = ?3 - 1)
         ORDER BY seq DESC LIMIT 1",
        &[&session, &seqs.start, &seqs.end, &REACH_BYTES],
    )?;
    Ok(beyond.unwrap_or(seqs.start))
}

/// Shows the present conversation as `digest` and the entries after it. If those are too many, the next step jumps over
/// some and has them summarised.
pub fn reopen(tx: &mut Tx, session: SessionId, digest: Option<Digest>) -> Result<()> {
    cancel_compaction(tx, session)?;
    let window = tx.window(session)?;
    let unsummarised = digest.as_ref().map_or(0, |digest| digest.end).max(window.fresh_from);
    let summarized = first_in_reach(tx, session, unsummarised..window.next_seq)?;
    tx.change_window(session, |window| {
        window.restart_at(summarized);
        (window.new_digest, window.new_summarized) = (None, None);
        window.summary_untrusted = digest.as_ref().is_some_and(|digest| digest.untrusted);
        window.digest = digest.map(|digest| digest.text);
    })?;
    // A result cannot be shown without its call.
    let start = "SELECT seq FROM transcript WHERE session = ?1 AND seq >= ?2 AND kind <> 'result' ORDER BY seq LIMIT 1";
    let start = tx.maybe(start, &[&session, &summarized])?;
    move_start(tx, session, start.unwrap_or(window.next_seq))
}
