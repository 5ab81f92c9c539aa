//! What a call may do: the questions that people are asked, what they have granted, and the log of it all.

mod audit;
mod commands;
mod grants;
mod questions;

use anyhow::Result;
use durable::{Feature, SessionId, Table, Tx};

pub use self::audit::{AuditEntry, audit_log};
pub use self::commands::{call_answered, verdict_command};
#[cfg(test)]
pub use self::grants::grant_by;
pub use self::grants::{
    Grant, GrantEntry, Holder, add_grant, copy_scope_grants, grants_for, list_grants, move_grants, revoke_grant,
    revoke_skill_grants,
};
pub use self::questions::{Approval, Verdict, hold_for_answer, list_approvals, request_approval, resolve_approval};

/// Ends the grants that were given for one conversation.
pub struct ApprovalsFeature;

impl Feature for ApprovalsFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table::named("grants").of_session()] }
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        grants::revoke_session_grants(tx, session)
    }
}
