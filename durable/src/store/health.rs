//! Whether input can be stored and work can advance, for `status` and `/healthz`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Store;
use crate::sync::locked;

/// Work that fails is tried again sooner than this, so a failure that is older has passed or was given up.
const STANDS_FOR: Duration = Duration::from_secs(30);
const LOG_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Health {
    /// By what was being tried.
    failures: BTreeMap<&'static str, Failure>,
    /// Damage to the file that keeps even the owner from being told. It stands until the store is repaired.
    pub(super) damage: Option<String>,
}

struct Failure {
    /// `None` once the same kind of work has succeeded.
    cause: Option<String>,
    at: Instant,
    logged_at: Instant,
}

impl Store {
    /// Records a failure of work that will be tried again. Each kind is logged once a minute, since an outage fails all.
    pub fn report_failure(&self, doing: &'static str, error: &anyhow::Error) {
        let (mut health, now) = (locked(&self.shared.health), Instant::now());
        let last_logged = health.failures.get(doing).map(|failure| failure.logged_at);
        let logged_at = last_logged.filter(|at| at.elapsed() < LOG_EVERY).unwrap_or_else(|| {
            tracing::error!("could not {doing}; trying on: {error:#}");
            now
        });
        health.failures.insert(doing, Failure { cause: Some(format!("{error:#}")), at: now, logged_at });
    }

    /// As [`Store::report_failure`] for an error. A success clears the last failure of its kind.
    pub fn report<T>(&self, doing: &'static str, outcome: &anyhow::Result<T>) {
        match outcome {
            Ok(_) => locked(&self.shared.health).failures.get_mut(doing).into_iter().for_each(|it| it.cause = None),
            Err(error) => self.report_failure(doing, error),
        }
    }

    /// What this process has lately failed to do, and why.
    pub fn trouble(&self) -> Option<String> {
        let health = locked(&self.shared.health);
        let mut standing = health.failures.iter().filter(|(_, failure)| failure.at.elapsed() < STANDS_FOR);
        let failure =
            standing.find_map(|(doing, failure)| Some(format!("cannot {doing}: {}", failure.cause.as_ref()?)));
        failure.or(health.damage.clone())
    }
}
