//! The store as a whole: opening, migrating, copying and repairing it. `schema.sql` and `migrations/` have its tables.

mod migrating;
mod opening;
mod postgres_url;
mod progress;
mod repair;
pub mod reserve;
mod restoring;
mod schema;
mod snapshot;
mod sqlite_file;
#[cfg(test)]
pub mod tests;
mod transfer;

pub use self::opening::{close_all, move_to_postgres, open, verify_file};
pub use self::progress::{PROGRESS, StoreLost, check_file, exists, explain_damage};
pub use self::repair::{Losses, repair_postgres, repair_sqlite};
pub use self::restoring::{last_activity, set_all_aside, skip_ids_on_sqlite};
pub use self::snapshot::{amend, snapshot, verify_snapshot};
use crate::home::SQLITE_FILE;
