//! Messages that their sender stopped before the model had answered. The sender's next message may refer to them.

use anyhow::Result;
use durable::{Enclosed, Input, InputId, InputState, SessionId, Tx, Waiting};

use super::transcript::{as_written, own_words};

/// As many as an album has.
const MAX_MESSAGES: usize = 10;
/// The cause of those that were stopped in an earlier conversation. Only `/retry` brings them back.
pub const LEFT_BEHIND: &str = "its conversation has ended";
const REMARK: &str = "[The sender stopped you before you had answered that. Do only what the next message asks.]";

/// Moves the sender's latest stopped messages, up to about `limit` bytes, and their files to the start of a new one.
pub fn prepend_stopped(
    tx: &mut Tx,
    session: SessionId,
    input: &mut Input,
    enclosed: &mut Option<Enclosed>,
    limit: usize,
) -> Result<()> {
    let latest: Vec<Waiting> = tx.all(
        "SELECT id, body, state, enclosed FROM inbox
         WHERE session = ?1 AND state = 'stopped' AND person = ?2 AND is_result = 0 AND COALESCE(cause, '') <> ?3
         ORDER BY id DESC LIMIT ?4",
        &[&session, &input.turn.sender.person, &LEFT_BEHIND, &MAX_MESSAGES],
    )?;
    if latest.is_empty() {
        return Ok(());
    }
    let (mut earlier, files) = (String::new(), enclosed.get_or_insert_default());
    for stopped in latest {
        if !earlier.is_empty() && earlier.len() + stopped.input.text.len() > limit {
            break;
        }
        earlier = format!("{}\n{earlier}", stopped.input.text);
        input.untrusted |= stopped.input.untrusted;
        files.unfetched.splice(..0, stopped.enclosed.unfetched);
        files.pictures.splice(..0, stopped.enclosed.pictures);
    }
    input.text = format!("{earlier}{REMARK}\n{}", input.text);
    if let Some(message) = &input.turn.reply_to {
        tx.first_time(&carrier_key(session, message))?;
    }
    let taken = "SELECT id FROM inbox WHERE session = ?1 AND state = 'stopped' AND person = ?2";
    let taken: Vec<InputId> = tx.all(taken, &[&session, &input.turn.sender.person])?;
    taken.into_iter().try_for_each(|id| tx.discard_input(session, id).map(drop))
}

/// A stored message for people to read: as it was written, and without our remark after stopped messages.
pub fn as_shown(text: &str) -> String {
    let remark = format!("\n{REMARK}\n");
    Vec::from_iter(own_words(text).split(remark.as_str()).map(as_written)).join("\n")
}

/// Whether the message with this id on its platform was given stopped messages, which are then stored nowhere else.
pub fn carries_stopped(tx: &mut Tx, session: SessionId, message: &str) -> Result<bool> {
    tx.has_seen(&carrier_key(session, message))
}

fn carrier_key(session: SessionId, message: &str) -> String {
    format!("carries-stopped:{session}:{message}")
}

/// A fresh conversation must not begin with what was stopped in the one before.
pub fn leave_stopped_behind(tx: &mut Tx, session: SessionId) -> Result<()> {
    let stopped = "SELECT id FROM inbox WHERE session = ?1 AND state = 'stopped' AND COALESCE(cause, '') <> ?2";
    let stopped: Vec<InputId> = tx.all(stopped, &[&session, &LEFT_BEHIND])?;
    stopped.into_iter().try_for_each(|id| tx.set_aside(id, InputState::Stopped, LEFT_BEHIND))
}
