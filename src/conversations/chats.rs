//! Finding the chats that can be written to.

use anyhow::Result;
use channels::{Address, Chat, MAX_KNOWN_CHATS};
use durable::{Delivery, NO_SCOPE, OWNER, Session, SessionId, SessionKey, SessionKind, Tx};

use crate::chat_name::{API, ChatName, ONE_OFF, TERMINAL, WORKERS};
use crate::config::MAIN_AGENT;

/// Holds for the sessions that people read.
const IS_CHAT: &str = "kind IN ('chat', 'terminal', 'hosted')";

/// The id that a group had first.
pub fn origin_of(tx: &mut Tx, account: &str, chat: &str) -> Result<String> {
    let origin = tx.maybe("SELECT origin FROM moves WHERE account = ?1 AND chat = ?2", &[&account, &chat])?;
    Ok(origin.unwrap_or_else(|| chat.to_owned()))
}

/// A stranger's chat is not known, and the API's cannot be written to.
pub fn known_chat(tx: &mut Tx, ChatName { account, at }: &ChatName) -> Result<Option<Session>> {
    let found: Option<SessionId> = tx.one(
        &format!("SELECT MIN(id) FROM sessions WHERE account = ?1 AND chat = ?2 AND thread = ?3 AND scope <> ?4 AND {IS_CHAT}"),
        &[account, &at.chat, &at.thread, &NO_SCOPE],
    )?;
    found.map(|id| tx.session(id)).transpose()
}

/// Where this person writes in private, once they have.
pub fn private_chat(tx: &mut Tx, account: &str, peer: &str) -> Result<Option<Session>> {
    let find = "SELECT MIN(id) FROM sessions WHERE account = ?1 AND peer = ?2 AND thread = ''";
    tx.one::<Option<SessionId>>(find, &[&account, &peer])?.map(|id| tx.session(id)).transpose()
}

/// The latest first, each with who is in it.
pub fn known_chats(tx: &mut Tx, limit: usize) -> Result<Vec<(ChatName, String)>> {
    tx.all(
        "SELECT s.account, chat, thread,
            CASE WHEN peer IS NULL THEN 'a group' WHEN scope = 'owner' THEN 'the owner'
                WHEN EXISTS (SELECT 1 FROM owners WHERE person = scope) THEN 'another owner' || COALESCE(', ' || p.name, '')
                ELSE 'a member' || COALESCE(', ' || p.name, '') END
         FROM sessions s LEFT JOIN people p ON p.account = s.account AND p.id = s.peer
         WHERE scope <> ?1 AND s.account NOT IN (?3, ?4, ?5) ORDER BY active_at DESC LIMIT ?2",
        &[&NO_SCOPE, &limit, &WORKERS, &API, &ONE_OFF],
    )
}

pub fn tell_owner(tx: &mut Tx, delivery: Delivery) -> Result<()> {
    owners_chat(tx)?.into_iter().try_for_each(|session| tx.deliver(session, &delivery))
}

/// The same, or else the terminal's, which shows what waits for it when it opens.
pub fn reach_owner(tx: &mut Tx) -> Result<SessionId> {
    if let Some(chat) = owners_chat(tx)? {
        return Ok(chat);
    }
    let at = Address { chat: OWNER.into(), thread: String::new() };
    let key = SessionKey { kind: SessionKind::Terminal, agent: MAIN_AGENT, account: TERMINAL, at: &at };
    let session = tx.open_session(&key, Some(OWNER), OWNER)?;
    // A session that was deleted may have stayed as an empty row.
    if tx.scope_of(session)? == NO_SCOPE {
        tx.change_scope(session, OWNER)?;
    }
    Ok(session)
}

/// The private chat in which the owner last spoke. One on a connected platform is preferred to any other.
pub fn owners_chat(tx: &mut Tx) -> Result<Option<SessionId>> {
    let latest = format!(
        "SELECT id FROM sessions WHERE scope = 'owner' AND {IS_CHAT}
         ORDER BY kind <> 'chat', (SELECT holder FROM accounts WHERE name = account) IS NULL, active_at DESC LIMIT 1"
    );
    tx.maybe(&latest, &[])
}

/// Carries a group's conversations over to its new id, unless that has its own already.
pub fn move_chat(tx: &mut Tx, account: &str, from: &str, to: &str) -> Result<()> {
    let origin = origin_of(tx, account, from)?;
    tx.execute(
        "INSERT INTO moves (account, chat, origin) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
        &[&account, &to, &origin],
    )?;
    tx.rename_chat(account, from, to)
}

/// The chats of an account, the latest first.
pub fn recent_chats(tx: &mut Tx, account: &str) -> Result<Vec<Chat>> {
    let chats = tx.all(
        "SELECT chat, thread, peer IS NULL FROM sessions WHERE account = ?1
         ORDER BY active_at DESC LIMIT ?2",
        &[&account, &MAX_KNOWN_CHATS],
    )?;
    Ok(chats.into_iter().map(|(at, in_group)| Chat { at, in_group }).collect())
}
