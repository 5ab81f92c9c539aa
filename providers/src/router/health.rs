//! What the router has learnt about one model: which keys are cooling down, and its window.

use std::time::Duration;

use tokio::time::Instant;

use crate::fault::{Fault, Kind};
use crate::provider::Provider;

/// A transient fault starts a cooldown of this length, which doubles each time the fault is still there.
const FIRST_COOLDOWN: Duration = Duration::from_secs(15);
const MAX_COOLDOWN: Duration = Duration::from_secs(300);
/// A server may be restarted with another window, so what it told us is believed for this long.
const WINDOW_TTL: Duration = Duration::from_secs(300);

pub(super) struct Health {
    cooldown_by_key: Vec<Option<Cooldown>>,
    /// The context window, as reported by the server or by an overflow error.
    pub window: Option<u64>,
    /// Whether the model has ever accepted an image. A rejection proves nothing, since the image may be at fault.
    pub accepts_images: bool,
    window_checked: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Cooldown {
    pub error: RouteError,
    until: Instant,
    length: Duration,
}

/// Why a model did not answer.
#[derive(Clone)]
pub(super) struct RouteError {
    pub kind: Kind,
    pub why: String,
    /// The server's own Retry-After, which is obeyed even when nothing else is left to try.
    pub not_before: Option<Instant>,
}

impl RouteError {
    /// `subject` is the name of the model or provider that the explanation begins with.
    pub fn new(provider: &Provider, subject: &str, fault: &Fault) -> Self {
        let wait = fault.retry_after.filter(|_| fault.kind.is_transient());
        Self { kind: fault.kind, why: provider.explain(subject, fault), not_before: wait.map(|it| Instant::now() + it) }
    }

    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.not_before.filter(|&time| time > now).map(|time| time - now)
    }
}

impl Health {
    pub fn new(keys: usize) -> Self {
        Self { cooldown_by_key: vec![None; keys], window: None, accepts_images: false, window_checked: None }
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.cooldown_by_key.iter().any(|cooldown| cooldown.as_ref().is_none_or(|cooldown| cooldown.until <= now))
    }

    /// Lets a request use `key`, or says why not. The first request after a cooldown is a probe. It renews the
    /// cooldown, so that others use the fallback until it succeeds. A `last_resort` obeys only a Retry-After.
    pub fn admit(&mut self, key: usize, last_resort: bool, now: Instant) -> Result<(), RouteError> {
        match &mut self.cooldown_by_key[key] {
            None => Ok(()),
            Some(cooldown) if cooldown.until <= now => {
                cooldown.until = now + cooldown.length;
                cooldown.length = (cooldown.length * 2).min(MAX_COOLDOWN);
                Ok(())
            }
            Some(cooldown) if last_resort && cooldown.error.wait(now).is_none() => Ok(()),
            Some(cooldown) => Err(cooldown.error.clone()),
        }
    }

    pub fn succeeded(&mut self, key: usize, now: Instant) {
        for (at, cooldown) in self.cooldown_by_key.iter_mut().enumerate() {
            // A request that was under way when a Retry-After came does not lift it.
            cooldown.take_if(|cooldown| {
                (at == key || !cooldown.error.kind.is_about_the_key()) && cooldown.error.wait(now).is_none()
            });
        }
    }

    pub fn failed(&mut self, key: usize, error: &RouteError, now: Instant) {
        let first = match error.kind {
            kind if kind.is_transient() => FIRST_COOLDOWN,
            Kind::OutOfQuota | Kind::BadKey | Kind::NotFound => MAX_COOLDOWN,
            // The model is up, and the next prompt will be cut to fit it.
            Kind::Overflow => return self.succeeded(key, now),
            // One conversation's request says nothing about the next one's.
            _ => return,
        };
        if matches!(error.kind, Kind::Unreachable | Kind::Dropped) {
            self.window_checked = None;
        }
        for (at, cooldown) in self.cooldown_by_key.iter_mut().enumerate() {
            let has_longer_wait = cooldown.as_ref().is_some_and(|cooldown| cooldown.error.wait(now) > error.wait(now));
            if (at == key || !error.kind.is_about_the_key()) && !has_longer_wait {
                let earlier = cooldown.as_ref().filter(|cooldown| cooldown.error.kind.is_transient());
                let length = earlier.map_or(first, |cooldown| cooldown.length.max(first));
                let until = error.not_before.unwrap_or(now + length);
                *cooldown = Some(Cooldown { error: error.clone(), until, length });
            }
        }
    }

    pub fn is_window_stale(&self, now: Instant) -> bool {
        self.window_checked.is_none_or(|time| now >= time + WINDOW_TTL)
    }

    pub fn window_checked(&mut self, window: Option<u64>, now: Instant) {
        self.window = window.or(self.window);
        self.window_checked = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_probe_follows_each_cooldown_and_a_success_ends_it() {
        let (mut health, start) = (Health::new(1), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let stall = RouteError { kind: Kind::Stalled, why: String::new(), not_before: None };
        let admits = |health: &mut Health, times: [u64; 3]| times.map(|time| health.admit(0, false, at(time)).is_ok());
        health.failed(0, &stall, start);
        assert_eq!(admits(&mut health, [14, 15, 15]), [false, true, false]);
        health.failed(0, &stall, at(16));
        assert_eq!(admits(&mut health, [45, 46, 46]), [false, true, false]);
        health.succeeded(0, at(47));
        assert_eq!(admits(&mut health, [47, 47, 47]), [true; 3]);
    }
}
