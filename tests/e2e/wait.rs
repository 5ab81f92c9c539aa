//! Tests wait for conditions, never for a length of time.

use std::time::{Duration, Instant};

/// Longer than any backoff, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(3);

/// The first value that `probe` finds. `what` completes "gave up waiting for …".
pub async fn find<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    find_within(PATIENCE, what, probe).await
}

pub async fn find_within<T>(patience: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(GLANCE).await;
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    find(what, || holds().then_some(())).await;
}
