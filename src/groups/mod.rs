//! Taking part in a group: hearing what people say there, knowing its own name, and staying silent.

mod names;
mod overheard;
mod silence;

use anyhow::Result;
use durable::{Feature, SessionId, Table, Tx};

pub use self::names::{has_name, name_in_identity};
pub use self::overheard::{Overheard, drop_overheard_outside, keep_overheard, take_overheard};
pub use self::silence::{instructions, may_become_silence, read_empty_as_silence, unless_silent};

/// Ends what was overheard with its conversation, or with its day.
pub struct GroupsFeature;

impl Feature for GroupsFeature {
    fn tables(&self) -> &'static [Table] {
        const { &[Table { expiry: Some((overheard::KEPT_FOR, "TRUE")), ..Table::stamped("overheard") }] }
    }

    fn conversation_ended(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        overheard::drop_overheard_in(tx, session, false)
    }

    /// Where each message begins a thread, the group itself has no session by which it could be deleted.
    fn transcript_cleared(&self, tx: &mut Tx, session: SessionId) -> Result<()> {
        overheard::drop_overheard_in(tx, session, true)
    }
}
