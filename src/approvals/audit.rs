//! The audit log: every call, with the rule that decided it and how it ended.

use anyhow::Result;
use durable::{CallId, CallState, Tx, row};
use serde::Serialize;
use tools::Level;

use crate::chat_name::ChatName;
use crate::clock::Millis;

/// An action can hold a whole file.
const MAX_ACTION_CHARS: usize = 2000;

row! {
    #[derive(Debug, Serialize)]
    pub struct AuditEntry {
        pub id: CallId,
        /// When it began or, once it has, ended.
        pub at: Millis,
        pub chat: ChatName,
        pub person: String,
        pub tool: String,
        pub state: CallState,
        /// `None` for a call that never reached the policy.
        pub level: Option<Level>,
        pub rule: Option<String>,
        pub approved_by: Option<String>,
        pub action: String,
    }
}

/// The latest `limit` calls, of one tool or of all, the oldest first.
pub fn audit_log(tx: &mut Tx, tool: Option<&str>, limit: u32) -> Result<Vec<AuditEntry>> {
    let mut entries = tx.all(
        &format!(
            "SELECT e.id, since, account, chat, thread, e.person, tool, state, level, rule, approved_by,
                SUBSTR(e.summary, 1, {MAX_ACTION_CHARS})
             FROM effects e JOIN sessions s ON s.id = e.session
             WHERE tool = COALESCE(?1, tool) ORDER BY e.id DESC LIMIT ?2"
        ),
        &[&tool, &limit],
    )?;
    entries.reverse();
    Ok(entries)
}
