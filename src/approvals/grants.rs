//! Lasting approvals: a capability that a conversation, a skill or a whole scope has without asking.

use anyhow::{Result, ensure};
use durable::sql::Json;
use durable::{Sender, Session, SessionId, Tx};
use serde::Serialize;
use tools::{Capability, Role};

use crate::chat_name::ChatName;
use crate::clock::Millis;
use crate::damaged::unless_damaged;

/// Who within a scope holds a grant.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// The grant lasts until `/new`.
    Session(SessionId),
    Skill(String),
    Scope,
}

/// A grant that holds in some session.
#[derive(Clone, Debug)]
pub struct Grant {
    pub capability: Capability,
    /// It holds only for calls that act for this skill.
    pub skill: Option<String>,
}

/// A grant as the owner sees it. With neither a chat nor a skill, it holds in its whole scope.
#[derive(Debug, Serialize)]
pub struct GrantEntry {
    pub id: i64,
    pub at: Millis,
    pub scope: String,
    pub chat: Option<ChatName>,
    pub skill: Option<String>,
    /// The member who gave it, and for whom alone it holds.
    pub person: Option<String>,
    pub capability: Capability,
}

/// Adds a grant that holds for everyone who acts there.
pub fn add_grant(tx: &mut Tx, scope: &str, holder: &Holder, capability: &Capability) -> Result<()> {
    grant_by(tx, &Sender::owner(), scope, holder, capability)
}

/// A member's grant holds only for that member, even in a group.
pub fn grant_by(tx: &mut Tx, by: &Sender, scope: &str, holder: &Holder, capability: &Capability) -> Result<()> {
    let person = (by.role == Role::Member).then_some(&by.person);
    let (session, skill) = match holder {
        Holder::Session(session) => (Some(session), None),
        Holder::Skill(skill) => (None, Some(skill)),
        Holder::Scope => (None, None),
    };
    tx.execute(
        "DELETE FROM grants WHERE scope = ?1 AND session IS NOT DISTINCT FROM ?2 AND skill IS NOT DISTINCT FROM ?3
            AND person IS NOT DISTINCT FROM ?4 AND capability = ?5",
        &[&scope, &session, &skill, &person, &Json(capability)],
    )?;
    tx.execute(
        "INSERT INTO grants (scope, session, skill, person, capability, at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        &[&scope, &session, &skill, &person, &Json(capability), &{ tx.now }],
    )
    .map(drop)
}

pub fn list_grants(tx: &mut Tx) -> Result<Vec<GrantEntry>> {
    let rows = tx.all("SELECT id, at, scope, skill, person, capability, session FROM grants ORDER BY id", &[])?;
    let entry = |((id, at, scope), (skill, person), capability, session): (_, _, String, Option<SessionId>)| {
        let Some(capability) = read_capability(id, &capability) else { return Ok(None) };
        let chat = session.map(|session| tx.session(session)).transpose()?.map(ChatName::from);
        Ok(Some(GrantEntry { id, at, scope, chat, skill, person, capability }))
    };
    rows.into_iter().map(entry).filter_map(Result::transpose).collect()
}

/// Deletes a grant. Calls that have already started go on.
pub fn revoke_grant(tx: &mut Tx, id: i64) -> Result<()> {
    let revoked = tx.execute("DELETE FROM grants WHERE id = ?1", &[&id])?;
    ensure!(revoked == 1, "there is no grant {id}; `grants list` shows those that there are");
    Ok(())
}

pub fn revoke_skill_grants(tx: &mut Tx, skill: &str) -> Result<()> {
    tx.execute("DELETE FROM grants WHERE skill = ?1", &[&skill]).map(drop)
}

pub fn grants_for(tx: &mut Tx, session: &Session, sender: &Sender) -> Result<Vec<Grant>> {
    let grants: Vec<(i64, String, Option<String>)> = tx.all(
        "SELECT id, capability, skill FROM grants WHERE scope = ?1 AND (session IS NULL OR session = ?2)
            AND (person IS NULL OR person = ?3)",
        &[&session.scope, &session.id, &sender.person],
    )?;
    let grant = |(id, json, skill): (_, String, _)| Some(Grant { capability: read_capability(id, &json)?, skill });
    Ok(grants.into_iter().filter_map(grant).collect())
}

/// A damaged grant allows nothing, so the person is asked again.
fn read_capability(grant: i64, json: &str) -> Option<Capability> {
    unless_damaged(format_args!("grant {grant}"), json)
}

/// A worker's grants are its task's, and outlast each run.
pub fn revoke_session_grants(tx: &mut Tx, session: SessionId) -> Result<()> {
    let revoke = "DELETE FROM grants WHERE session = ?1 AND (SELECT kind FROM sessions WHERE id = ?1) <> 'worker'";
    tx.execute(revoke, &[&session]).map(drop)
}

/// Takes a session's own grants along when it moves to another scope.
pub fn move_grants(tx: &mut Tx, session: SessionId, from: &str, to: &str) -> Result<()> {
    tx.execute("UPDATE grants SET scope = ?3 WHERE session = ?1 AND scope = ?2", &[&session, &from, &to]).map(drop)
}

/// Gives a session that has moved from one scope to another what was granted in the whole of its former scope.
pub fn copy_scope_grants(tx: &mut Tx, session: SessionId, from: &str, to: &str) -> Result<()> {
    tx.execute(
        "INSERT INTO grants (scope, session, skill, capability, at)
         SELECT ?3, ?1, skill, capability, at FROM grants WHERE scope = ?2 AND session IS NULL
            AND EXISTS (SELECT 1 FROM sessions WHERE id = ?1 AND scope = ?3)",
        &[&session, &from, &to],
    )
    .map(drop)
}
