//! Lasting approvals: a capability that a conversation, a skill or a whole scope has without asking.

use anyhow::{Result, ensure};
use serde::Serialize;
use tools::{Capability, Role};

use super::faults::unless_damaged;
use super::sql::Json;
use super::{ChatName, Sender, Session, Tx};
use crate::clock::Millis;

/// Who within a scope holds a grant.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    /// Until `/new`.
    Session(i64),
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

impl Tx<'_> {
    /// For whoever acts there.
    pub fn grant(&mut self, scope: &str, holder: &Holder, capability: &Capability) -> Result<()> {
        self.grant_by(&Sender::owner(), scope, holder, capability)
    }

    /// A member speaks only for themselves, in a group too.
    pub(super) fn grant_by(
        &mut self,
        by: &Sender,
        scope: &str,
        holder: &Holder,
        capability: &Capability,
    ) -> Result<()> {
        let person = (by.role == Role::Member).then_some(&by.person);
        let (session, skill) = match holder {
            Holder::Session(session) => (Some(session), None),
            Holder::Skill(skill) => (None, Some(skill)),
            Holder::Scope => (None, None),
        };
        self.execute(
            "DELETE FROM grants WHERE scope = ?1 AND session IS NOT DISTINCT FROM ?2 AND skill IS NOT DISTINCT FROM ?3
                AND person IS NOT DISTINCT FROM ?4 AND capability = ?5",
            &[&scope, &session, &skill, &person, &Json(capability)],
        )?;
        self.execute(
            "INSERT INTO grants (scope, session, skill, person, capability, at) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            &[&scope, &session, &skill, &person, &Json(capability), &{ self.now }],
        )
        .map(drop)
    }

    pub fn grants(&mut self) -> Result<Vec<GrantEntry>> {
        let rows = self.all("SELECT id, at, scope, skill, person, capability, session FROM grants ORDER BY id", &[])?;
        let entry = |((id, at, scope), (skill, person), capability, session): (_, _, String, Option<i64>)| {
            let Some(capability) = read_capability(id, &capability) else { return Ok(None) };
            let chat = session.map(|session| self.session(session)).transpose()?.map(ChatName::from);
            Ok(Some(GrantEntry { id, at, scope, chat, skill, person, capability }))
        };
        rows.into_iter().map(entry).filter_map(Result::transpose).collect()
    }

    /// Calls that have started go on.
    pub fn revoke_grant(&mut self, id: i64) -> Result<()> {
        let revoked = self.execute("DELETE FROM grants WHERE id = ?1", &[&id])?;
        ensure!(revoked == 1, "there is no grant {id}; `grants list` shows those that there are");
        Ok(())
    }

    pub fn revoke_skill_grants(&mut self, skill: &str) -> Result<()> {
        self.execute("DELETE FROM grants WHERE skill = ?1", &[&skill]).map(drop)
    }

    pub(super) fn grants_for(&mut self, session: &Session, sender: &Sender) -> Result<Vec<Grant>> {
        let grants: Vec<(i64, String, Option<String>)> = self.all(
            "SELECT id, capability, skill FROM grants WHERE scope = ?1 AND (session IS NULL OR session = ?2)
                AND (person IS NULL OR person = ?3)",
            &[&session.scope, &session.id, &sender.person],
        )?;
        let grant = |(id, json, skill): (_, String, _)| Some(Grant { capability: read_capability(id, &json)?, skill });
        Ok(grants.into_iter().filter_map(grant).collect())
    }
}

/// A damaged grant allows nothing, so the person is asked again.
fn read_capability(grant: i64, json: &str) -> Option<Capability> {
    unless_damaged(format_args!("grant {grant}"), json)
}
