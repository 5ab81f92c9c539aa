//! Learning: after a conversation, one model call notes what was said in passing and retires what is now wrong.
//!
//! ```text
//! each step ──► stretch ──(ended, compacted or quiet)──► talk ──► prompt ──► one call ──► answer ──► lesson
//! ```
//!
//! A stretch is the part of a transcript that has not been read. It may cost a tenth of what its steps were billed. The
//! commit that stores a lesson also deletes its stretch, so each has its effect once. `assistant/learning.rs` makes the call.

mod answer;
mod commands;
mod lessons;
mod prompt;
mod proposals;
mod stretches;
mod talk;
#[cfg(test)]
mod tests;

use anyhow::Result;
use durable::{Culprit, Epoch, Exit, FailedRow, Feature, MONTH, SessionId, Signal, Table, Tx};

pub use self::answer::Answer;
pub use self::commands::learnt_command;
pub use self::lessons::store_lesson;
pub use self::prompt::Prompt;
pub use self::proposals::{SKILL_ACCEPTED, install_accepted};
pub use self::stretches::{Stretch, claim_stretches, note_compaction, note_step};
pub use self::talk::Talk;

durable::ids! {
    /// Of a stretch, and then of what was learnt from it.
    LessonId
}

pub const STRETCH_DUE: Signal = Signal::topic("learning", 0);

const TABLES: [Table; 2] = [
    Table { expiry: Some((MONTH, "epoch IS NULL")), ..Table::stamped("stretches").of_session() },
    Table { expiry: Some((MONTH, "TRUE")), ..Table::stamped("learnt").of_session() },
];

/// Keeps stretches and lessons in step with the sessions, the nodes and the clock.
pub struct LearningFeature;

impl Feature for LearningFeature {
    fn tables(&self) -> &'static [Table] {
        &TABLES
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        stretches::close(tx, session)
    }

    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        stretches::delete_all(tx, session)?;
        tx.execute("DELETE FROM learnt WHERE session = ?1", &[&session]).map(drop)
    }

    fn clock_set_back(&self, tx: &mut Tx) -> Result<()> {
        stretches::follow_clock(tx)
    }

    fn node_left(&self, tx: &mut Tx, epoch: Epoch, _: Exit) -> Result<()> {
        stretches::recover(tx, epoch)
    }

    /// Nobody is waiting for it, and its conversation can still be searched.
    fn row_failed(&self, tx: &mut Tx, failure: &FailedRow) -> Result<()> {
        match *failure.culprit {
            Culprit::Row { table: "stretches", id } => stretches::delete(tx, LessonId(id)),
            Culprit::Row { table: stretches::OF_A_SESSION, id } => stretches::delete_all(tx, SessionId(id)),
            _ => Ok(()),
        }
    }
}
