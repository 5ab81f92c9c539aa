//! What a RAP server posts about an invocation. One transaction takes it, and only then is the server answered.

use anyhow::Result;
use channels::{Button, Purpose};
use tools::{Callback, Choice, Output};

use super::devices::hash;
use super::invocations::InvocationState::{Cancelled, Ended, Overdue, Subscribed, Waiting};
use super::sql::Json;
use super::{Delivery, EffectState, Input, InputState, Invoked, ResultOf, Sender, Turn, Tx, abridged, verbatim};
use crate::clock::{DAY, MINUTE, Millis};

/// Each event may cost a model call, so an invocation may post so many at once, and then one in each interval.
const BURST: Millis = 100;
pub const CALLBACK_INTERVAL: Millis = MINUTE;
/// A chat's results and events that the model has not read. Well below what would refuse a person's messages.
const MAX_UNREAD: usize = 100;
const MAX_UNREAD_BYTES: usize = 256 << 10;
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
    /// `key` is the sender's name for this one callback, if it gave any.
    pub fn take_callback(&mut self, invocation: i64, callback: &Callback, key: Option<&str>) -> Result<Receipt> {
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
            _ if !self.admit_callback(&invoked)? => return Ok(Receipt::Busy),
            // It may overtake the result that announces its subscription.
            (Callback::Event { text, .. }, _) => self.pass_on(&invoked, "has a new event", text)?,
            (Callback::SignIn(address), _) => self.ask_to_sign_in(&invoked, address)?,
            (Callback::Choice { prompt, choice }, _) => self.ask_to_choose(&invoked, prompt, choice)?,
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
            self.pass_on(invoked, "has ended after all", &output.text)?;
        }
        match goes_on {
            true if is_stopped => self.cancel_invocation(id),
            true => self.move_invocation(id, Subscribed),
            false => self.move_invocation(id, Ended),
        }
    }

    fn take_final_event(&mut self, invoked: &Invoked, text: &str) -> Result<()> {
        self.pass_on(invoked, "has its last event", text)?;
        self.execute("UPDATE invocations SET had_final = 1 WHERE id = ?1", &[&invoked.id])?;
        if invoked.state == Subscribed { self.move_invocation(invoked.id, Ended) } else { Ok(()) }
    }

    /// Gives the model what pairs with no call, under the rights of the call's sender. `news` completes "Call 1 ...".
    fn pass_on(&mut self, invoked: &Invoked, news: &str, text: &str) -> Result<()> {
        let Invoked { session, effect, tool, person, role, output_limit, .. } = invoked;
        let scope = self.session(*session)?.scope;
        let text = self.clip(&scope, text, true, *output_limit)?;
        let text = format!("[Call {effect} to {tool} {news}. This is its output, not a person's words.]\n{text}");
        let turn = Turn::new(Sender { person: person.clone(), role: *role }, None);
        let result_of = Some(ResultOf::task(*effect));
        self.enqueue(*session, InputState::Ready, &Input { turn, text, outside: true, result_of })
    }

    /// Counts a callback against the invocation's pace, if there is room for it. If not, the chat is told.
    fn admit_callback(&mut self, Invoked { id, session, tool, .. }: &Invoked) -> Result<bool> {
        let has_room = self.one(
            "SELECT COUNT(*) < ?2 AND COALESCE(SUM(LENGTH(body)), 0) < ?3 FROM inbox
             WHERE session = ?1 AND state IN ('ready', 'deferred') AND is_result = 1",
            &[session, &MAX_UNREAD, &MAX_UNREAD_BYTES],
        )?;
        let paced_until: Millis = self.one("SELECT paced_until FROM invocations WHERE id = ?1", &[id])?;
        let paced_until = paced_until.max(self.now) + CALLBACK_INTERVAL;
        if has_room && paced_until <= self.now + BURST * CALLBACK_INTERVAL {
            self.execute("UPDATE invocations SET paced_until = ?2 WHERE id = ?1", &[id, &paced_until])?;
            return Ok(true);
        }
        let text = format!(
            "`{tool}` sends events faster than I take them, so I am turning some away. \
             Unless its server sends them again, I miss them. /stop ends the subscription."
        );
        self.deliver(*session, &Delivery::new(Purpose::Notice, text).once(format!("flood:{id}:{}", self.now / DAY)))?;
        Ok(false)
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
