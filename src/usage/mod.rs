//! What model calls have cost, and the daily caps on that.

mod caps;
mod commands;
mod ledger;

pub use self::caps::{DailyCaps, is_over, is_short_of_tokens, waits_for_running_calls};
pub use self::commands::usage_command;
pub use self::ledger::{By, Charge, Spent, Used, expire_usage, record_charge, spent_on, usage_by, usage_since};
