//! Loading a session's window, and moving it on when it is full.

use anyhow::Result;
use durable::sql::Json;
use durable::{EntryKind, SessionId, Tx, Window};
use providers::Message;

use super::earlier_calls;
use super::earlier_calls::EarlierCall;
use crate::conversations::{FROM_MEMORY, own_words};

const SO_FAR: &str = "a summary of this conversation so far. memory_search finds the exact words";
const BEGUN: &str = "You have already worked on what follows, so repeat no action without checking.";
const NOT_SHOWN: &str = "[Earlier messages of this conversation are no longer shown.]";

/// A session's context as it is stored. The step parses it, after its claim has been counted.
#[derive(Debug, Default)]
pub struct StoredContext {
    /// What stands in for the entries before it, and whether that is untrusted text.
    pub summary: Option<(String, bool)>,
    /// What the turn in which it starts has done before that.
    pub earlier_calls: Vec<EarlierCall>,
    /// Each entry's outside flag, and its message as JSON.
    pub entries: Vec<(bool, String)>,
    pub next_seq: i64,
    pub bytes: usize,
}

/// Reads at most `budget` bytes, or else just the last step. A context that has outgrown them jumps forward to half
/// of that, and then grows again by appending only, which is what keeps a provider's prefix cache valid.
pub fn load_context(tx: &mut Tx, session: SessionId, budget: usize) -> Result<StoredContext> {
    let mut window = tx.window(session)?;
    if window.bytes > budget && last_calls(tx, session, &window)? != Some(window.start) {
        jump(tx, session, budget / 2)?;
        window = tx.window(session)?;
    }
    let entries = tx.all(
        "SELECT outside, body FROM transcript WHERE session = ?1 AND seq >= ?2 ORDER BY seq",
        &[&session, &window.start],
    )?;
    let summary = window.summary.map(|summary| (summary, window.summary_untrusted));
    let earlier_calls =
        if summary.is_some() { earlier_calls::earlier_calls(tx, session, window.start)? } else { Vec::new() };
    Ok(StoredContext { summary, earlier_calls, entries, next_seq: window.next_seq, bytes: window.bytes })
}

/// Moves the context's start forward until at most `keep` bytes remain. The last step may have twice that, and any
/// size if it has calls, since a model that sees a request but not its own calls would make them again. Only if
/// nothing else is left does that step go too, and then its calls are listed.
pub fn jump(tx: &mut Tx, session: SessionId, keep: usize) -> Result<()> {
    let window = tx.window(session)?;
    let cut = match find_cut(tx, session, &window, keep)? {
        None => tx.one(
            "SELECT MAX(seq) FROM transcript WHERE session = ?1 AND seq > ?2 AND start >= ?3 AND kind <> 'result'",
            &[&session, &window.start, &window.end_bytes.saturating_sub(2 * keep)],
        )?,
        cut => cut,
    };
    let cut = match cut {
        None => last_calls(tx, session, &window)?.filter(|seq| *seq > window.start),
        cut => cut,
    };
    move_start(tx, session, cut.unwrap_or(window.next_seq))
}

/// The context's last step, if that is a reply with calls.
fn last_calls(tx: &mut Tx, session: SessionId, window: &Window) -> Result<Option<i64>> {
    let last: Option<(i64, String)> = tx.maybe(
        "SELECT seq, body FROM transcript WHERE session = ?1 AND seq >= ?2 AND kind <> 'result'
         ORDER BY seq DESC LIMIT 1",
        &[&session, &window.start],
    )?;
    let has_calls = |body| matches!(serde_json::from_str(body), Ok(Message::Assistant(it)) if !it.calls.is_empty());
    Ok(last.as_ref().filter(|(_, body)| has_calls(body)).map(|(seq, _)| *seq))
}

/// The first entry from which at most `keep` bytes remain: a message if one is in reach, else a reply, and so
/// never one between a call and its result.
pub fn find_cut(tx: &mut Tx, session: SessionId, window: &Window, keep: usize) -> Result<Option<i64>> {
    tx.maybe(
        "SELECT seq FROM transcript WHERE session = ?1 AND seq > ?2 AND start >= ?3 AND kind <> 'result'
         ORDER BY kind <> 'said', seq LIMIT 1",
        &[&session, &window.start, &window.end_bytes.saturating_sub(keep)],
    )
}

/// Also writes what stands in for the entries before `start`: the digest, and word of what that lacks.
pub fn move_start(tx: &mut Tx, session: SessionId, start: i64) -> Result<()> {
    let Window { digest, summarized, summary_untrusted: mut untrusted, next_seq, .. } = tx.window(session)?;
    let mut parts = Vec::from_iter(digest.map(|digest| format!("{FROM_MEMORY}: {SO_FAR}]\n{digest}")));
    parts.extend((summarized < start).then(|| NOT_SHOWN.to_owned()));
    let (kind, in_turn, skips_untrusted): (Option<EntryKind>, bool, bool) = tx.one(
        "SELECT (SELECT kind FROM transcript WHERE session = ?1 AND seq = ?2), turn IS NOT NULL,
            EXISTS (SELECT 1 FROM transcript WHERE session = ?1 AND seq >= ?3 AND seq < ?2 AND outside = 1)
         FROM sessions WHERE id = ?1",
        &[&session, &start, &summarized],
    )?;
    // What remains was written under that text, and may repeat it.
    untrusted |= skips_untrusted;
    // If the cut falls within a turn, its request is carried over.
    if kind != Some(EntryKind::Said) && (start < next_seq || in_turn) {
        let request = "SELECT body, outside FROM transcript
                       WHERE session = ?1 AND seq < ?2 AND kind = 'said'
                          AND seq >= (SELECT fresh_from FROM sessions WHERE id = ?1)
                       ORDER BY seq DESC LIMIT 1";
        if let Some::<(Json<Message>, bool)>((Json(request), flag)) = tx.maybe(request, &[&session, &start])? {
            parts.push(format!("{BEGUN} The last request was:\n{}", own_words(request.text())));
            untrusted |= flag;
        }
    }
    let summary = (!parts.is_empty()).then(|| parts.join("\n\n"));
    tx.change_window(session, |it| (it.start, it.summary, it.summary_untrusted) = (start, summary, untrusted))
}
