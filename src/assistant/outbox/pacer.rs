//! Keeps one account to the rates that its platform asks for.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use channels::Pace;
use durable::Lane;
use durable::sync::locked;
use tokio::time::Instant;

pub struct Pacer {
    turns: Mutex<Turns>,
    /// What nobody waits for takes one turn at a time, so that an answer never queues behind many.
    background: tokio::sync::Mutex<()>,
}

struct Turns {
    next_send: Instant,
    next_draft: Instant,
    /// The chats that take no send before some time. The store spaces one session's sends, but a chat's threads are
    /// several sessions, and share its pace.
    resting: HashMap<String, Instant>,
}

impl Pacer {
    pub fn new() -> Self {
        let turns = Turns { next_send: Instant::now(), next_draft: Instant::now(), resting: HashMap::new() };
        Self { turns: turns.into(), background: tokio::sync::Mutex::default() }
    }

    /// Waits for the account's turn. If the chat's has not come by then, says how far off it is.
    pub async fn admit(&self, chat: &str, pace: Pace, lane: Lane) -> Result<(), Duration> {
        if !pace.within_account.is_zero() {
            let _in_line = if lane == Lane::Background { Some(self.background.lock().await) } else { None };
            let turn = self.turns().next_send.max(Instant::now());
            self.turns().next_send = turn + pace.within_account;
            tokio::time::sleep_until(turn).await;
        }
        let left = self.turns().resting.get(chat).map(|until| *until - Instant::now());
        left.map_or(Ok(()), Err).map(|()| self.rest(chat, pace.within_chat))
    }

    /// A draft never waits, and gives way to messages. `gap` is between the account's drafts.
    pub fn admit_draft(&self, chat: &str, gap: Duration) -> bool {
        let (mut turns, now) = (self.turns(), Instant::now());
        let is_free = turns.next_send <= now && turns.next_draft <= now && !turns.resting.contains_key(chat);
        if is_free {
            turns.next_draft = now + gap;
        }
        is_free
    }

    pub fn rest(&self, chat: &str, pause: Duration) {
        if !pause.is_zero() {
            self.turns().resting.insert(chat.to_owned(), Instant::now() + pause);
        }
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        let (mut turns, now) = (locked(&self.turns), Instant::now());
        turns.resting.retain(|_, until| *until > now);
        turns
    }
}
