//! `/choose`.

use anyhow::Result;
use durable::{Delivery, Sender, SessionId, Tx};

use super::invocations;
use crate::command::{going_on, refusal};

/// `/choose ID NUMBER` answers a RAP server's question.
pub fn choose_command(tx: &mut Tx, session: SessionId, sender: &Sender, arguments: &str) -> Result<Delivery> {
    let numbers = arguments.split_once(char::is_whitespace);
    let Some((Ok(call), Ok(number))) = numbers.map(|(call, number)| (call.parse(), number.trim().parse())) else {
        return Ok(refusal("Write `/choose ID NUMBER`, with the id that the question gives."));
    };
    Ok(invocations::choose(tx, session, call, number, sender)?.map_or_else(refusal, |()| going_on("Chosen.")))
}
