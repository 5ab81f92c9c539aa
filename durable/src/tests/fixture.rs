//! Drives a store by hand, in place of the dispatchers. The program's tests of its features include this file too.

#![allow(dead_code, reason = "two crates include this file, and each uses a part of it")]

use std::sync::Arc;

use anyhow::Result;
use channels::{Address, Purpose};
use providers::Message;
use tempfile::TempDir;
use tools::{Capability, Decision, Intent, Level, Output, Role};

use super::step_core::clock::Millis;
use super::step_core::{
    Advance, CallContext, CallState, Capacity, Claimed, ClaimedCall, ClaimedStep, Delivery, Entry, EntryKind, Epoch,
    Fence, Input, InputKind, InputState, NewCall, OWNER, Sender, Sending, Sent, SessionId, SessionKey, SessionKind,
    StepLoader, Store, Turn, Tx, Wait,
};

/// A store with one node, which owns every shard.
pub struct Fixture {
    pub store: Store,
    pub epoch: Epoch,
    pub folder: TempDir,
}

impl Fixture {
    pub async fn over(store: Store, folder: TempDir) -> Self {
        let fixture = Self { store, epoch: Epoch(0), folder };
        Self { epoch: fixture.join("first").await, ..fixture }
    }

    pub async fn run<T: Send + 'static>(&self, work: impl Fn(&mut Tx) -> Result<T> + Send + 'static) -> T {
        self.run_in(0, work).await
    }

    /// As if `later` had passed.
    pub async fn run_in<T: Send + 'static>(
        &self,
        later: Millis,
        work: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> T {
        let shifted = move |tx: &mut Tx| {
            tx.now += later;
            work(tx)
        };
        self.store.transact(shifted).await.unwrap()
    }

    pub async fn join(&self, name: &'static str) -> Epoch {
        self.run(move |tx| tx.register_node(name, false).and_then(|epoch| tx.renew(epoch).map(|_| epoch))).await
    }

    /// The node dies, and another takes its place.
    pub async fn crash(self) -> Self {
        self.run(|tx| tx.evict_earlier(None)).await;
        Self { epoch: self.join("next").await, ..self }
    }

    pub async fn say(&self, chat: &'static str, text: &'static str) -> SessionId {
        self.run(move |tx| say(tx, chat, text)).await
    }

    /// What is due within a minute, which is longer than any backoff.
    pub async fn steps(&self) -> Vec<ClaimedStep> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_steps(epoch, capacity(), &Bare)).await)
    }

    pub async fn calls(&self) -> Vec<ClaimedCall> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_calls(epoch, capacity(), |_, call| Ok(call))).await)
    }

    pub async fn deliveries(&self) -> Vec<Sending> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_deliveries("bot", epoch, capacity())).await)
    }

    /// Commits `advance`, and with it consumes all of the step's inputs.
    pub async fn commit(&self, step: &ClaimedStep, advance: Advance) -> bool {
        let fence = Fence { session: step.session.id, version: step.session.version, epoch: self.epoch };
        let consumed = step.inputs.iter().map(|waiting| waiting.id).collect();
        let advance = Advance { consumed, ..advance };
        self.run(move |tx| tx.commit_step(fence, |tx| tx.advance(fence.session, &advance))).await
    }

    pub async fn plan(&self, calls: Vec<NewCall>) -> SessionId {
        let session = self.say("a", "go").await;
        let advance = Advance {
            entries: vec![entry(EntryKind::Reply, "")],
            turn: Some(turn()),
            new_calls: calls,
            ..Advance::default()
        };
        assert!(self.commit(&self.steps().await[0], advance).await);
        session
    }

    /// Claims and starts what is due.
    pub async fn start(&self) -> Vec<Arc<ClaimedCall>> {
        let (epoch, calls) = (self.epoch, self.calls().await.into_iter().map(Arc::new).collect::<Vec<_>>());
        for call in calls.clone() {
            self.run(move |tx| {
                tx.record_decision(&call, epoch, &decision(Level::Free)).and_then(|_| tx.start_call(&call, epoch))
            })
            .await;
        }
        calls
    }

    pub async fn finish(&self, call: Arc<ClaimedCall>, epoch: Epoch) {
        self.run(move |tx| tx.settle_call(&call, epoch, CallState::Done, &Output::done(&call.tool))).await;
    }

    pub async fn post(&self, chat: &'static str, text: &'static str) {
        self.run(move |tx| open(tx, chat).and_then(|to| tx.deliver(to, &Delivery::new(Purpose::Answer, text)))).await;
    }

    pub async fn settle(&self, sending: &Sending, sent: Sent) {
        let (id, session, epoch) = (sending.id, sending.session.id, self.epoch);
        self.run(move |tx| tx.settle_delivery(id, session, epoch, &sent)).await;
    }

    /// The one delivery that is due.
    pub async fn due(&self, text: &str) -> Sending {
        let mut due = self.deliveries().await;
        assert!(due.len() == 1 && due[0].delivery.text.contains(text), "{due:#?}");
        due.remove(0)
    }
}

/// Loads nothing beyond what the core does.
pub struct Bare;

impl StepLoader for Bare {
    type Step = ClaimedStep;

    fn must_wait(&self, _: &mut Tx, _: &str) -> Result<Option<Wait>> {
        Ok(None)
    }

    fn load(&self, _: &mut Tx, step: ClaimedStep) -> Result<(ClaimedStep, usize)> {
        let bytes = texts(&step).concat().len();
        Ok((step, bytes))
    }
}

pub fn open(tx: &mut Tx, chat: &str) -> Result<SessionId> {
    let at = &Address { chat: chat.into(), thread: String::new() };
    tx.open_session(&SessionKey { kind: SessionKind::Chat, agent: "main", account: "bot", at }, Some(chat), OWNER)
}

pub fn capacity() -> Capacity {
    Capacity::new(100, 1 << 20)
}

pub fn turn() -> Turn {
    Turn::new(Sender::owner(), None)
}

pub fn entry(kind: EntryKind, text: &str) -> Entry {
    Entry { kind, person: OWNER.into(), untrusted: false, message: Message::user(text) }
}

pub fn say(tx: &mut Tx, chat: &str, text: &str) -> Result<SessionId> {
    let (session, input) =
        (open(tx, chat)?, Input { turn: turn(), text: text.into(), untrusted: false, kind: InputKind::Message });
    tx.enqueue(session, InputState::Ready, &input).map(|()| session)
}

pub fn rows<T>(claimed: Claimed<T>) -> Vec<T> {
    claimed.work.into_iter().map(|(_, work)| work).collect()
}

pub fn texts(step: &ClaimedStep) -> Vec<&str> {
    step.inputs.iter().map(|waiting| waiting.input.text.as_str()).collect()
}

pub fn call(tool: &str, read_only: bool) -> NewCall {
    let intent =
        Intent { tool: tool.into(), summary: tool.into(), read_only, repeatable: read_only, ..Intent::default() };
    let context = CallContext {
        arguments: "{}".into(),
        turn: turn(),
        untrusted: false,
        url_supplied: false,
        skill_loaded: false,
        output_limit: 512,
    };
    NewCall { intent, fingerprint: tool.len() as i64, context, refusal: None }
}

pub fn decision(level: Level) -> Decision {
    let grantable = vec![Capability::Network];
    Decision { level, rule: "test".into(), reason: String::new(), grantable, approver: Role::Owner }
}

pub async fn say_as(store: &Fixture, person: &'static str, state: InputState, text: &'static str) {
    let turn = move || Turn::new(Sender { person: person.into(), ..Sender::owner() }, None);
    let input = move || Input { turn: turn(), text: text.into(), untrusted: false, kind: InputKind::Message };
    store.run(move |tx| open(tx, "a").and_then(|chat| tx.enqueue(chat, state, &input()))).await;
}
