//! Fault injection: variables that stop the process at a named point, or shift its clock.
//!
//! They are in every build, so that the binary which ships is the one that the crash tests ran.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

/// Exits at once if `STEADYCLAW_CRASH_AT` is `name`, or is `name:N` and this is the Nth time here.
pub fn crash_point(name: &str) {
    static ARMED: LazyLock<Option<(String, AtomicI64)>> = LazyLock::new(|| {
        let setting = std::env::var("STEADYCLAW_CRASH_AT").ok()?;
        let (name, nth) = setting.split_once(':').unwrap_or((&setting, "1"));
        Some((name.to_owned(), AtomicI64::new(nth.parse().ok()?)))
    });
    if let Some((armed, passes_left)) = &*ARMED
        && armed == name
        && passes_left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        std::process::exit(137);
    }
}

/// What `STEADYCLAW_CLOCK_SHIFT_MS` adds to the time.
pub fn clock_shift() -> i64 {
    static SHIFT: LazyLock<Option<i64>> =
        LazyLock::new(|| std::env::var("STEADYCLAW_CLOCK_SHIFT_MS").ok()?.parse().ok());
    SHIFT.unwrap_or(0)
}
