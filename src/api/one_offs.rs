//! Sessions that last for one request to the API: the history that they start with, and their deletion.

use anyhow::Result;
use durable::{Entry, EntryKind, OWNER, SessionId, Tx};
use providers::{Message, Reply, UserMessage};
use tools::Image;

use super::ApiTimer;
use crate::chat_name::ONE_OFF;
use crate::clock::{Millis, SECOND};
use crate::{clock, context, stored_pictures};

/// One-off sessions are deleted in batches, this long after the first of them has ended.
const TIDY_AFTER: Millis = 2 * SECOND;
const TIDY_BATCH: usize = 100;
/// What an entry has besides its text.
const LEAST_ENTRY_BYTES: usize = 20;

/// Gives a new one-off session the last `keep` bytes of its history, with each message clipped to `limit`. It is
/// never summarised.
pub fn seed_session(
    tx: &mut Tx,
    session: SessionId,
    history: &[(Message, Vec<Image>)],
    keep: usize,
    limit: usize,
) -> Result<()> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for (message, pictures) in history.iter().rev() {
        // What we once said may rest on a page that we read, and only the client remembers.
        let untrusted = !matches!(message, Message::User(_)) || !pictures.is_empty();
        let text = tx.clip(OWNER, message.text(), untrusted, limit)?;
        bytes += text.len() + LEAST_ENTRY_BYTES;
        let (kind, message) = match message {
            Message::User(_) => {
                let pictures = stored_pictures::save(tx, session, pictures)?;
                (EntryKind::Said, Message::User(UserMessage { text, pictures, ..UserMessage::default() }))
            }
            _ => (EntryKind::Reply, Message::Assistant(Reply { text, ..Reply::default() })),
        };
        entries.push(Entry { kind, person: OWNER.into(), untrusted, message });
        if bytes > keep {
            break;
        }
    }
    entries.reverse();
    tx.append(session, &entries)?;
    if tx.window(session)?.bytes > keep {
        context::jump(tx, session, keep)?;
    }
    tx.change_window(session, |window| window.compact_after = Millis::MAX)
}

pub fn tidy_soon(tx: &mut Tx) -> Result<()> {
    tx.set_timer_by(&ApiTimer::Tidy, tx.now + TIDY_AFTER)
}

/// Deletes a batch of the one-off sessions that have nothing left to do, and of the requests that have expired.
pub fn tidy_requests(tx: &mut Tx) -> Result<()> {
    let ended: Vec<SessionId> = tx.all(
        "SELECT id FROM sessions s WHERE scope = 'owner' AND account = ?1 AND due_at IS NULL AND claims = 0
            AND NOT EXISTS (SELECT 1 FROM requests WHERE session = s.id AND expires_at IS NULL)
            AND NOT EXISTS (SELECT 1 FROM effects WHERE session = s.id AND open = 1)
            AND NOT EXISTS (SELECT 1 FROM effects WHERE session = s.id AND state = 'unknown' AND checked = 0)
            AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = s.id AND state IN ('deferred', 'parked'))
            AND (NOT EXISTS (SELECT 1 FROM allowances WHERE session = s.id)
                OR id NOT IN (SELECT parent FROM tasks WHERE kind = 'child'))
         LIMIT ?2 /* FOR UPDATE SKIP LOCKED */",
        &[&ONE_OFF, &TIDY_BATCH],
    )?;
    ended.iter().try_for_each(|session| tx.delete_session(*session))?;
    let before = clock::expired_before(tx, 0)?;
    let expired = tx.execute(
        "DELETE FROM requests WHERE id IN (SELECT id FROM requests WHERE expires_at < ?1 LIMIT ?2)",
        &[&before, &TIDY_BATCH],
    )?;
    if expired.max(ended.len()) == TIDY_BATCH { tx.set_timer(&ApiTimer::Tidy, tx.now) } else { Ok(()) }
}
