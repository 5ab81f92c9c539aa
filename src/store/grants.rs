//! Lasting approvals: a capability that a conversation, a skill or a whole scope has without asking.

use anyhow::Result;
use tools::Capability;

use super::sql::Json;
use super::{Session, Tx};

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

impl Tx<'_> {
    pub fn grant(&mut self, scope: &str, holder: &Holder, capability: &Capability) -> Result<()> {
        let (session, skill) = match holder {
            Holder::Session(session) => (Some(session), None),
            Holder::Skill(skill) => (None, Some(skill)),
            Holder::Scope => (None, None),
        };
        self.execute(
            "DELETE FROM grants WHERE scope = ?1 AND session IS NOT DISTINCT FROM ?2 AND skill IS NOT DISTINCT FROM ?3
                AND capability = ?4",
            &[&scope, &session, &skill, &Json(capability)],
        )?;
        self.execute(
            "INSERT INTO grants (scope, session, skill, capability, at) VALUES (?1, ?2, ?3, ?4, ?5)",
            &[&scope, &session, &skill, &Json(capability), &{ self.now }],
        )
        .map(drop)
    }

    pub(super) fn grants_for(&mut self, session: &Session) -> Result<Vec<Grant>> {
        let grants = self.all(
            "SELECT capability, skill FROM grants WHERE scope = ?1 AND (session IS NULL OR session = ?2)",
            &[&session.scope, &session.id],
        )?;
        Ok(grants.into_iter().map(|(Json(capability), skill)| Grant { capability, skill }).collect())
    }
}
