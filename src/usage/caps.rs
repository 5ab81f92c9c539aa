//! The daily caps.
//!
//! A model call is counted against them before it is made, so that calls which begin together cannot all spend what is
//! left. A running step's estimate is in its session's row, and counts for as long as the session is claimed.

use anyhow::Result;
use durable::{OWNER, Tx, Wait};

use super::ledger::MICROS_PER_DOLLAR;
use super::{Spent, ledger};
use crate::config::Limits;

/// What may be spent in a day. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyCaps {
    pub for_everyone: Spent,
    pub for_a_member: Spent,
}

impl DailyCaps {
    pub fn of(limits: &Limits) -> Self {
        let cap = |tokens, dollars: f64| Spent { tokens, cost: (dollars * MICROS_PER_DOLLAR).ceil() as u64 };
        Self {
            for_everyone: cap(limits.daily_tokens, limits.daily_dollars),
            for_a_member: cap(limits.member_daily_tokens, limits.member_daily_dollars),
        }
    }

    /// The key in `[limits]` of a cap that is used up. `by_member` is `None` if an owner pays. Caps on money do not
    /// hold up a session whose models are free.
    pub fn reached(self, by_all: Spent, by_member: Option<Spent>, is_free: impl Fn() -> bool) -> Option<&'static str> {
        let by_member = by_member.unwrap_or_default();
        if is_over(by_all.tokens, self.for_everyone.tokens) {
            Some("daily_tokens")
        } else if is_over(by_member.tokens, self.for_a_member.tokens) {
            Some("member_daily_tokens")
        } else if is_over(by_all.cost, self.for_everyone.cost) {
            (!is_free()).then_some("daily_dollars")
        } else {
            (is_over(by_member.cost, self.for_a_member.cost) && !is_free()).then_some("member_daily_dollars")
        }
    }
}

/// A cap of 0 is none.
pub fn is_over(used: u64, cap: u64) -> bool {
    cap > 0 && used >= cap
}

/// The last quarter of the day's tokens is kept for people, so no webhook or subscription gets an event in.
pub fn is_short_of_tokens(tx: &mut Tx, day: &str, limits: &Limits) -> Result<bool> {
    let cap = limits.daily_tokens;
    Ok(cap > 0 && is_over(ledger::spent_on(tx, day, None)?.tokens, cap - cap / 4))
}

/// Who must wait because the running calls may use up what is left of a cap. A cap that is already used up holds nobody
/// back here: the step runs, and tells its sender.
pub fn waits_for_running_calls(tx: &mut Tx, day: &str, person: &str, caps: DailyCaps) -> Result<Option<Wait>> {
    let (by_all, by_person) = reserved(tx, person)?;
    let mut takes_the_rest = |reserved: Spent, person, cap: Spent| {
        if reserved.tokens == 0 {
            return anyhow::Ok(false);
        }
        let spent = ledger::spent_on(tx, day, person)?;
        let reaches = |spent, reserved, cap| !is_over(spent, cap) && is_over(spent + reserved, cap);
        Ok(reaches(spent.tokens, reserved.tokens, cap.tokens) || reaches(spent.cost, reserved.cost, cap.cost))
    };
    if takes_the_rest(by_all, None, caps.for_everyone)? {
        return Ok(Some(Wait::Everyone));
    }
    Ok((person != OWNER && takes_the_rest(by_person, Some(person), caps.for_a_member)?).then_some(Wait::Person))
}

/// What all running steps may cost, and what those of `person` may.
fn reserved(tx: &mut Tx, person: &str) -> Result<(Spent, Spent)> {
    tx.one(
        "SELECT CAST(COALESCE(SUM(reserved_tokens), 0) AS BIGINT), CAST(COALESCE(SUM(reserved_cost), 0) AS BIGINT),
            CAST(COALESCE(SUM(reserved_tokens) FILTER (WHERE person = ?1), 0) AS BIGINT),
            CAST(COALESCE(SUM(reserved_cost) FILTER (WHERE person = ?1), 0) AS BIGINT)
         FROM sessions WHERE epoch IS NOT NULL",
        &[&person],
    )
}
