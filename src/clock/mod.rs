//! The core's clock, and its times as people read them.

mod leaps;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub use durable::clock::{DAY, HOUR, MINUTE, Millis, SECOND, Watch, backoff, is_soon, millis, now, sleep, sleep_until};

pub use self::leaps::{
    SweepTimer, USUAL_GAP, clock_is_behind, expired_before, look_at_clock, note_step_back, was_ahead,
};

pub fn zoned(at: Millis, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(at).unwrap_or(Timestamp::MAX).to_zoned_datetime(zone.clone())
}

/// `YYYY-MM-DD`
pub fn day(at: Millis, zone: &TimeZone) -> String {
    zoned(at, zone).date().to_string()
}

/// As the time before each message in a prompt.
pub fn readable(at: Millis, zone: &TimeZone) -> String {
    zoned(at, zone).strftime("%a %F %R").to_string()
}

/// The first of the `days` that end with the day of `at`.
pub fn first_of_days(days: u16, at: Millis, zone: &TimeZone) -> String {
    zoned(at, zone).date().saturating_sub(jiff::Span::new().days(i64::from(days) - 1)).to_string()
}

/// For a fault that only the owner can fix, on a platform that counts the tries: from 5 s to a quarter of an hour.
pub fn long_backoff(failures: u32) -> Millis {
    ((5 * SECOND) << failures.min(8)).min(HOUR / 4)
}

pub fn system_time(time: Millis) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_millis(time.max(0).unsigned_abs())
}
