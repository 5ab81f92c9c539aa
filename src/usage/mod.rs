//! What model calls have cost, and the daily caps on that.

mod ledger;
mod reservations;

pub use self::ledger::{
    By, Charge, MICROS_PER_DOLLAR, Used, expire_usage, record_charge, spent_on, usage_by, usage_since,
};
pub use self::reservations::{DailyCaps, waits_for_running_calls};
