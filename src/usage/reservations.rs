//! A model call is counted against the daily caps before it is made, so that calls which begin together cannot all
//! spend the same rest of an allowance.
//!
//! A running step's estimate stands in its session's row, and counts for as long as the session is claimed.

use anyhow::Result;
use durable::{OWNER, Spent, Tx, Wait};

use super::ledger;

/// What may be spent in a day. A limit of 0 is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyCaps {
    pub for_everyone: Spent,
    pub for_a_member: Spent,
}

/// Who must wait because the running calls may use up what is left of a cap. A cap that is already used up holds nobody
/// back here: the step runs, and tells its sender.
pub fn waits_for_running_calls(tx: &mut Tx, day: &str, person: &str, caps: DailyCaps) -> Result<Option<Wait>> {
    let (by_all, by_person) = tx.reserved(person)?;
    let mut takes_the_rest = |reserved: Spent, person, cap: Spent| {
        if reserved.tokens == 0 {
            return anyhow::Ok(false);
        }
        let spent = ledger::spent_on(tx, day, person)?;
        let reaches = |spent, reserved, cap| spent < cap && spent + reserved >= cap;
        Ok(reaches(spent.tokens, reserved.tokens, cap.tokens) || reaches(spent.cost, reserved.cost, cap.cost))
    };
    if takes_the_rest(by_all, None, caps.for_everyone)? {
        return Ok(Some(Wait::Everyone));
    }
    Ok((person != OWNER && takes_the_rest(by_person, Some(person), caps.for_a_member)?).then_some(Wait::Person))
}
