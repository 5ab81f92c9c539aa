//! Reading back what was said while no socket was open.
//!
//! The cursor holds the time, by the platform's clock, up to which everything has been heard. A new connection puts
//! each chat in a queue, which is read a page at a time whenever the socket is quiet. The cursor moves on only once the
//! queue is empty, so a crash merely starts the reading again, and the events' keys make that harmless.

use std::collections::VecDeque;
use std::future::pending;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use crate::memo::unless_refused;
use crate::{Address, Attempt, Chat, Error, Event, MAX_BACKFILL, Sink};

/// Since 1970.
pub(crate) type Micros = u64;

/// Reading starts this much earlier, since events overtake each other and clocks differ.
const MARGIN: Duration = Duration::from_secs(120);
/// Of one chat.
pub(crate) const MAX_PAGES: usize = 100;
/// How many pages of its chat a new message waits for. After that it goes out of order.
const MAX_PAGES_AWAITED: usize = 10;

pub(crate) fn micros(time: SystemTime) -> Micros {
    time.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_micros() as Micros)
}

pub(crate) fn system_time(time: Micros) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(time)
}

/// No attempt at a message is older than this, by the platform's clock. `after` is the time of a message that must have
/// come before it. Our own clock may be fast, so it counts only where there is none.
pub(crate) fn earliest(attempt: &Attempt, after: Option<Micros>) -> Micros {
    after.filter(|time| *time > 0).unwrap_or_else(|| micros(attempt.since - MARGIN))
}

pub(crate) trait History: Sync {
    /// What resumes a connection with nothing missed, where the platform has that.
    type Session: Serialize + DeserializeOwned + Clone + Send + Sync;
    /// The order of pages, and within one. It settles which of two messages of the same instant came first.
    const NEWEST_FIRST: bool;

    /// Chats that the bot is in, though nobody there may have spoken to it yet.
    fn chats(&self) -> impl Future<Output = Result<Vec<Chat>, Error>> + Send;

    /// `page` is the last one's [`Page::next`].
    fn page(&self, chat: &Chat, since: Micros, page: Option<&str>) -> impl Future<Output = Result<Page, Error>> + Send;
}

#[derive(Default)]
pub(crate) struct Page {
    pub heard: Vec<Heard>,
    /// Threads that began on this page, and have a history of their own.
    pub threads: Vec<String>,
    pub next: Option<String>,
}

pub(crate) struct Heard {
    /// 0 for what has no place in a history, such as a pressed button.
    pub time: Micros,
    pub event: Event,
}

impl Heard {
    fn into_event(self) -> Event {
        let sent_at = (self.time > 0).then(|| system_time(self.time));
        Event { sent_at: sent_at.or(self.event.sent_at), ..self.event }
    }
}

#[derive(Serialize, Deserialize)]
struct Cursor<S> {
    bot: String,
    heard_until: Micros,
    /// That time is by our own clock, since nothing has been heard yet.
    #[serde(default)]
    is_guess: bool,
    session: Option<S>,
}

struct Reading {
    chat: Chat,
    pages: usize,
    so_far: Page,
}

/// Stands between a socket and the [`Sink`].
pub(crate) struct Backfill<'a, H: History> {
    history: &'a H,
    sink: &'a dyn Sink,
    bot: &'a str,
    /// Stored only while the queue is empty: resuming would skip the reading.
    pub session: Option<H::Session>,
    /// Stored meanwhile, if resuming it brings again all that is being read.
    settled: Option<H::Session>,
    stored: Option<String>,
    /// All was heard up to here when the reading began.
    missed_from: Micros,
    newest: Micros,
    is_guess: bool,
    /// The chats that were queued at the beginning, until the platform has listed the others.
    known: Option<Vec<Chat>>,
    /// Servers whose chats the socket has yet to list.
    unlisted: Vec<String>,
    queue: VecDeque<Reading>,
    not_before: Instant,
    failures: u32,
}

impl<'a, H: History> Backfill<'a, H> {
    /// Without a cursor of this bot's, history begins now.
    pub fn new(history: &'a H, sink: &'a dyn Sink, bot: &'a str, stored: Option<String>) -> Self {
        let (newest, is_guess, session) = match stored.as_deref().map(serde_json::from_str::<Cursor<H::Session>>) {
            Some(Ok(cursor)) if cursor.bot == bot => (cursor.heard_until, cursor.is_guess, cursor.session),
            _ => (micros(SystemTime::now()), true, None),
        };

        Self {
            history,
            sink,
            bot,
            settled: session.clone(),
            session,
            stored,
            missed_from: newest,
            newest,
            is_guess,
            known: None,
            unlisted: Vec::new(),
            queue: VecDeque::new(),
            not_before: Instant::now(),
            failures: 0,
        }
    }

    /// Call it once the socket is open, so that nothing falls between the two.
    pub async fn begin(&mut self) -> Result<(), Error> {
        self.begin_awaiting(Vec::new()).await
    }

    /// The cursor also waits until each of `servers` has been [`Self::listed`].
    pub async fn begin_awaiting(&mut self, servers: Vec<String>) -> Result<(), Error> {
        if !self.is_behind() {
            self.missed_from = self.newest;
        }
        (self.unlisted, self.settled) = (servers, None);
        let known = self.sink.known_chats().await?;
        self.queue.clear();
        known.iter().for_each(|chat| self.add(chat.clone()));
        self.known = Some(known);
        self.store(Vec::new()).await
    }

    /// Queues a server's chats, unless it was joined after the reading began.
    pub async fn listed(&mut self, server: &str, chats: Vec<Chat>) -> Result<(), Error> {
        let Some(place) = self.unlisted.iter().position(|id| id == server) else { return Ok(()) };
        self.unlisted.swap_remove(place);
        chats.into_iter().for_each(|chat| self.add(chat));
        self.store(Vec::new()).await
    }

    fn add(&mut self, chat: Chat) {
        if !self.queue.iter().any(|reading| reading.chat == chat) {
            self.queue.push_back(Reading { chat, pages: 0, so_far: Page::default() });
        }
    }

    /// Where reading starts.
    pub fn since(&self) -> Micros {
        self.missed_from.saturating_sub(MARGIN.as_micros() as Micros).max(micros(SystemTime::now() - MAX_BACKFILL))
    }

    /// Stores what the socket has brought, behind whatever its chat has missed.
    pub async fn hear(&mut self, heard: Heard) -> Result<(), Error> {
        for _ in 0..MAX_PAGES_AWAITED {
            let place = self.queue.iter().position(|reading| reading.chat.at == heard.event.at);
            let Some(reading) = place.and_then(|place| self.queue.remove(place)) else { break };
            self.queue.push_front(reading);
            if self.not_before > Instant::now() {
                break;
            }
            let outcome = self.read_a_page().await;
            self.bear(outcome)?;
        }
        self.store(vec![heard]).await
    }

    /// Leaves to the reading a message that could not be made out just now.
    pub fn put_off(&mut self, chat: Chat, time: Micros, error: Error) -> Result<(), Error> {
        if !self.is_behind() {
            self.missed_from = self.newest;
        }
        if time > 0 {
            self.correct_guess(time);
            self.missed_from = self.missed_from.min(time);
        }
        self.add(chat);
        self.bear(Err(error))
    }

    /// Until it is time for [`Self::step`]. Safe to cancel.
    pub async fn due(&self) {
        if self.has_reading() { sleep_until(self.not_before).await } else { pending().await }
    }

    pub async fn step(&mut self) -> Result<(), Error> {
        let outcome = if self.queue.is_empty() { self.list_chats().await } else { self.read_a_page().await };
        if outcome.is_err() && !self.queue.is_empty() {
            // One chat's trouble must not hold up the others.
            self.queue.rotate_left(1);
        }
        self.bear(outcome)
    }

    fn is_behind(&self) -> bool {
        self.has_reading() || !self.unlisted.is_empty()
    }

    fn has_reading(&self) -> bool {
        self.known.is_some() || !self.queue.is_empty()
    }

    async fn list_chats(&mut self) -> Result<(), Error> {
        let chats = unless_refused(self.history.chats().await)?;
        let known = self.known.take().unwrap_or_default();
        chats.into_iter().filter(|chat| !known.contains(chat)).for_each(|chat| self.add(chat));
        self.store(Vec::new()).await
    }

    /// Of the first chat in the queue, which is stored and leaves the queue once it has been read to the end.
    async fn read_a_page(&mut self) -> Result<(), Error> {
        let since = self.since();
        let Some(Reading { chat, pages, so_far }) = self.queue.front_mut() else { return Ok(()) };
        let page = match self.history.page(chat, since, so_far.next.as_deref()).await {
            Err(Error::Refused(why)) => {
                warn!(chat = chat.at.chat, "cannot read back what was missed: {why}");
                Page::default()
            }
            page => page?,
        };
        so_far.heard.extend(page.heard);
        so_far.threads.extend(page.threads);
        (so_far.next, *pages) = (page.next, *pages + 1);
        if so_far.next.is_some() && *pages < MAX_PAGES {
            return Ok(());
        }
        if so_far.next.is_some() {
            warn!(chat = chat.at.chat, "more than {MAX_PAGES} pages were missed, and the rest is not read back");
        }
        let (Page { mut heard, threads, .. }, chat) = (std::mem::take(so_far), chat.clone());
        *pages = 0;
        if H::NEWEST_FIRST {
            heard.reverse();
        }
        heard.sort_by_key(|heard| heard.time);
        self.store(heard).await?;
        self.queue.pop_front();
        for thread in threads {
            self.add(Chat { at: Address { chat: chat.at.chat.clone(), thread }, in_group: chat.in_group });
        }
        self.store(Vec::new()).await
    }

    /// Reading waits out any trouble but the account's, while the socket goes on.
    fn bear(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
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
    fn correct_guess(&mut self, heard_at: Micros) {
        if std::mem::take(&mut self.is_guess) && heard_at + (MARGIN.as_micros() as Micros) < self.newest {
            (self.newest, self.missed_from) = (heard_at, heard_at);
        }
    }

    async fn store(&mut self, heard: Vec<Heard>) -> Result<(), Error> {
        heard.iter().filter(|heard| heard.time > 0).for_each(|heard| self.correct_guess(heard.time));
        let newest = heard.iter().map(|heard| heard.time).fold(self.newest, Micros::max);
        let (heard_until, session) =
            if self.is_behind() { (self.missed_from, self.settled.clone()) } else { (newest, self.session.clone()) };
        let cursor = Cursor { bot: self.bot.to_owned(), heard_until, is_guess: self.is_guess, session };
        let cursor = Some(serde_json::json!(cursor).to_string());
        if !heard.is_empty() || cursor != self.stored {
            let events = heard.into_iter().map(Heard::into_event).collect();
            self.sink.accept(events, cursor.clone().filter(|_| cursor != self.stored)).await?;
        }
        (self.newest, self.stored) = (newest, cursor);
        if !self.is_behind() {
            (self.failures, self.settled) = (0, self.session.clone());
        }
        Ok(())
    }
}
