//! What a RAP server posts about an invocation. One transaction takes it, and only then is the server answered.

use anyhow::Result;
use channels::{Button, Purpose};
use durable::sql::Json;
use durable::{CallState, Delivery, MAX_LOADED, NewEvent, Sender, Tx};
use tools::{Callback, Choice, Output};

use super::invocations;
use super::invocations::InvocationState::{Cancelled, Ended, Overdue, Subscribed, Waiting};
use super::invocations::Invoked;
use crate::clock::{DAY, MINUTE, Millis};
use crate::codes::hash;
use crate::conversations;
use crate::conversations::Unread;
use crate::quoting::{abridged, verbatim};

/// A subscription may cause so many model calls at once, and then one in each interval. Its events wait meanwhile.
const BURST: Millis = 100;
pub const CALLBACK_INTERVAL: Millis = MINUTE;
/// The limits on one subscription's unread events.
const MAX_UNREAD: usize = 1000;
const MAX_UNREAD_BYTES: usize = 1 << 20;
/// What a large model reads of them in one call.
const BYTES_A_CALL: usize = 48 << 10;
/// The most that Telegram puts in a row.
const MAX_BUTTONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Receipt {
    /// It is stored, or was before.
    Taken,
    /// Nobody wants it, now or later.
    Gone,
    /// It is not stored, and may be sent again later.
    Busy,
}

/// `key` is the sender's name for this one callback, if it gave any. With `short_of_tokens`, events are turned away.
pub fn take_callback(
    tx: &mut Tx,
    invocation: i64,
    callback: &Callback,
    key: Option<&str>,
    short_of_tokens: bool,
) -> Result<Receipt> {
    let Some(invoked) = invocations::lock_invocation(tx, invocation)? else { return Ok(Receipt::Gone) };
    let key = key.map(|key| format!("rap:{invocation}:{}", hash(key)));
    match (callback, invoked.state) {
        (Callback::Result { output, subscribes }, Waiting | Overdue) => {
            return take_result(tx, &invoked, output, *subscribes).map(|()| Receipt::Taken);
        }
        (Callback::Result { .. } | Callback::View, _) => return Ok(Receipt::Taken),
        _ if key.as_ref().map_or(Ok(false), |key| tx.has_seen(key))? => return Ok(Receipt::Taken),
        (_, Ended | Cancelled) | (Callback::SignIn(_) | Callback::Choice { .. }, Subscribed) => {
            return Ok(Receipt::Gone);
        }
        _ if tx.one("SELECT had_final FROM invocations WHERE id = ?1", &[&invocation])? => {
            return Ok(Receipt::Gone);
        }
        // There is only one, and without it the subscription would never end.
        (Callback::Event { text, is_final: true }, _) => take_final_event(tx, &invoked, text)?,
        (Callback::Event { .. }, _) if short_of_tokens => {
            let why = "sends events, but most of today's tokens are spent (limits.daily_tokens)";
            return turn_away(tx, &invoked, why);
        }
        // It may overtake the result that announces its subscription.
        (Callback::Event { text, .. }, _) if has_room(tx, &invoked)? => {
            let held_until = pace_event(tx, &invoked, text.len())?;
            pass_on(tx, &invoked, "has a new event", text, held_until)?;
        }
        (Callback::SignIn(address), _) if may_ask(tx, &invoked)? => ask_to_sign_in(tx, &invoked, address)?,
        (Callback::Choice { prompt, choice }, _) if may_ask(tx, &invoked)? => {
            ask_to_choose(tx, &invoked, prompt, choice)?;
        }
        _ => return turn_away(tx, &invoked, "sends events faster than I take them"),
    }
    key.iter().try_for_each(|key| tx.first_time(key).map(drop))?;
    Ok(Receipt::Taken)
}

fn take_result(tx: &mut Tx, invoked: &Invoked, output: &Output, subscribes: bool) -> Result<()> {
    let Invoked { id, call, .. } = *invoked;
    // A call that was stopped while it was being sent is still waiting.
    let (is_stopped, had_final): (bool, bool) = tx.one(
        "SELECT EXISTS (SELECT 1 FROM effects WHERE id = ?2 AND open = 1 AND COALESCE(report, 'quiet') = 'quiet'),
            had_final
         FROM invocations WHERE id = ?1",
        &[&id, &call],
    )?;
    let (goes_on, mut output) = (subscribes && !had_final, output.clone());
    if goes_on && !is_stopped {
        output.text += &format!("\n[Its events will come as later messages, until you cancel subscription {call}.]");
    }
    if invoked.state == Waiting {
        tx.end_call(call, CallState::of(&output), &output)?;
    } else {
        tx.resolve_unknown_call(call, CallState::of(&output))?;
        pass_on(tx, invoked, "has ended after all", &output.text, None)?;
    }
    match goes_on {
        true if is_stopped => invocations::cancel_invocation(tx, id),
        true => invocations::move_invocation(tx, id, Subscribed),
        false => invocations::move_invocation(tx, id, Ended),
    }
}

fn take_final_event(tx: &mut Tx, invoked: &Invoked, text: &str) -> Result<()> {
    // It must not overtake those that are held.
    tx.resume_deferred(invoked.session)?;
    pass_on(tx, invoked, "has its last event", text, None)?;
    tx.execute("UPDATE invocations SET had_final = 1 WHERE id = ?1", &[&invoked.id])?;
    if invoked.state == Subscribed { invocations::move_invocation(tx, invoked.id, Ended) } else { Ok(()) }
}

/// Queues an event for the model, with the rights of the call's sender. `what` completes "Call 1 ...".
fn pass_on(tx: &mut Tx, invoked: &Invoked, what: &str, text: &str, held_until: Option<Millis>) -> Result<()> {
    let Invoked { session, call, tool, person, role, output_limit, .. } = invoked;
    let scope = tx.session(*session)?.scope;
    let text = tx.clip(&scope, text, true, *output_limit)?;
    let text = format!("[Call {call} to {tool} {what}. This is its output, not a person's words.]\n{text}");
    let sender = Sender { person: person.clone(), role: *role };
    tx.add_event(*session, NewEvent { source: call.0, sender, text, held_until })
}

fn has_room(tx: &mut Tx, invoked: &Invoked) -> Result<bool> {
    let Unread { events, bytes, .. } = conversations::unread_events(tx, invoked.session, invoked.call.0)?;
    Ok(events < MAX_UNREAD && bytes < MAX_UNREAD_BYTES)
}

/// Counts an event against its subscription's pace, and says until when it must wait.
fn pace_event(tx: &mut Tx, invoked: &Invoked, bytes: usize) -> Result<Option<Millis>> {
    // A task has an allowance instead, and its run would end before a held event came.
    if tx.session(invoked.session)?.is_worker() {
        return Ok(None);
    }
    let held_until = next_allowed_at(tx, invoked)?;
    // One that joins those that are held costs only its share of a model call.
    let joins = held_until.is_some() && conversations::unread_events(tx, invoked.session, invoked.call.0)?.held > 0;
    let share = if joins { bytes.clamp(BYTES_A_CALL / MAX_LOADED, BYTES_A_CALL) } else { BYTES_A_CALL };
    spend_pace(tx, invoked, CALLBACK_INTERVAL * share as Millis / BYTES_A_CALL as Millis).map(|()| held_until)
}

/// Counts a question for the person against the same pace. One that cannot be put now is not kept.
fn may_ask(tx: &mut Tx, invoked: &Invoked) -> Result<bool> {
    if next_allowed_at(tx, invoked)?.is_some() {
        return Ok(false);
    }
    spend_pace(tx, invoked, CALLBACK_INTERVAL).map(|()| true)
}

/// When its pace next allows something, unless that is now.
fn next_allowed_at(tx: &mut Tx, invoked: &Invoked) -> Result<Option<Millis>> {
    let paced_until: Millis = tx.one("SELECT paced_until FROM invocations WHERE id = ?1", &[&invoked.id])?;
    Ok(Some(paced_until - (BURST - 1) * CALLBACK_INTERVAL).filter(|at| *at > tx.now))
}

fn spend_pace(tx: &mut Tx, invoked: &Invoked, cost: Millis) -> Result<()> {
    let spend = "UPDATE invocations SET paced_until = CASE WHEN paced_until > ?2 THEN paced_until ELSE ?2 END + ?3
                 WHERE id = ?1";
    tx.execute(spend, &[&invoked.id, &{ tx.now }, &cost]).map(drop)
}

/// Refuses a callback. The chat is told of each cause once a day.
fn turn_away(tx: &mut Tx, Invoked { id, session, tool, .. }: &Invoked, why: &str) -> Result<Receipt> {
    let text = format!(
        "`{tool}` {why}, so I am turning some away. \
         Unless its server sends them again, I miss them. /stop ends the subscription."
    );
    let notice = Delivery::new(Purpose::Notice, text).once(format!("flood:{id}:{}:{why}", tx.now / DAY));
    tx.deliver(*session, &notice).map(|()| Receipt::Busy)
}

fn ask_to_sign_in(tx: &mut Tx, Invoked { session, server, tool, .. }: &Invoked, address: &str) -> Result<()> {
    let text = format!("`{tool}` goes on once you have signed in, says the RAP server {server}:\n<{address}>");
    tx.deliver(*session, &Delivery::new(Purpose::Notice, text))
}

fn ask_to_choose(tx: &mut Tx, invoked: &Invoked, prompt: &str, choice: &Choice) -> Result<()> {
    let Invoked { id, server, session, call, .. } = invoked;
    // Nobody reads along there, which the protocol treats as a dismissal.
    if tx.session(*session)?.is_worker() {
        return invocations::send_choice(tx, invoked, choice, choice.default);
    }
    tx.execute("UPDATE invocations SET choice = ?2 WHERE id = ?1", &[id, &Json(choice)])?;
    let options = Vec::from_iter(choice.options.iter().zip(1..).map(|(option, number)| format!("{number}. {option}")));
    let text = format!(
        "The RAP server {server} asks:\n{}\n{}\nAnswer with `/choose {call} NUMBER`.",
        abridged(prompt),
        verbatim(&options.join("\n"))
    );
    let button =
        |(option, number)| Button { label: format!("{option:.32}"), command: format!("/choose {call} {number}") };
    let buttons = options.iter().zip(1..=MAX_BUTTONS).map(button).collect();
    tx.deliver(*session, &Delivery { buttons, ..Delivery::new(Purpose::Question, text) })
}
