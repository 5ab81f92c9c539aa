//! Backfill: reads the messages that were sent while no socket was open.
//!
//! The cursor holds the time, by the platform's clock, up to which every message is stored. A new connection puts each
//! chat in a queue, which is read a page at a time whenever the socket is quiet. The cursor advances only once the
//! queue is empty, so a crash just restarts the backfill, and the events' keys make the repeats harmless.

use std::collections::VecDeque;
use std::future::pending;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, warn};

use crate::cache::default_if_refused;
use crate::{Address, Attempt, Chat, Error, Event, MAX_BACKFILL, Sink};

/// Microseconds since 1970.
pub(crate) type Micros = u64;

/// Backfill starts this much earlier, because events arrive out of order and clocks differ.
const MARGIN: Duration = Duration::from_secs(120);
pub(crate) const MAX_CHAT_PAGES: usize = 100;
/// A live message waits for this many pages of its chat's backfill. After that it is stored out of order.
const MAX_PAGES_AWAITED: usize = 10;
/// A command or a button press waits no longer than this, because a platform shows it as failed after three seconds.
const MAX_PRESS_WAIT: Duration = Duration::from_millis(1500);

pub(crate) fn micros(time: SystemTime) -> Micros {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_micros() as Micros)
}

pub(crate) fn system_time(time: Micros) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(time)
}

/// Whether an edit is too old to tell from a repeat. A platform reports an old edit again when its message is pinned.
pub(crate) fn is_forgotten(edited: Micros) -> bool {
    edited < micros(SystemTime::now() - MAX_BACKFILL)
}

/// Returns a time, by the platform's clock, before any attempt to send a message. `after` is the time of our previous
/// message. Our own clock may be fast, so it is used only when there is no such message.
pub(crate) fn earliest(attempt: &Attempt, after: Option<Micros>) -> Micros {
    after.filter(|time| *time > 0).unwrap_or_else(|| micros(attempt.since - MARGIN))
}

pub(crate) trait History: Sync {
    /// The state that resumes a connection without missing events, on a platform that supports this.
    type Session: Serialize + DeserializeOwned + Clone + Send + Sync;
    /// Whether history comes newest first. This orders two messages that have the same timestamp.
    const NEWEST_FIRST: bool;

    /// Lists the chats that the bot is in, including those where nobody has spoken to it yet.
    fn chats(&self) -> impl Future<Output = Result<Vec<Chat>, Error>> + Send;

    /// Reads one page of a chat's history. `page` is the previous page's [`Page::next`].
    fn page(&self, chat: &Chat, since: Micros, page: Option<&str>) -> impl Future<Output = Result<Page, Error>> + Send;
}

#[derive(Default)]
pub(crate) struct Page {
    pub events: Vec<TimedEvent>,
    /// The threads that began on this page. Each has a history of its own.
    pub threads: Vec<String>,
    pub next: Option<String>,
}

pub(crate) struct TimedEvent {
    /// The time is 0 for an event that no history lists, such as a button press.
    pub time: Micros,
    pub event: Event,
}

impl TimedEvent {
    /// An edit that comes live belongs where it was made, and not where its message stands in the history.
    pub fn at_its_edit(self) -> Self {
        Self { time: self.event.edit.as_ref().map_or(0, |edit| micros(edit.at)).max(self.time), ..self }
    }

    fn into_event(self) -> Event {
        let sent_at = (self.time > 0).then(|| system_time(self.time));
        Event { sent_at: sent_at.or(self.event.sent_at), ..self.event }
    }
}

#[derive(Serialize, Deserialize)]
struct Cursor<S> {
    bot: String,
    heard_until: Micros,
    /// Whether `heard_until` is by our own clock, because no message has arrived yet.
    #[serde(default)]
    is_guess: bool,
    session: Option<S>,
}

struct ChatScan {
    chat: Chat,
    pages: usize,
    so_far: Page,
}

/// Passes live events from a socket to the [`Sink`], and backfills the missed ones in order.
pub(crate) struct Backfill<'a, H: History> {
    history: &'a H,
    sink: &'a dyn Sink,
    bot: &'a str,
    /// The current session. It is stored only while the queue is empty, because resuming it would skip the backfill.
    pub session: Option<H::Session>,
    /// An earlier session that is stored during a backfill, if resuming it would replay all that is being read.
    replay: Option<H::Session>,
    stored: Option<String>,
    /// Every message up to this time was stored when the backfill began.
    missed_from: Micros,
    newest: Micros,
    is_guess: bool,
    /// The chats that were queued at the start. They are kept until the platform has listed the others.
    known: Option<Vec<Chat>>,
    pending_servers: Vec<String>,
    queue: VecDeque<ChatScan>,
    not_before: Instant,
    failures: u32,
}

impl<'a, H: History> Backfill<'a, H> {
    /// If no cursor of this bot is stored, history begins now.
    pub fn new(history: &'a H, sink: &'a dyn Sink, bot: &'a str, stored: Option<String>) -> Self {
        let (newest, is_guess, session) = match stored.as_deref().map(serde_json::from_str::<Cursor<H::Session>>) {
            Some(Ok(cursor)) if cursor.bot == bot => (cursor.heard_until, cursor.is_guess, cursor.session),
            _ => (micros(SystemTime::now()), true, None),
        };

        Self {
            history,
            sink,
            bot,
            replay: session.clone(),
            session,
            stored,
            missed_from: newest,
            newest,
            is_guess,
            known: None,
            pending_servers: Vec::new(),
            queue: VecDeque::new(),
            not_before: Instant::now(),
            failures: 0,
        }
    }

    /// Starts a backfill. Call it after the socket is open, so that no message falls between the two.
    pub async fn begin(&mut self) -> Result<(), Error> {
        self.begin_awaiting(Vec::new()).await
    }

    /// Starts a backfill that also waits until [`Self::add_server`] has been called for each of `servers`.
    pub async fn begin_awaiting(&mut self, servers: Vec<String>) -> Result<(), Error> {
        if !self.is_behind() {
            self.missed_from = self.newest;
        }
        (self.pending_servers, self.replay) = (servers, None);
        let known = self.sink.known_chats().await?;
        self.queue.clear();
        known.iter().for_each(|chat| self.add(chat.clone()));
        self.known = Some(known);
        self.store(Vec::new()).await
    }

    /// Queues a server's chats, unless it was joined after the reading began.
    pub async fn add_server(&mut self, server: &str, chats: Vec<Chat>) -> Result<(), Error> {
        let Some(place) = self.pending_servers.iter().position(|id| id == server) else { return Ok(()) };
        self.pending_servers.swap_remove(place);
        chats.into_iter().for_each(|chat| self.add(chat));
        self.store(Vec::new()).await
    }

    fn add(&mut self, chat: Chat) {
        if !self.queue.iter().any(|scan| scan.chat == chat) {
            self.queue.push_back(ChatScan { chat, pages: 0, so_far: Page::default() });
        }
    }

    /// Returns the time from which history is read.
    pub fn since(&self) -> Micros {
        self.missed_from.saturating_sub(MARGIN.as_micros() as Micros).max(micros(SystemTime::now() - MAX_BACKFILL))
    }

    /// Stores an event from the socket, after the missed messages of its chat.
    pub async fn store_live(&mut self, live: TimedEvent) -> Result<(), Error> {
        let patience = if live.time == 0 { MAX_PRESS_WAIT } else { Duration::MAX };
        // A page that is given up is read again later.
        timeout(patience, self.catch_up(&live.event.at)).await.unwrap_or(Ok(()))?;
        self.store(vec![live]).await
    }

    async fn catch_up(&mut self, at: &Address) -> Result<(), Error> {
        for _ in 0..MAX_PAGES_AWAITED {
            let place = self.queue.iter().position(|scan| scan.chat.at == *at);
            let Some(scan) = place.and_then(|place| self.queue.remove(place)) else { break };
            self.queue.push_front(scan);
            if self.not_before > Instant::now() {
                break;
            }
            let outcome = self.read_a_page().await;
            self.back_off(outcome)?;
        }
        Ok(())
    }

    /// Queues the chat of a message that could not be converted just now, so that the backfill picks it up.
    pub fn defer(&mut self, chat: Chat, time: Micros, error: Error) -> Result<(), Error> {
        if !self.is_behind() {
            self.missed_from = self.newest;
        }
        if time > 0 {
            self.correct_guess(time);
            self.missed_from = self.missed_from.min(time);
        }
        self.add(chat);
        self.back_off(Err(error))
    }

    /// Waits until it is time for [`Self::step`]. It is safe to cancel.
    pub async fn due(&self) {
        if self.has_work() { sleep_until(self.not_before).await } else { pending().await }
    }

    pub async fn step(&mut self) -> Result<(), Error> {
        let outcome = if self.queue.is_empty() { self.list_chats().await } else { self.read_a_page().await };
        if outcome.is_err() && !self.queue.is_empty() {
            // One chat's trouble must not hold up the others.
            self.queue.rotate_left(1);
        }
        self.back_off(outcome)
    }

    fn is_behind(&self) -> bool {
        self.has_work() || !self.pending_servers.is_empty()
    }

    fn has_work(&self) -> bool {
        self.known.is_some() || !self.queue.is_empty()
    }

    async fn list_chats(&mut self) -> Result<(), Error> {
        let chats = default_if_refused(self.history.chats().await)?;
        let known = self.known.take().unwrap_or_default();
        chats.into_iter().filter(|chat| !known.contains(chat)).for_each(|chat| self.add(chat));
        self.store(Vec::new()).await
    }

    /// Reads a page of the first chat in the queue. After its last page, the chat is stored and leaves the queue.
    async fn read_a_page(&mut self) -> Result<(), Error> {
        let since = self.since();
        let Some(ChatScan { chat, pages, so_far }) = self.queue.front_mut() else { return Ok(()) };
        let page = match self.history.page(chat, since, so_far.next.as_deref()).await {
            Err(Error::Refused(why)) => {
                warn!(chat = chat.at.chat, "cannot read back what was missed: {why}");
                Page::default()
            }
            page => page?,
        };
        so_far.events.extend(page.events);
        so_far.threads.extend(page.threads);
        (so_far.next, *pages) = (page.next, *pages + 1);
        if so_far.next.is_some() && *pages < MAX_CHAT_PAGES {
            return Ok(());
        }
        if so_far.next.is_some() {
            warn!(chat = chat.at.chat, "more than {MAX_CHAT_PAGES} pages were missed, so the rest is skipped");
        }
        let (Page { mut events, threads, .. }, chat) = (std::mem::take(so_far), chat.clone());
        *pages = 0;
        if H::NEWEST_FIRST {
            events.reverse();
        }
        events.sort_by_key(|event| event.time);
        self.store(events).await?;
        self.queue.pop_front();
        for thread in threads {
            self.add(Chat { at: Address { chat: chat.at.chat.clone(), thread }, in_group: chat.in_group });
        }
        self.store(Vec::new()).await
    }

    /// Pauses the backfill after an error, while the socket goes on. Only an account error is passed up.
    fn back_off(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        let pause = match outcome {
            Ok(()) => return Ok(()),
            Err(error @ Error::Account(_)) => return Err(error),
            Err(Error::RateLimited(pause)) => pause,
            Err(error) => {
                debug!("reading back what was missed will be tried again: {error}");
                self.failures += 1;
                Duration::from_millis(500 << self.failures.min(9))
            }
        };
        self.not_before = Instant::now() + pause;
        Ok(())
    }

    /// If our clock was fast, history would begin in the future, and nothing before then would be read back.
    fn correct_guess(&mut self, message_time: Micros) {
        if std::mem::take(&mut self.is_guess) && message_time + (MARGIN.as_micros() as Micros) < self.newest {
            (self.newest, self.missed_from) = (message_time, message_time);
        }
    }

    async fn store(&mut self, events: Vec<TimedEvent>) -> Result<(), Error> {
        events.iter().filter(|event| event.time > 0).for_each(|event| self.correct_guess(event.time));
        let newest = events.iter().map(|event| event.time).fold(self.newest, Micros::max);
        let (heard_until, session) =
            if self.is_behind() { (self.missed_from, self.replay.clone()) } else { (newest, self.session.clone()) };
        let cursor = Cursor { bot: self.bot.to_owned(), heard_until, is_guess: self.is_guess, session };
        let cursor = Some(serde_json::json!(cursor).to_string());
        if !events.is_empty() || cursor != self.stored {
            let events = events.into_iter().map(TimedEvent::into_event).collect();
            self.sink.accept(events, cursor.clone().filter(|_| cursor != self.stored)).await?;
        }
        (self.newest, self.stored) = (newest, cursor);
        if !self.is_behind() {
            (self.failures, self.replay) = (0, self.session.clone());
        }
        Ok(())
    }
}
