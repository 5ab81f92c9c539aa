//! What the features do in the store. The tests run on SQLite, or on PostgreSQL if `STEADYCLAW_TEST_STORE` says so.
//! Those that concern only the core are in `durable/src/tests`.

mod browser;
mod calls;
pub mod compactions;
#[path = "../../../tests/e2e/database.rs"]
pub mod database;
mod deliveries;
#[path = "../../../durable/src/tests/fixture.rs"]
mod fixture;
mod invocations;
mod migrations;
mod requests;
mod sessions;
mod tasks;
mod versions;
mod year;

use anyhow::{Context, Result};
use channels::{Address, Purpose};
use durable::{
    self as step_core, Advance, CallId, ClaimedStep, Delivery, DeliveryId, EntryKind, InputId, OWNER, SHARDS,
    SessionId, SessionKey, Tx,
};
use futures_util::future::join_all;
use tools::{Level, Output, Role};

use self::fixture::{Bare, call, decision, open, say, say_as, texts};
pub use self::fixture::{Fixture, capacity, entry, rows};
use super::{SQLITE_FILE, opening};
use crate::chat_name::{ChatName, kind_of_account};
use crate::clock::Millis;
use crate::config::StoreConfig;
use crate::home::Home;
use crate::queue::QueueId;
use crate::{access, clock, conversations, housekeeping, import, queue};

pub async fn fresh_store() -> Fixture {
    Fixture::new(database::store_url()).await
}

fn config(url: Option<String>) -> StoreConfig {
    StoreConfig { url: url.map(Into::into) }
}

pub fn enter(tx: &mut Tx, chat: &str, scope: &str) -> Result<SessionId> {
    let at = &Address { chat: chat.into(), thread: String::new() };
    let key = SessionKey { kind: kind_of_account("bot"), agent: "main", account: "bot", at };
    access::enter_session(tx, &key, Some(chat), scope)
}

impl Fixture {
    async fn new(url: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = opening::open(&Home::at(folder.path()).unwrap(), &config(url)).await.unwrap();
        Self::over(store, folder).await
    }

    fn home(&self) -> Home {
        Home::at(self.folder.path()).unwrap()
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

#[tokio::test]
async fn what_was_imported_keeps_its_latest_mark() {
    let store = fresh_store().await;
    store.run(|tx| [1, 1 << 41].into_iter().try_for_each(|mark| import::note_import(tx, "file:a", mark))).await;
    assert_eq!(store.run(import::list_imports).await, [("file:a".into(), 1 << 41)].into());
}

#[tokio::test]
async fn a_code_pairs_once_within_its_hour() {
    let store = fresh_store().await;
    let request =
        |tx: &mut Tx| open(tx, "7").and_then(|session| access::request_pairing(tx, "bot", "7", "Ann", session));
    let code = store.run(request).await.to_lowercase();
    assert!(!store.run(|tx| access::may_request_pairing(tx, "bot", "7")).await);
    assert_eq!(store.run(access::pairing_requests).await.len(), 1);
    for (later, pairs) in [(clock::HOUR, false), (0, true), (0, false)] {
        let code = code.clone();
        assert_eq!(store.run_in(later, move |tx| Ok(access::pair_member(tx, "bot", &code).is_ok())).await, pairs);
    }
    assert_eq!(store.run(|tx| access::paired_role(tx, "bot", "7")).await, Some(Role::Member));
    store.run(|tx| access::revoke_pairing(tx, "bot", "7")).await;
    assert!(store.run(access::list_people).await.is_empty());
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
    assert_eq!(store.run(move |tx| conversations::last_said(tx, session, None)).await.unwrap().0.text, "hello");
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_move_to_postgres_keeps_every_row_and_the_ids_go_on() {
    let url = database::postgres_url();
    let (source, target) = (Fixture::new(None).await, config(Some(url)));
    source.run(|tx| (0..450).try_for_each(|chat| say(tx, &chat.to_string(), "nul \0 🔑").map(drop))).await;
    let refusal = opening::open(&source.home(), &target).await.err().unwrap();
    assert!(refusal.to_string().contains("store migrate"), "{refusal}");

    let files =
        || ["", "-wal"].map(|end| std::fs::read(source.home().root().join(format!("{SQLITE_FILE}{end}"))).unwrap());
    let before = files();
    let counts = opening::move_to_postgres(&source.home(), &target).await.unwrap();
    assert_eq!((counts["sessions"], counts["inbox"], counts["shards"]), (450, 450, SHARDS));
    assert!(files() == before, "the source was changed");
    assert!(opening::move_to_postgres(&source.home(), &target).await.is_err(), "a second move must not overwrite");

    let moved = Fixture { store: opening::open(&source.home(), &target).await.unwrap(), ..source }.crash().await;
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
