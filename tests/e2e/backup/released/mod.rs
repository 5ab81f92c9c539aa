//! A home folder and a backup that version 0.1.0 wrote, with work waiting in every state. `make.rs` says how.

mod make;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use flate2::read::GzDecoder;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::contract::files::document;
use crate::crash::{UNKNOWN, appended};
use crate::device::Device;
use crate::fakes::model::{Asked, Reply, Turn};
use crate::fakes::platform::{Place, Platform, Said};
use crate::fakes::rap::{FakeRap, Invocation};
use crate::fakes::telegram::Chat;
use crate::world::{OWNER, World};
use crate::{database, wait};

// People, each named for what waits in their chat.
const CAPPED: i64 = 201;
const PARKED: i64 = 202;
const STOPPED: i64 = 203;
const SLOW: i64 = 204;
const FILE: i64 = 205;
const BLOCKED: i64 = 206;
const UNSENT: i64 = 207;
const PAIRED: i64 = 208;
const ASKING: i64 = 209;
const GONE: i64 = 210;

// The owner's topics, likewise.
const UNKNOWN_CALL: i64 = 2;
const GRANTED: i64 = 3;
const AWAITING: i64 = 4;
const SUBSCRIBED: i64 = 5;
const WITH_SERVER: i64 = 6;
const COMPACTING: i64 = 7;
const STARTED: i64 = 8;

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/0.1.0/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn known() -> Value {
    serde_json::from_slice(&fs::read(fixture("known.json")).unwrap()).unwrap()
}

fn completion(device: &Device, key: &str) -> RequestBuilder {
    let body = json!({"model": "steadyclaw", "messages": [{"role": "user", "content": format!("the {key} request")}]});
    device.request(Method::POST, "/v1/chat/completions").header("idempotency-key", key).json(&body)
}

/// A bot's message is passed over, but the fake has the file afterwards.
fn send_the_file(world: &World, from_a_bot: bool) {
    let (from, files) = (FILE as u32, vec![document("lease.txt", "The rent is 950.")]);
    Platform::say(&*world.telegram, Place::Private(from), &Said { from, from_a_bot, files, ..Said::default() });
}

/// Repeats all that is new to it. A mission ends at its first step.
fn repeat(asked: &Asked) -> Reply {
    if asked.turns[0].text().contains("of a mission") && asked.results().is_empty() {
        return Reply::call("mission", json!({"action": "update", "learnings": "Nine herons.", "next": "done"}));
    }
    let new = asked.turns.rsplit(|turn| matches!(turn, Turn::Assistant { .. })).next().unwrap();
    Reply::text(format!("echo: {}", Vec::from_iter(new.iter().map(Turn::text)).join("\n")))
}

async fn hears(chat: &Chat, words: &str) {
    wait::until(&format!("{words:?} in chat {}", chat.id()), || chat.texts().concat().contains(words)).await;
}

impl World {
    /// The released home folder as the kill left it, ten minutes later.
    pub fn released() -> Self {
        let mut world = Self::without_config();
        let archive = GzDecoder::new(fs::File::open(fixture("home.tar.gz")).unwrap());
        tar::Archive::new(archive).unpack(world.home()).unwrap();
        world.set_clock("2031-03-04T23:10:00Z");
        world
    }

    /// Points the released config at this world's fakes, which learn of the chats.
    pub fn meet_the_fakes(&self) -> FakeRap {
        self.set("providers.fake.base_url", &format!("'{}'", self.model.base_url()));
        self.set("channels.telegram.api_url", &format!("'{}'", self.telegram.server.url()));
        let rap = FakeRap::start();
        rap.serve(self, "ci");
        let topics = (UNKNOWN_CALL..=STARTED).map(|topic| self.owner().topic(topic));
        let chats = (CAPPED..=GONE).chain([OWNER]).map(|person| self.telegram.private(person)).chain(topics);
        // Often enough that no new message has the id of an old one.
        Vec::from_iter(chats).iter().cycle().take(200).for_each(|chat| drop(chat.write(json!({}))));
        send_the_file(self, true);
        self.model.answer_by(repeat);
        rap
    }

    async fn released_device(&self) -> Device {
        let mut device = self.visitor().await;
        device.token = known()["device"].as_str().map(str::to_owned);
        device
    }

    async fn released_invocation(&self, number: usize) -> Invocation {
        let mut call: Invocation = serde_json::from_value(known()["invocations"][number].take()).unwrap();
        call.callback_url = self.gateway_url().await + reqwest::Url::parse(&call.callback_url).unwrap().path();
        call
    }

    async fn retry_all(&self, kind: &str) {
        let items = self.json(&["queue", "list"]).await;
        let parked = items.as_array().unwrap().iter().filter(|item| item["kind"] == kind && item["state"] == "parked");
        self.cli(&Vec::from_iter(["queue", "retry"].into_iter().chain(parked.map(|it| it["id"].as_str().unwrap()))))
            .await;
    }
}

/// What does not wait is all there, and goes on working.
async fn nothing_is_missing(world: &World) {
    let (owner, device) = (world.owner(), world.released_device().await);
    assert_has!(world.cli(&["memory", "search", "heron"]).await, "spare key");
    assert_has!(world.cli(&["grants"]).await, "network");
    assert_has!(device.get("/api/chats/main").await.to_string(), "Hello, browser.");
    assert_has!(completion(&device, "answered").send().await.unwrap().text().await.unwrap(), "Paid.");
    world.telegram.private(PAIRED).exchange("am I in?", "am I in?").await;
    owner.say("who am I?");
    hears(&owner, "who am I?").await;
    assert!(world.model.requests().iter().any(|it| it.mentions("who am I?") && it.mentions("Hello, Ada.")));
    assert_eq!(world.released_invocation(0).await.event("ping", None).await, Some(200));
    hears(&world.owner().topic(SUBSCRIBED), "ping").await;
    assert_eq!(world.released_invocation(1).await.result("green").await, Some(200));
    hears(&world.owner().topic(WITH_SERVER), "green").await;
    world.telegram.private(STOPPED).say("/retry");
    hears(&world.telegram.private(STOPPED), "the stopped message").await;
}

async fn parked_work_is_done(world: &World) {
    world.retry_all("delivery").await;
    world.retry_all("message").await;
    for (person, words) in [
        (PARKED, "the parked message"),
        (SLOW, "the claimed message"),
        (SLOW, "the ready message"),
        (FILE, "The rent is 950."),
        (BLOCKED, "The parked answer."),
        (UNSENT, "The claimed answer."),
        (UNSENT, "a member"),
    ] {
        hears(&world.telegram.private(person), words).await;
    }
}

async fn the_next_morning_brings_what_was_due(world: &mut World) {
    world.stop().await;
    world.set_clock("2031-03-05T08:00:00Z");
    world.start().await;
    hears(&world.telegram.private(CAPPED), "the deferred message").await;
    for words in ["The late news", "Take your pills", "Look at the weather", "Count the herons"] {
        hears(&world.owner(), words).await;
    }
    // The first job's chat was deleted.
    world.owner().say("/tasks");
    hears(&world.owner(), "Orphan").await;
    world.cli(&["cron", "rm", "1"]).await;
    let waiting = ["waiting_messages", "open_calls", "awaiting_approval", "waiting_deliveries"];
    world.wait_for_status(|status| waiting.iter().all(|kind| status["queue"][kind] == 0)).await;
}

async fn all_work_is_finished(mut world: World) {
    let _rap = world.meet_the_fakes();
    world.start().await;
    let topic = |topic| world.owner().topic(topic);
    hears(&topic(STARTED), UNKNOWN).await;
    hears(&topic(STARTED), "echo: ").await;
    topic(AWAITING).say("/approve");
    hears(&topic(AWAITING), "echo: ").await;
    hears(&topic(COMPACTING), "Compacted").await;
    hears(&world.owner(), "Count the sheep").await;
    let answer = completion(&world.released_device().await, "open").send().await.unwrap();
    assert_has!(answer.text().await.unwrap(), "the open request");
    let code = world.json(&["pairing", "list"]).await["requests"][0]["code"].take();
    world.cli(&["pairing", "approve", "telegram", code.as_str().unwrap()]).await;
    hears(&world.telegram.private(ASKING), "You are paired").await;
    nothing_is_missing(&world).await;
    parked_work_is_done(&world).await;
    the_next_morning_brings_what_was_due(&mut world).await;
    assert_eq!(appended(&world), ["unknown", "started", "approved"]);
    assert_eq!(world.json(&["status"]).await["queue"]["unknown_calls"], 2);
}

async fn a_backup_comes_back(destination: &[&str]) {
    let mut world = World::without_config();
    world.set_clock("2031-03-04T23:10:00Z");
    let report = world.json(&[&["restore", &fixture("backup.tar.gz")], destination].concat()).await;
    assert_eq!(report["queue"]["unknown_calls"], 5, "{report:#}");
    let _rap = world.meet_the_fakes();
    world.start().await;
    nothing_is_missing(&world).await;
    parked_work_is_done(&world).await;
    world.cli(&["missions", "resume", "4"]).await;
    the_next_morning_brings_what_was_due(&mut world).await;
    assert_eq!(appended(&world), ["unknown", "started"]);
}

/// Puts the released tables and rows in an empty database, with no help from the binary that is tested.
fn load_into_postgres(world: &World, url: &str) {
    let file = world.home().join("steadyclaw.db");
    let db = rusqlite::Connection::open(&file).unwrap();
    let texts = |sql: &str| -> Vec<String> {
        db.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let mut script = texts("SELECT sql || ';' FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'")
        .concat()
        .replace("PRIMARY KEY AUTOINCREMENT", "GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY")
        .replace(" INTEGER", " BIGINT")
        .replace(" WITHOUT ROWID", "");
    for table in texts("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'") {
        let cells = texts(&format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')")).join(", ");
        script.extend(texts(&format!(
            "SELECT 'INSERT INTO {table} VALUES (' || concat_ws(', ', {cells}) || ');' FROM {table}"
        )));
    }
    script.extend(texts(
        "SELECT format('SELECT setval(pg_get_serial_sequence(%Q, %Q), %d);', s.name, c.name, seq)
         FROM sqlite_sequence s, pragma_table_info(s.name) c WHERE pk = 1",
    ));
    script += "UPDATE nodes SET lease_until = 0;";
    let mut psql = Command::new("psql");
    psql.args([url, "-1q", "-vON_ERROR_STOP=1", "-f-"]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut psql = psql.spawn().unwrap();
    psql.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(psql.wait().unwrap().success());
    drop(db);
    fs::remove_file(file).unwrap();
}

#[tokio::test]
async fn the_released_home_opens_whole() {
    all_work_is_finished(World::released()).await;
}

#[tokio::test]
async fn the_released_home_with_a_zeroed_page_is_repaired_whole() {
    let world = World::released();
    let file = world.home().join("steadyclaw.db");
    let db = rusqlite::Connection::open(&file).unwrap();
    let root: u32 =
        db.query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'usage'", [], |row| row.get(0)).unwrap();
    drop(db);
    let mut bytes = fs::read(&file).unwrap();
    bytes.chunks_mut(4096).nth(root as usize - 1).unwrap().fill(0);
    fs::write(file, bytes).unwrap();
    crate::cli::assert_fails(&world.run(&["run"]).await, 78, "store repair");
    assert_eq!(world.json(&["store", "repair"]).await["lost"]["tables"], json!(["usage"]));
    all_work_is_finished(world).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn the_released_database_on_postgres_opens_whole() {
    let url = database::postgres_url();
    let world = World::released();
    load_into_postgres(&world, &url);
    world.set("store.url", &format!("{url:?}"));
    all_work_is_finished(world).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn the_released_home_moves_to_postgres_whole() {
    let url = database::postgres_url();
    let world = World::released();
    world.set("store.url", &format!("{url:?}"));
    world.cli(&["store", "migrate"]).await;
    all_work_is_finished(world).await;
}

#[tokio::test]
async fn the_released_backup_restores_whole() {
    a_backup_comes_back(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn the_released_backup_restores_whole_into_postgres() {
    let url = database::postgres_url();
    a_backup_comes_back(&["--store-url", &url]).await;
}
