//! `/new`, `/stop` and `/retry`.

use anyhow::Result;
use durable::{Delivery, Enclosed, Input, InputKind, InputState, Turn, Tx};
use tools::Role;

use super::{last_said, own_words};
use crate::command::{Arrival, answer, going_on, refusal};

/// `first` queues the new conversation's first message, if the command came with one.
pub fn new_command(tx: &mut Tx, arrival: &Arrival, first: Option<impl Fn(&mut Tx) -> Result<()>>) -> Result<Delivery> {
    let had_waiting = match start_anew_for(tx, arrival)? {
        Ok(had_waiting) => had_waiting,
        Err(refusal) => return Ok(refusal),
    };
    let dropped = match (had_waiting, first.is_none()) {
        (false, _) => "",
        (true, true) => " I have dropped what I had not answered yet; /retry brings it back.",
        (true, false) => " I have dropped what I had not answered yet.",
    };
    let text = format!("This is a fresh conversation.{dropped}");
    first.map_or(Ok(answer(&text)), |enqueue| enqueue(tx).map(|()| going_on(text)))
}

/// Ends the conversation, if the sender may. Says whether they had messages waiting.
pub fn start_anew_for(tx: &mut Tx, Arrival { session, sender, .. }: &Arrival) -> Result<Result<bool, Delivery>> {
    if sender.role != Role::Owner && tx.people_at_work(*session)?.iter().any(|other| *other != sender.person) {
        return Ok(Err(refusal("I am working on someone else's request here. Try again when that is done.")));
    }
    let had_waiting = super::backlog(tx, *session, &sender.person)?.messages > 0;
    tx.start_anew(*session, &sender.person)?;
    Ok(Ok(had_waiting))
}

pub fn stop_command(tx: &mut Tx, Arrival { event, session, sender, .. }: &Arrival) -> Result<Delivery> {
    let (is_owner, person) = (sender.role == Role::Owner, sender.person.as_str());
    let stopped = if is_owner { tx.stop(*session, person)? } else { tx.stop_own(*session, person)? };
    let was_sending = tx.stop_deliveries(*session, (!is_owner && event.in_group).then_some(person))?;
    Ok(answer(match (was_sending, stopped) {
        (true, _) => "Stopped. I will not send the rest of my answer.",
        (false, true) => "Stopped.",
        (false, false) => "There was nothing to stop.",
    }))
}

/// What was parked or stopped; or else the last message once more.
pub fn retry_command(tx: &mut Tx, Arrival { event, session, sender, .. }: &Arrival) -> Result<Delivery> {
    if tx.revive(*session, &sender.person)? {
        return Ok(going_on("Trying again what I had set aside."));
    }
    if super::backlog(tx, *session, &sender.person)?.messages > 0
        || tx.people_at_work(*session)?.contains(&sender.person)
    {
        return Ok(going_on("Your message is still waiting for its answer."));
    }
    let Some((last, untrusted)) = last_said(tx, *session, Some(&sender.person))? else {
        return Ok(refusal("There is nothing to try again."));
    };
    let turn = Turn::new(sender.clone(), event.message_id.clone());
    let input = Input { turn, text: own_words(&last.text).into(), untrusted, kind: InputKind::Message };
    let enclosed = Enclosed { pictures: last.pictures, ..Enclosed::default() };
    tx.enqueue_with(*session, InputState::Ready, &input, Some(&enclosed))?;
    Ok(going_on("Trying again."))
}
