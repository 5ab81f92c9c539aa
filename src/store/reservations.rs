//! A model call is counted against the daily caps before it is made, so that calls which begin together cannot all
//! spend the same rest of an allowance.
//!
//! A running slice's estimate stands in its session's row, and counts for as long as the session is claimed.

use anyhow::Result;
use tools::Role;

use super::{OWNER, Spent, Tx};

/// What may be spent in a day. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyCaps {
    pub for_everyone: Spent,
    pub for_a_member: Spent,
}

/// Who must wait until a running call has been paid for.
pub(super) enum Waits {
    Everyone,
    Person,
}

impl Tx<'_> {
    /// Whether the running calls may use up what is left of a cap. One that is already used up holds nothing back here:
    /// the slice runs, and tells its sender.
    pub(super) fn waits_for_running_calls(
        &mut self,
        day: &str,
        person: &str,
        caps: DailyCaps,
    ) -> Result<Option<Waits>> {
        let (by_all, by_person): (Spent, Spent) = self.one(
            "SELECT CAST(COALESCE(SUM(reserved_tokens), 0) AS BIGINT), CAST(COALESCE(SUM(reserved_cost), 0) AS BIGINT),
                CAST(COALESCE(SUM(reserved_tokens) FILTER (WHERE person = ?1), 0) AS BIGINT),
                CAST(COALESCE(SUM(reserved_cost) FILTER (WHERE person = ?1), 0) AS BIGINT)
             FROM sessions WHERE epoch IS NOT NULL",
            &[&person],
        )?;
        let mut takes_the_rest = |reserved: Spent, person, cap: Spent| {
            if reserved.tokens == 0 {
                return anyhow::Ok(false);
            }
            let spent = self.spent(day, person)?;
            let reaches = |spent, reserved, cap| spent < cap && spent + reserved >= cap;
            Ok(reaches(spent.tokens, reserved.tokens, cap.tokens) || reaches(spent.cost, reserved.cost, cap.cost))
        };
        if takes_the_rest(by_all, None, caps.for_everyone)? {
            return Ok(Some(Waits::Everyone));
        }
        let is_at_members_cap = person != OWNER && takes_the_rest(by_person, Some(person), caps.for_a_member)?;
        Ok((is_at_members_cap && self.role_of_person(person)? == Role::Member).then_some(Waits::Person))
    }

    pub(super) fn reserve(&mut self, session: i64, Spent { tokens, cost }: Spent) -> Result<()> {
        let reserve = "UPDATE sessions SET reserved_tokens = ?2, reserved_cost = ?3 WHERE id = ?1";
        self.execute(reserve, &[&session, &tokens, &cost.min(1 << 32)]).map(drop)
    }
}
