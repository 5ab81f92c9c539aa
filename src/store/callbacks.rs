//! What a RAP server posts about an invocation. One transaction takes it, and only then is the server answered.

use anyhow::Result;
use channels::{Button, Purpose};
use tools::{Callback, Choice, Output};

use super::devices::hash;
use super::inbox::MAX_LOADED;
use super::invocations::InvocationState::{Cancelled, Ended, Overdue, Subscribed, Waiting};
use super::sql::Json;
use super::{Delivery, EffectState, Invoked, NewEvent, Sender, Tx, Unread, abridged, verbatim};
use crate::clock::{DAY, MINUTE, Millis};

/// A subscription may cause so many model calls at once, and then one in each interval. Its events wait meanwhile.
const BURST: Millis = 100;
pub const CALLBACK_INTERVAL: Millis = MINUTE;
/// Of one subscription's events.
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

impl Tx<'_> {
    /// `key` is the sender's name for this one callback, if it gave any. With `short_of_tokens`, events are turned away.
    pub fn take_callback(
        &mut self,
        invocation: i64,
        callback: &Callback,
        key: Option<&str>,
        short_of_tokens: bool,
    ) -> Result<Receipt> {
        let Some(invoked) = self.lock_invocation(invocation)? else { return Ok(Receipt::Gone) };
        let key = key.map(|key| format!("rap:{invocation}:{}", hash(key)));
        match (callback, invoked.state) {
            (Callback::Result { output, subscribes }, Waiting | Overdue) => {
                return self.take_result(&invoked, output, *subscribes).map(|()| Receipt::Taken);
            }
            (Callback::Result { .. } | Callback::View, _) => return Ok(Receipt::Taken),
            _ if self.one("SELECT EXISTS (SELECT 1 FROM seen WHERE key = ?1)", &[&key])? => return Ok(Receipt::Taken),
            (_, Ended | Cancelled) | (Callback::SignIn(_) | Callback::Choice { .. }, Subscribed) => {
                return Ok(Receipt::Gone);
            }
            _ if self.one("SELECT had_final FROM invocations WHERE id = ?1", &[&invocation])? => {
                return Ok(Receipt::Gone);
            }
            // There is only one, and without it the subscription would never end.
            (Callback::Event { text, is_final: true }, _) => self.take_final_event(&invoked, text)?,
            (Callback::Event { .. }, _) if short_of_tokens => {
                let why = "sends events, but most of today's tokens are spent (limits.daily_tokens)";
                return self.turn_away(&invoked, why);
            }
            // It may overtake the result that announces its subscription.
            (Callback::Event { text, .. }, _) if self.has_room(&invoked)? => {
                let held_until = self.pace(&invoked, text.len())?;
                self.pass_on(&invoked, "has a new event", text, held_until)?;
            }
            (Callback::SignIn(address), _) if self.may_ask(&invoked)? => self.ask_to_sign_in(&invoked, address)?,
            (Callback::Choice { prompt, choice }, _) if self.may_ask(&invoked)? => {
                self.ask_to_choose(&invoked, prompt, choice)?;
            }
            _ => return self.turn_away(&invoked, "sends events faster than I take them"),
        }
        key.iter().try_for_each(|key| self.first_time(key).map(drop))?;
        Ok(Receipt::Taken)
    }

    fn take_result(&mut self, invoked: &Invoked, output: &Output, subscribes: bool) -> Result<()> {
        let Invoked { id, effect, .. } = *invoked;
        // A call that was stopped while it was being sent is still waiting.
        let (is_stopped, had_final): (bool, bool) = self.one(
            "SELECT EXISTS (SELECT 1 FROM effects WHERE id = ?2 AND open = 1 AND COALESCE(report, 'quiet') = 'quiet'),
                had_final
             FROM invocations WHERE id = ?1",
            &[&id, &effect],
        )?;
        let (goes_on, mut output) = (subscribes && !had_final, output.clone());
        if goes_on && !is_stopped {
            output.text +=
                &format!("\n[Its events will come as later messages, until you cancel subscription {effect}.]");
        }
        if invoked.state == Waiting {
            self.end_effect(effect, EffectState::of(&output), &output)?;
        } else {
            let known = "UPDATE effects SET state = ?2, since = ?3 WHERE id = ?1 AND state = 'unknown'";
            self.execute(known, &[&effect, &EffectState::of(&output), &{ self.now }])?;
            self.pass_on(invoked, "has ended after all", &output.text, None)?;
        }
        match goes_on {
            true if is_stopped => self.cancel_invocation(id),
            true => self.move_invocation(id, Subscribed),
            false => self.move_invocation(id, Ended),
        }
    }

    fn take_final_event(&mut self, invoked: &Invoked, text: &str) -> Result<()> {
        // It must not overtake those that are held.
        self.resume_deferred(invoked.session)?;
        self.pass_on(invoked, "has its last event", text, None)?;
        self.execute("UPDATE invocations SET had_final = 1 WHERE id = ?1", &[&invoked.id])?;
        if invoked.state == Subscribed { self.move_invocation(invoked.id, Ended) } else { Ok(()) }
    }

    /// Gives the model what pairs with no call, under the rights of the call's sender. `news` completes "Call 1 ...".
    fn pass_on(&mut self, invoked: &Invoked, news: &str, text: &str, held_until: Option<Millis>) -> Result<()> {
        let Invoked { session, effect, tool, person, role, output_limit, .. } = invoked;
        let scope = self.session(*session)?.scope;
        let text = self.clip(&scope, text, true, *output_limit)?;
        let text = format!("[Call {effect} to {tool} {news}. This is its output, not a person's words.]\n{text}");
        let sender = Sender { person: person.clone(), role: *role };
        self.add_event(*session, NewEvent { source: *effect, sender, text, held_until })
    }

    fn has_room(&mut self, invoked: &Invoked) -> Result<bool> {
        let Unread { events, bytes, .. } = self.unread_events(invoked.session, invoked.effect)?;
        Ok(events < MAX_UNREAD && bytes < MAX_UNREAD_BYTES)
    }

    /// Counts an event against its subscription's pace, and says until when it must wait.
    fn pace(&mut self, invoked: &Invoked, bytes: usize) -> Result<Option<Millis>> {
        // A task has an allowance instead, and its run would end before a held event came.
        if self.session(invoked.session)?.is_worker() {
            return Ok(None);
        }
        let held_until = self.next_turn(invoked)?;
        // One that joins those that are held costs only its share of a model call.
        let joins = held_until.is_some() && self.unread_events(invoked.session, invoked.effect)?.held > 0;
        let share = if joins { bytes.clamp(BYTES_A_CALL / MAX_LOADED, BYTES_A_CALL) } else { BYTES_A_CALL };
        self.spend_pace(invoked, CALLBACK_INTERVAL * share as Millis / BYTES_A_CALL as Millis).map(|()| held_until)
    }

    /// Counts a question for the person against the same pace. One that cannot be put now is not kept.
    fn may_ask(&mut self, invoked: &Invoked) -> Result<bool> {
        if self.next_turn(invoked)?.is_some() {
            return Ok(false);
        }
        self.spend_pace(invoked, CALLBACK_INTERVAL).map(|()| true)
    }

    /// When its pace next allows something, unless that is now.
    fn next_turn(&mut self, invoked: &Invoked) -> Result<Option<Millis>> {
        let paced_until: Millis = self.one("SELECT paced_until FROM invocations WHERE id = ?1", &[&invoked.id])?;
        Ok(Some(paced_until - (BURST - 1) * CALLBACK_INTERVAL).filter(|at| *at > self.now))
    }

    fn spend_pace(&mut self, invoked: &Invoked, cost: Millis) -> Result<()> {
        let spend = "UPDATE invocations SET paced_until = CASE WHEN paced_until > ?2 THEN paced_until ELSE ?2 END + ?3
                     WHERE id = ?1";
        self.execute(spend, &[&invoked.id, &{ self.now }, &cost]).map(drop)
    }

    /// The chat hears of each cause once a day.
    fn turn_away(&mut self, Invoked { id, session, tool, .. }: &Invoked, why: &str) -> Result<Receipt> {
        let text = format!(
            "`{tool}` {why}, so I am turning some away. \
             Unless its server sends them again, I miss them. /stop ends the subscription."
        );
        let notice = Delivery::new(Purpose::Notice, text).once(format!("flood:{id}:{}:{why}", self.now / DAY));
        self.deliver(*session, &notice).map(|()| Receipt::Busy)
    }

    fn ask_to_sign_in(&mut self, Invoked { session, server, tool, .. }: &Invoked, address: &str) -> Result<()> {
        let text = format!("`{tool}` goes on once you have signed in, says the RAP server {server}:\n<{address}>");
        self.deliver(*session, &Delivery::new(Purpose::Notice, text))
    }

    fn ask_to_choose(&mut self, invoked: &Invoked, prompt: &str, choice: &Choice) -> Result<()> {
        let Invoked { id, server, session, effect, .. } = invoked;
        // Nobody reads along there, which the protocol treats as a dismissal.
        if self.session(*session)?.is_worker() {
            return self.send_choice(invoked, choice, choice.default);
        }
        self.execute("UPDATE invocations SET choice = ?2 WHERE id = ?1", &[id, &Json(choice)])?;
        let options =
            Vec::from_iter(choice.options.iter().zip(1..).map(|(option, number)| format!("{number}. {option}")));
        let text = format!(
            "The RAP server {server} asks:\n{}\n{}\nAnswer with `/choose {effect} NUMBER`.",
            abridged(prompt),
            verbatim(&options.join("\n"))
        );
        let button =
            |(option, number)| Button { label: format!("{option:.32}"), command: format!("/choose {effect} {number}") };
        let buttons = options.iter().zip(1..=MAX_BUTTONS).map(button).collect();
        self.deliver(*session, &Delivery { buttons, ..Delivery::new(Purpose::Question, text) })
    }
}
