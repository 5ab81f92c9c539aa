//! A store that has come back from a backup, or was repaired after a loss. Whatever it shows as unfinished may have been
//! finished since, and it knows nothing of what came after, so none of that goes on by itself.

use anyhow::Result;
use channels::Purpose;
use durable::sql::Json;
use durable::{Delivery, Input, InputKind, SessionId, Tx};

use super::transfer;
use crate::chat_name::WORKERS;
use crate::clock::Millis;
use crate::memory::QueuedCommand;
use crate::{access, api, conversations, devices, rap};

pub const CAUSE: &str = "the store was restored or repaired, and this may have been dealt with already";
/// Buttons in chats, and servers, hold ids that were given out since the backup. They must not come to mean others.
const IDS_SKIPPED: i64 = 1_000_000;
const TABLES_WITH_PUBLIC_IDS: &[&str] = &["effects", "invocations", "runs", "stretches"];

/// Stops all work, and tells the chats in which that leaves something unanswered.
pub fn set_all_aside(tx: &mut Tx, taken_at: Millis) -> Result<()> {
    let interrupted: Vec<SessionId> = tx.all(
        "SELECT id FROM sessions WHERE kind IN ('chat', 'terminal', 'hosted') AND (turn IS NOT NULL
            OR id IN (SELECT session FROM inbox WHERE state IN ('ready', 'awaited', 'deferred'))
            OR id IN (SELECT session FROM effects WHERE open = 1)
            OR id IN (SELECT parent FROM tasks WHERE kind = 'child' AND ended = 0))",
        &[],
    )?;
    // A request keeps its key, so a client that sends it again does not start it again.
    let asking = tx.all("SELECT DISTINCT session FROM requests WHERE expires_at IS NULL", &[])?;
    asking.into_iter().try_for_each(|session| api::stop_requests(tx, session))?;
    warn_the_model(tx)?;
    tx.park_everything(
        CAUSE,
        "steadyclaw was restored from a backup or repaired, and has no record of how this ended",
    )?;
    // Each of these works once, and may have been used.
    access::drop_pairing_codes(tx)?;
    devices::drop_invitations(tx)?;
    rap::drop_notifications(tx)?;
    QueuedCommand::drop_all(tx)?;
    conversations::record_restore(tx, taken_at)?;

    let text = "I have been restored from a backup or repaired, and cannot tell whether I finished my work here, so \
                I have set it aside. If a message is still unanswered, /retry takes it up again.";
    interrupted.into_iter().try_for_each(|chat| tx.deliver(chat, &Delivery::new(Purpose::Notice, text)))
}

pub fn skip_ids_on_sqlite(tx: &mut Tx) -> Result<()> {
    TABLES_WITH_PUBLIC_IDS.iter().try_for_each(|table| {
        let last = tx.maybe("SELECT seq FROM sqlite_sequence WHERE name = ?1", &[table])?;
        transfer::set_last_id(tx, table, last.unwrap_or(0_i64).saturating_add(IDS_SKIPPED))
    })
}

pub fn skip_ids_on_postgres(tx: &mut Tx) -> Result<()> {
    let skip = "SELECT setval(ids, nextval(ids) + ?2) FROM pg_get_serial_sequence(?1, 'id') AS ids";
    TABLES_WITH_PUBLIC_IDS.iter().try_for_each(|table| tx.one::<i64>(skip, &[table, &IDS_SKIPPED]).map(drop))
}

/// At its next turn it will see work that has no end, and would otherwise go on with it.
fn warn_the_model(tx: &mut Tx) -> Result<()> {
    let text = "[steadyclaw was restored from a backup or repaired, and cannot tell whether this work was \
                finished. Do not go on with it unless you are asked to.]";
    let in_turn = "SELECT id, turn FROM sessions WHERE turn IS NOT NULL AND account <> ?1";
    for (chat, Json(turn)) in tx.all(in_turn, &[&WORKERS])? {
        let note = Input { turn, text: text.into(), untrusted: false, kind: InputKind::Event };
        tx.leave_note(chat, 0, &note)?;
    }
    Ok(())
}

/// About when the store was last written to.
pub fn last_activity(tx: &mut Tx) -> Result<Millis> {
    tx.one("SELECT COALESCE(MAX(active_at), ?1) FROM sessions", &[&{ tx.now }])
}
