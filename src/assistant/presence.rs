//! What a chat sees while its turn is at work: typing, the answer as it is written, and the call that is running.
//!
//! All of it begins late enough that a quick answer costs nothing more than its one message.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use channels::{Channel, Draft, DraftStyle, Purpose};
use durable::{CallId, Delivery, Session, SessionId, Turn, Tx};
use futures_util::future::join;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Engine, Watch};
use crate::groups;
use crate::quoting::visible;

const TYPING_AFTER: Duration = Duration::from_millis(200);
const TYPING_EVERY: Duration = Duration::from_secs(4);
/// From the first words to the first draft, and from the start to a placeholder.
const DRAFT_AFTER: Duration = Duration::from_millis(600);
/// The least gap between drafts, each of which is a write to the store.
const DRAFT_EVERY: Duration = Duration::from_millis(500);
/// A draft that reaches the outbox a moment early would be dropped.
const MARGIN: Duration = Duration::from_millis(100);
/// How often the line of a running call is renewed.
const REFRESH_EVERY: Duration = Duration::from_secs(10);
const PROGRESS_AFTER: Duration = Duration::from_secs(2);
/// More than any platform's first chunk shows on a screen or two.
const MAX_DRAFT_BYTES: usize = 8 << 10;
const MAX_PROGRESS_CHARS: usize = 80;

pub struct Presence<'a> {
    engine: &'a Engine,
    session: &'a Session,
    channel: Option<Arc<dyn Channel>>,
    /// The message that the turn answers. Without one nobody is watching.
    reply_to: Option<&'a String>,
    /// The turn may end without a word, so nothing stands in for its answer.
    may_go_unanswered: bool,
    written: watch::Sender<String>,
    /// If that message is a request to the API.
    request: Option<Watch>,
}

impl<'a> Presence<'a> {
    pub fn new(engine: &'a Engine, session: &'a Session, reply_to: Option<&'a String>) -> Self {
        let request = reply_to
            .filter(|_| session.kind.answers_requests())
            .and_then(|id| Some(engine.watched.watch(id.parse().ok()?)));
        Self {
            engine,
            session,
            channel: engine.channel(&session.account),
            reply_to,
            may_go_unanswered: false,
            written: Default::default(),
            request,
        }
    }

    pub fn in_turn(self, turn: &Turn) -> Self {
        Self { may_go_unanswered: turn.may_go_unanswered, ..self }
    }

    pub fn write(&self, change: Draft) {
        self.channel.iter().for_each(|channel| channel.draft(&self.session.at, change));
        self.request.iter().for_each(|request| request.write(self.session.version, change));
        if self.style().is_none() {
            return;
        }
        self.written.send_if_modified(|written| {
            let length = written.len();
            match change {
                Draft::Append(text) if length < MAX_DRAFT_BYTES => written.push_str(text),
                Draft::Append(_) => {}
                Draft::Clear => written.clear(),
            }
            written.len() != length
        });
    }

    /// Runs beside a step's model call.
    pub async fn writing(&self) -> Infallible {
        join(self.keep_typing(), self.keep_drafting()).await.0
    }

    /// Takes back what was written, when no message will replace it.
    pub async fn retract(&self) {
        self.write(Draft::Clear);
        if self.style().is_some() {
            self.draft_answer(String::new()).await;
        }
    }

    pub fn stop_writing(&self) {
        self.channel.iter().for_each(|channel| channel.end_draft(&self.session.at));
    }

    /// Runs beside a call, and shows it for as long as its turn waits for it.
    pub async fn calling(&self, call: CallId, summary: &str) -> Infallible {
        let progress = async {
            let (started, session) = (Instant::now(), self.session.id);
            let line = one_line(&self.engine.mask(summary.to_owned()));
            self.channel.iter().for_each(|channel| channel.calling(&self.session.at, &line));
            sleep(PROGRESS_AFTER).await;
            while self.style().is_some() {
                let draft = self.draft(format!("⏳ `{line}` · {} s", started.elapsed().as_secs()));
                if self.store(move |tx| draft_progress(tx, session, call, &draft)).await != Some(true) {
                    break;
                }
                sleep(REFRESH_EVERY).await;
            }
        };
        if self.reply_to.is_some() {
            tokio::select! {
                () = progress => {}
                never = self.keep_typing() => match never {},
            }
        }
        pending().await
    }

    async fn keep_typing(&self) -> Infallible {
        let Some(channel) = &self.channel else { return pending().await };
        sleep(TYPING_AFTER).await;
        loop {
            if let Err(error) = channel.typing(&self.session.at).await {
                tracing::debug!("could not show typing: {error}");
            }
            sleep(TYPING_EVERY).await;
        }
    }

    async fn keep_drafting(&self) -> Infallible {
        let Some(style) = self.style() else { return pending().await };
        let mut written = self.written.subscribe();
        if !style.placeholder || self.may_go_unanswered {
            changed(&mut written).await;
        }
        sleep(DRAFT_AFTER).await;
        loop {
            let text = written.borrow_and_update().clone();
            let says_nothing = text.trim().is_empty() || (self.session.in_group && groups::may_become_silence(&text));
            if !(says_nothing && self.may_go_unanswered) {
                self.draft_answer(if says_nothing { "…".into() } else { text }).await;
            }
            sleep(style.pace.within_chat.max(DRAFT_EVERY) + MARGIN).await;
            changed(&mut written).await;
        }
    }

    fn style(&self) -> Option<DraftStyle> {
        Some(self.reply_to.and(self.channel.as_ref())?.drafts()?.style(&self.session.at))
    }

    fn draft(&self, text: String) -> Delivery {
        Delivery::new(Purpose::Progress, text).replying_to(self.reply_to.cloned())
    }

    async fn draft_answer(&self, text: String) {
        let (id, version, draft) = (self.session.id, self.session.version, self.draft(text));
        self.store(move |tx| draft_answer(tx, id, version, &draft)).await;
    }

    async fn store<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Tx) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> Option<T> {
        let stored = self.engine.store.transact(work).await;
        stored.inspect_err(|error| tracing::warn!("could not store a draft: {error:#}")).ok()
    }
}

async fn changed(written: &mut watch::Receiver<String>) {
    if written.changed().await.is_err() {
        pending().await
    }
}

/// Fit to stand between backticks.
fn one_line(summary: &str) -> String {
    let words = summary.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut words = words.map(|c| if c == '`' { '\'' } else { c });
    let line: String = words.by_ref().take(MAX_PROGRESS_CHARS).collect();
    visible(&line) + if words.next().is_some() { "…" } else { "" }
}

/// Shows what a running step has written so far; with no text, takes the draft away.
fn draft_answer(tx: &mut Tx, session: SessionId, version: i64, draft: &Delivery) -> Result<()> {
    let is_running = "SELECT id FROM sessions WHERE id = ?1 AND version = ?2 AND epoch IS NOT NULL /* FOR UPDATE */";
    tx.maybe(is_running, &[&session, &version])?.into_iter().try_for_each(|session| tx.add_draft(session, draft))
}

/// Shows that a call is running. False once its turn has stopped waiting for it.
fn draft_progress(tx: &mut Tx, session: SessionId, call: CallId, draft: &Delivery) -> Result<bool> {
    tx.lock_session(session)?;
    let awaited = "SELECT COUNT(*) FROM effects e JOIN sessions s ON s.id = e.session
                   WHERE e.id = ?1 AND e.open = 1 AND e.report = 'awaited' AND s.epoch IS NULL";
    let is_awaited = tx.one::<i64>(awaited, &[&call])? > 0;
    if is_awaited { tx.add_draft(session, draft).map(|()| true) } else { Ok(false) }
}
