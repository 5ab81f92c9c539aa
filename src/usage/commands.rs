//! `/usage`.

use anyhow::Result;
use durable::{Delivery, OWNER, Tx};
use jiff::tz::TimeZone;

use super::ledger::{By, usage_by, usage_since};
use crate::clock;
use crate::command::answer;

const USAGE_DAYS: u16 = 30;

/// Everyone's use is shown only where nobody but the owner reads it.
pub fn usage_command(tx: &mut Tx, person: &str, scope: &str, zone: &TimeZone) -> Result<Delivery> {
    let (today, start) = (clock::day(tx.now, zone), clock::first_of_days(USAGE_DAYS, tx.now, zone));
    let person = (scope != OWNER).then_some(person);
    let mut lines = vec![format!("**{} use**", if person.is_some() { "Your" } else { "Everyone's" })];
    lines.push(format!("Today: {}", usage_since(tx, &today, person)?));
    lines.push(format!("Last {USAGE_DAYS} days: {}", usage_since(tx, &start, person)?));
    lines.extend(usage_by(tx, By::Model, &start, person)?.iter().map(|(model, used)| format!("- `{model}`: {used}")));
    Ok(answer(lines.join("\n")))
}
