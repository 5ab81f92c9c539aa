//! The store's contract. The tests run on SQLite, or on PostgreSQL if `STEADYCLAW_TEST_STORE` says so.

mod browser;
mod calls;
pub mod compactions;
#[path = "../../../tests/e2e/database.rs"]
pub mod database;
mod deliveries;
mod invocations;
mod nodes;
mod requests;
mod sessions;
mod tasks;
mod versions;
mod year;

use anyhow::{Context, Result, ensure};
use channels::{Address, Purpose};
use durable::{
    Advance, CallId, Capacity, Claimed, ClaimedCall, ClaimedStep, Delivery, DeliveryId, Entry, EntryKind, Epoch, Fence,
    Input, InputId, InputKind, InputState, OWNER, SHARDS, Sender, Sending, SessionId, SessionKey, StepLoader, Store,
    Turn, Tx, Wait,
};
use futures_util::future::join_all;
use providers::Message;
use tempfile::TempDir;
use tools::{Decision, Intent, Level, Output, Role};

use super::{SQLITE_FILE, opening};
use crate::chat_name::{ChatName, kind_of_account};
use crate::clock::{self, Millis};
use crate::config::StoreConfig;
use crate::home::Home;
use crate::queue::QueueId;
use crate::{access, context, housekeeping, import, queue};

pub async fn fresh_store() -> Fixture {
    Fixture::new(database::store_url()).await
}

/// A store with one node, which owns every shard.
pub struct Fixture {
    store: Store,
    pub epoch: Epoch,
    home: Home,
    _folder: TempDir,
}

pub fn room() -> Capacity {
    Capacity::new(100, 1 << 20)
}

/// Loads nothing beyond what the core does.
struct Bare;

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

fn turn() -> Turn {
    Turn::new(Sender::owner(), None)
}

pub fn entry(kind: EntryKind, text: &str) -> Entry {
    Entry { kind, person: OWNER.into(), outside: false, message: Message::user(text) }
}

fn config(url: Option<String>) -> StoreConfig {
    StoreConfig { url: url.map(Into::into) }
}

pub fn enter(tx: &mut Tx, chat: &str, scope: &str) -> Result<SessionId> {
    let at = &Address { chat: chat.into(), thread: String::new() };
    let key = SessionKey { kind: kind_of_account("bot"), agent: "main", account: "bot", at };
    access::enter_session(tx, &key, Some(chat), scope)
}

fn open(tx: &mut Tx, chat: &str) -> Result<SessionId> {
    enter(tx, chat, OWNER)
}

fn say(tx: &mut Tx, chat: &str, text: &str) -> Result<SessionId> {
    let (session, input) =
        (open(tx, chat)?, Input { turn: turn(), text: text.into(), outside: false, kind: InputKind::Message });
    tx.enqueue(session, InputState::Ready, &input).map(|()| session)
}

impl Fixture {
    async fn new(url: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let store = opening::open(&home, &config(url)).await.unwrap();
        let fixture = Self { store, epoch: Epoch(0), home, _folder: folder };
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

    async fn join(&self, name: &'static str) -> Epoch {
        self.run(move |tx| tx.register_node(name, false).and_then(|epoch| tx.renew(epoch).map(|_| epoch))).await
    }

    /// The node dies, and another takes its place.
    async fn crash(self) -> Self {
        self.run(|tx| tx.evict_earlier(None)).await;
        Self { epoch: self.join("next").await, ..self }
    }

    pub async fn say(&self, chat: &'static str, text: &'static str) -> SessionId {
        self.run(move |tx| say(tx, chat, text)).await
    }

    /// What is due within a minute, which is longer than any backoff.
    async fn steps(&self) -> Vec<ClaimedStep> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_steps(epoch, room(), &Bare)).await)
    }

    async fn calls(&self) -> Vec<ClaimedCall> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_calls(epoch, room(), |_, call| Ok(call))).await)
    }

    async fn deliveries(&self) -> Vec<Sending> {
        let epoch = self.epoch;
        rows(self.run_in(60_000, move |tx| tx.claim_deliveries("bot", epoch, room())).await)
    }

    /// Commits `advance`, and with it consumes all of the step's inputs.
    async fn commit(&self, step: &ClaimedStep, advance: Advance) -> bool {
        let fence = Fence { session: step.session.id, version: step.session.version, epoch: self.epoch };
        let consumed = step.inputs.iter().map(|waiting| waiting.id).collect();
        let advance = Advance { consumed, ..advance };
        self.run(move |tx| tx.commit_step(fence, |tx| tx.advance(fence.session, &advance))).await
    }

    async fn queue(&self) -> Vec<String> {
        let items = self.run(|tx| queue::queue_items(tx, 100)).await;
        items.iter().map(|item| format!("{} {}", item.id, item.state)).collect()
    }
}

/// Leaves each timer to the core and the features, none of which takes a task's.
pub fn no_tasks(_: &mut Tx, _: &str) -> Result<bool> {
    Ok(false)
}

pub fn rows<T>(claimed: Claimed<T>) -> Vec<T> {
    claimed.work.into_iter().map(|(_, work)| work).collect()
}

fn texts(step: &ClaimedStep) -> Vec<&str> {
    step.inputs.iter().map(|waiting| waiting.input.text.as_str()).collect()
}

#[tokio::test]
async fn a_failed_transaction_leaves_nothing_and_spares_those_beside_it() {
    let store = fresh_store().await;
    let record = |key: &'static str| {
        store.store.transact(move |tx| {
            tx.first_time(key)?;
            ensure!(key != "bad", "refused");
            Ok(())
        })
    };
    let (before, bad, after) = tokio::join!(record("before"), record("bad"), record("after"));
    assert!(before.is_ok() && bad.is_err() && after.is_ok());
    for (key, is_new) in [("before", false), ("bad", true), ("after", false)] {
        assert_eq!(store.run(move |tx| tx.first_time(key)).await, is_new, "{key}");
    }
}

#[tokio::test]
async fn any_text_comes_back_as_it_went_in() {
    let store = fresh_store().await;
    const TEXT: &str = "nul \0 one \u{1}0 \u{1}\u{1}1 '?1 /* FOR */ \\ 密码🔑 and more than the limit";
    let clipped = store.run(|tx| tx.clip(OWNER, TEXT, true, 8)).await;
    let name = clipped.split("name ").nth(1).unwrap().split(',').next().unwrap().to_owned();
    let found = store.run(move |tx| Ok([tx.blob(OWNER, &name)?, tx.blob("bot:7", &name)?])).await;
    assert_eq!(found, [Some((TEXT.to_owned(), true)), None]);
}

#[tokio::test]
async fn what_was_imported_keeps_its_latest_mark() {
    let store = fresh_store().await;
    store.run(|tx| [1, 1 << 41].into_iter().try_for_each(|mark| import::note_import(tx, "file:a", mark))).await;
    assert_eq!(store.run(|tx| import::list_imports(tx)).await, [("file:a".into(), 1 << 41)].into());
}

#[tokio::test]
async fn a_code_pairs_once_within_its_hour() {
    let store = fresh_store().await;
    let request =
        |tx: &mut Tx| open(tx, "7").and_then(|session| access::request_pairing(tx, "bot", "7", "Ann", session));
    let code = store.run(request).await.to_lowercase();
    assert!(!store.run(|tx| access::may_request_pairing(tx, "bot", "7")).await);
    assert_eq!(store.run(|tx| access::pairing_requests(tx)).await.len(), 1);
    for (later, pairs) in [(clock::HOUR, false), (0, true), (0, false)] {
        let code = code.clone();
        assert_eq!(store.run_in(later, move |tx| Ok(access::pair_member(tx, "bot", &code).is_ok())).await, pairs);
    }
    assert_eq!(store.run(|tx| access::paired_role(tx, "bot", "7")).await, Some(Role::Member));
    store.run(|tx| access::revoke_pairing(tx, "bot", "7")).await;
    assert!(store.run(|tx| access::list_people(tx)).await.is_empty());
}

#[tokio::test]
async fn what_has_outlived_its_time_is_swept_and_the_transcript_is_not() {
    let store = fresh_store().await;
    let session = store.say("a", "hello").await;
    let (entries, deliveries) = (vec![entry(EntryKind::Said, "hello")], vec![Delivery::new(Purpose::Answer, "hi")]);
    store.commit(&store.steps().await[0], Advance { entries, deliveries, ..Advance::default() }).await;
    store.run(|tx| tx.first_time("key").and_then(|_| housekeeping::reset_timers(tx))).await;
    for (days, is_forgotten) in [(29, false), (31, false), (32, true)] {
        let is_new =
            store.run_in(days * clock::DAY, |tx| tx.fire_timers(no_tasks).and_then(|_| tx.first_time("key"))).await;
        assert_eq!(is_new, is_forgotten);
    }
    assert_eq!(store.queue().await[0], "d1 parked");
    assert_eq!(store.run(move |tx| context::last_said(tx, session, None)).await.unwrap().text, "hello");
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_move_to_postgres_keeps_every_row_and_the_ids_go_on() {
    let url = database::postgres_url();
    let (source, target) = (Fixture::new(None).await, config(Some(url)));
    source.run(|tx| (0..450).try_for_each(|chat| say(tx, &chat.to_string(), "nul \0 🔑").map(drop))).await;
    let refusal = opening::open(&source.home, &target).await.err().unwrap();
    assert!(refusal.to_string().contains("store migrate"), "{refusal}");

    let files =
        || ["", "-wal"].map(|end| std::fs::read(source.home.root().join(format!("{SQLITE_FILE}{end}"))).unwrap());
    let before = files();
    let counts = opening::move_to_postgres(&source.home, &target).await.unwrap();
    assert_eq!((counts["sessions"], counts["inbox"], counts["shards"]), (450, 450, SHARDS));
    assert!(files() == before, "the source was changed");
    assert!(opening::move_to_postgres(&source.home, &target).await.is_err(), "a second move must not overwrite");

    let moved = Fixture { store: opening::open(&source.home, &target).await.unwrap(), ..source }.crash().await;
    assert_eq!(texts(&moved.steps().await[0]), ["nul \0 🔑"]);
    assert_eq!(moved.say("new", "hello").await, SessionId(451));
}

#[test]
fn fuzz_names_of_chats_and_queue_items_read_back_as_they_are_shown() {
    fuzzer::text(&[" telegram:-100/7", "M12", "d3"], |text| {
        let name = ChatName::parse(text).map(|name| assert!(ChatName::parse(&name.to_string()) == Some(name)));
        let id = text.parse().map(|id: QueueId| assert!(id.to_string().parse().ok() == Some(id)));
        name.is_some() || id.is_ok()
    });
}
