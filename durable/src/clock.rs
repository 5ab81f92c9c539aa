//! Time as the store keeps it, and how long to wait after a failure.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// Milliseconds: a span, or a moment counted from the Unix epoch.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

pub fn now() -> Millis {
    Timestamp::now().as_millisecond() + crate::crash_points::clock_shift()
}

pub fn millis(span: Duration) -> Millis {
    span.as_millis().min(1 << 50) as Millis
}

pub async fn sleep(span: Millis) {
    tokio::time::sleep(Duration::from_millis(span.max(0) as u64)).await;
}

/// As [`Watch::sleep_until`], for a step of the clock from now on.
pub async fn sleep_until(at: Option<Millis>) {
    Watch::start().sleep_until(at).await;
}

/// Notices that the clock has been set back, which leaves work that was due in the future.
pub struct Watch {
    began: Instant,
    began_at: Millis,
}

impl Watch {
    pub fn start() -> Self {
        Self { began: Instant::now(), began_at: now() }
    }

    /// Since the last call.
    pub fn take_step_back(&mut self) -> bool {
        std::mem::replace(self, Self::start()).has_stepped_back()
    }

    fn has_stepped_back(&self) -> bool {
        self.began_at + millis(self.began.elapsed()) - now() > SECOND
    }

    /// Never returns for `None`, and returns early after a step back. A sleep does not count the time that the machine
    /// is suspended, nor a step of its clock, so a long one is taken in parts, which grow from a second to a minute.
    pub async fn sleep_until(&self, at: Option<Millis>) {
        let Some(at) = at else { return std::future::pending().await };
        while let left @ 1.. = at - now()
            && !self.has_stepped_back()
        {
            sleep(left.min(millis(self.began.elapsed()).clamp(SECOND, MINUTE))).await;
        }
    }
}

/// Whether the end of a pause of seconds is still to come. One that is far off was set before the clock went back.
pub fn is_soon(at: Millis, now: Millis) -> bool {
    (now + 1..=now + MINUTE).contains(&at)
}

/// The wait after `failures` earlier ones in a row: it doubles up to 15 s, so that recovery is noticed soon.
/// Jitter keeps those who failed together from returning together.
pub fn backoff(failures: u32) -> Millis {
    let longest = (SECOND << failures.min(4)).min(15 * SECOND);
    fastrand::i64(longest / 2..=longest)
}

/// The first retry after a crash is immediate, and later ones back off.
pub fn delay_after_crashes(crashes: u32) -> Millis {
    crashes.checked_sub(2).map_or(0, backoff)
}
