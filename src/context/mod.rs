//! What the model is shown of a transcript, and the summaries that stand in for the rest.

mod compactions;
mod read_more;

mod earlier_calls;
mod reopening;
mod window;

use anyhow::Result;
use durable::{Culprit, Epoch, Exit, FailedRow, Feature, SessionId, Signal, Table, Tx};

pub use self::compactions::{
    Compaction, cancel_compaction, claim_compactions, commit_compaction, compact_if_filling, compact_now,
    end_rests_after, fail_compaction, restart_compaction, shrink, summarise_anew,
};
pub use self::earlier_calls::EarlierCall;
pub use self::read_more::ReadMore;
pub use self::reopening::{first_in_reach, reopen};
pub use self::window::{StoredContext, jump, load_context, move_start};

pub const COMPACTION_DUE: Signal = Signal::topic("compactions", 0);
const COMPACTIONS: Table = Table { is_queue: true, ..Table::named("compactions").of_session() };

/// Keeps the queue of compactions in step with the sessions and the nodes.
pub struct ContextFeature;

impl Feature for ContextFeature {
    fn tables(&self) -> &'static [Table] {
        &[COMPACTIONS]
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        compactions::cancel_compaction(tx, session)
    }

    fn node_left(&self, tx: &mut Tx, epoch: Epoch, exit: Exit) -> Result<()> {
        compactions::recover_compactions(tx, epoch, exit)
    }

    fn row_failed(&self, tx: &mut Tx, failure: &FailedRow) -> Result<()> {
        match *failure.culprit {
            Culprit::Row { table: "compactions", id } => compactions::abandon_compaction(tx, id).map(drop),
            _ => Ok(()),
        }
    }
}
