//! What the router has learnt of one model: which of its keys are resting, and its window. Time is passed in.

use std::time::Duration;

use tokio::time::Instant;

use crate::fault::{Fault, Kind};

/// A passing trouble rests a model this long, and twice as long each time that it is found still there.
const FIRST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(300);
/// A server may be restarted with another window, so what it told us is believed for this long.
const WINDOW_TRUST: Duration = Duration::from_secs(300);

pub(super) struct Health {
    /// By key.
    rests: Vec<Option<Rest>>,
    /// From the server, or from an overflow error.
    pub window: Option<u64>,
    /// It has taken an image. A refusal proves nothing, since the fault may be the image's.
    pub has_seen: bool,
    surveyed: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Rest {
    pub trouble: Trouble,
    until: Instant,
    length: Duration,
}

/// Why a model did not answer.
#[derive(Clone)]
pub(super) struct Trouble {
    pub kind: Kind,
    pub why: String,
    /// The server's own Retry-After, which is obeyed even when nothing else is left to try.
    pub not_before: Option<Instant>,
}

impl Trouble {
    pub fn new(fault: &Fault, why: String, now: Instant) -> Self {
        let wait = fault.retry_after.filter(|_| fault.kind.mends_by_waiting());
        Self { kind: fault.kind, why, not_before: wait.map(|wait| now + wait) }
    }

    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.not_before.filter(|&time| time > now).map(|time| time - now)
    }
}

impl Health {
    pub fn new(keys: usize) -> Self {
        Self { rests: vec![None; keys], window: None, has_seen: false, surveyed: None }
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.rests.iter().any(|rest| rest.as_ref().is_none_or(|rest| rest.until <= now))
    }

    /// Lets a request use `key`, or says why not. The first after a rest goes as a probe: the rest is renewed, so that
    /// the others stay with the fallback until the probe has succeeded. A `last_resort` obeys only a Retry-After.
    pub fn admit(&mut self, key: usize, last_resort: bool, now: Instant) -> Result<(), Trouble> {
        match &mut self.rests[key] {
            None => Ok(()),
            Some(rest) if rest.until <= now => {
                rest.until = now + rest.length;
                rest.length = (rest.length * 2).min(LONGEST_REST);
                Ok(())
            }
            Some(rest) if last_resort && rest.trouble.wait(now).is_none() => Ok(()),
            Some(rest) => Err(rest.trouble.clone()),
        }
    }

    pub fn succeeded(&mut self, key: usize, now: Instant) {
        for (at, rest) in self.rests.iter_mut().enumerate() {
            // A request that was under way when a Retry-After came does not lift it.
            rest.take_if(|rest| {
                (at == key || !rest.trouble.kind.is_about_the_key()) && rest.trouble.wait(now).is_none()
            });
        }
    }

    pub fn failed(&mut self, key: usize, trouble: &Trouble, now: Instant) {
        let first = match trouble.kind {
            kind if kind.mends_by_waiting() => FIRST_REST,
            Kind::OutOfQuota | Kind::BadKey | Kind::NotFound => LONGEST_REST,
            // The model is there, and the next prompt is to be made for it.
            Kind::Overflow => return self.succeeded(key, now),
            // One conversation's request says nothing about the next one's.
            _ => return,
        };
        if matches!(trouble.kind, Kind::Unreachable | Kind::Dropped) {
            self.surveyed = None;
        }
        for (at, rest) in self.rests.iter_mut().enumerate() {
            let is_bound = rest.as_ref().is_some_and(|rest| rest.trouble.wait(now) > trouble.wait(now));
            if (at == key || !trouble.kind.is_about_the_key()) && !is_bound {
                let earlier = rest.as_ref().filter(|rest| rest.trouble.kind.mends_by_waiting());
                let length = earlier.map_or(first, |rest| rest.length.max(first));
                let until = trouble.not_before.unwrap_or(now + length);
                *rest = Some(Rest { trouble: trouble.clone(), until, length });
            }
        }
    }

    pub fn needs_survey(&self, now: Instant) -> bool {
        self.surveyed.is_none_or(|time| now >= time + WINDOW_TRUST)
    }

    pub fn surveyed(&mut self, window: Option<u64>, now: Instant) {
        self.window = window.or(self.window);
        self.surveyed = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_probe_follows_each_rest_and_a_success_ends_it() {
        let (mut health, start) = (Health::new(1), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let stall = Trouble { kind: Kind::Stalled, why: String::new(), not_before: None };
        let admits = |health: &mut Health, times: [u64; 3]| times.map(|time| health.admit(0, false, at(time)).is_ok());
        health.failed(0, &stall, start);
        assert_eq!(admits(&mut health, [14, 15, 15]), [false, true, false]);
        health.failed(0, &stall, at(16));
        assert_eq!(admits(&mut health, [45, 46, 46]), [false, true, false]);
        health.succeeded(0, at(47));
        assert_eq!(admits(&mut health, [47, 47, 47]), [true; 3]);
    }
}
