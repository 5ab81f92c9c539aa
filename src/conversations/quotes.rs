//! Whether a message of ours, which someone quotes, was written with no untrusted text in view.

use anyhow::Result;
use channels::Address;
use durable::{Input, InputKind, SessionId, Tx};
use providers::Message;

/// How far back in a session the quoted message is looked for.
const RECENT_ENTRIES: i64 = 500;

/// Whether `quote` is from a trusted answer, or a task's trusted message, in this thread or in its chat. What is not
/// found may repeat a page, and so may what is damaged.
pub fn is_from_trusted_answer(tx: &mut Tx, account: &str, at: &Address, quote: &str) -> Result<bool> {
    let sessions = "SELECT id, next_seq FROM sessions WHERE account = ?1 AND chat = ?2 AND thread IN ('', ?3)";
    let sessions: Vec<(SessionId, i64)> = tx.all(sessions, &[&account, &at.chat, &at.thread])?;
    for (session, next_seq) in sessions {
        // A task's message waits as a note until the next step.
        let waiting: Vec<String> =
            tx.all("SELECT body FROM inbox WHERE session = ?1 AND state = 'quiet'", &[&session])?;
        let is_its_note = |it: Input| it.kind == InputKind::RelayedEvent && !it.untrusted && has_words(&it.text, quote);
        if waiting.iter().any(|body| serde_json::from_str::<Input>(body).is_ok_and(is_its_note)) {
            return Ok(true);
        }
        let trusted = "SELECT body FROM transcript WHERE session = ?1 AND seq >= ?2
                       AND kind IN ('reply', 'event') AND outside = 0 AND steered = 0 ORDER BY seq DESC";
        let first = next_seq - RECENT_ENTRIES;
        let trusted: Vec<String> = tx.all(trusted, &[&session, &first])?;
        if trusted.iter().any(|body| serde_json::from_str::<Message>(body).is_ok_and(|it| has_words(it.text(), quote)))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `text` has all the words of `quote`, in order. A platform drops Markdown's marks and the targets of links,
/// and a quotation may be only a part.
fn has_words(text: &str, quote: &str) -> bool {
    let is_gap = |c: char| !c.is_alphanumeric();
    let mut written = text.split(is_gap);
    quote.split(is_gap).filter(|word| !word.is_empty()).all(|word| written.any(|it| it == word))
}
