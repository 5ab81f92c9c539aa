//! A damaged row holds up nothing but itself. It is parked with its cause, and its chat and the owner are told.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::device::refusal;
use crate::fakes::model::{Gate, Reply};
use crate::world::{MEMBER, STRANGER, World};

const OWNERS_NOTICE: &str = "Some work kept failing";

impl World {
    /// Runs SQL on the store, whichever database it is in, as a bug or a bad disk might. The error is the database's.
    pub fn try_sql(&self, sql: &str) -> Result<(), String> {
        let config: toml_edit::DocumentMut = self.read("config.toml").parse().unwrap();
        let Some(store) = config.get("store") else {
            let db = rusqlite::Connection::open(self.home().join("steadyclaw.db")).unwrap();
            return db.execute_batch(sql).map_err(|error| error.to_string());
        };
        let output = Command::new("psql").args([store["url"].as_str().unwrap(), "-qc", sql]).output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) {
        self.try_sql(sql).unwrap();
    }

    /// The one item that is parked.
    async fn parked(&self) -> Value {
        let mut items = self.json(&["queue", "list"]).await.as_array().unwrap().clone();
        items.retain(|item| item["state"] == "parked");
        assert_eq!(items.len(), 1, "{items:?}");
        items.remove(0)
    }

    async fn discard_parked(&self) {
        self.cli(&["queue", "discard", self.parked().await["id"].as_str().unwrap()]).await;
        self.wait_for_status(|status| status["queue"].as_object().unwrap().values().all(|count| count == 0)).await;
    }

    /// With both chats open, so that there is an owner to tell.
    async fn after_greetings(self) -> Self {
        let world = self.running().await;
        world.owner().exchange("hello", "hello").await;
        world.member().exchange("hi", "hi").await;
        world
    }

    async fn assert_everyone_is_answered(&self) {
        self.owner().exchange("still there?", "still there?").await;
        self.member().exchange("and now?", "and now?").await;
        assert_eq!(self.visitor().await.get("/healthz").await["status"], "ok");
    }
}

#[tokio::test]
async fn a_message_that_lacks_a_field_is_parked_and_can_be_discarded() {
    let mut world = World::new().after_greetings().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.member().say("damaged");
    world.model.request(3).await;
    world.kill();
    world.sql(r#"UPDATE inbox SET body = replace(body, '"outside":false,', '')"#);
    world.member().say("sound");
    world.start().await;

    world.member().expect("my copy of it is damaged").await;
    world.member().expect("sound").await;
    assert_has!(world.owner().expect(OWNERS_NOTICE).await.text, "missing field `outside`");
    assert_has!(world.parked().await["cause"].as_str().unwrap(), "missing field `outside`");
    world.discard_parked().await;
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn a_zeroed_page_of_one_transcript_holds_up_that_chat_alone() {
    const PAGE: usize = 4096;
    let mut world = World::on_sqlite().after_greetings().await;
    for number in 0..24 {
        world.model.script([Reply::text("Noted.")]);
        world.member().exchange(&format!("marker{number}: {}", "word ".repeat(120)), "Noted.").await;
    }
    world.stop().await;
    world.sql("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    let file = world.home().join("steadyclaw.db");
    let mut bytes = std::fs::read(&file).unwrap();
    let holds = |page: &[u8], text: &str| page.windows(text.len()).any(|it| it == text.as_bytes());
    // 10 marks a leaf of a table without row ids.
    let is_its_leaf = |page: &&mut [u8]| page[0] == 10 && (holds(page, "marker11:") || holds(page, "marker12:"));
    bytes.chunks_mut(PAGE).find(is_its_leaf).unwrap().fill(0);
    std::fs::write(&file, bytes).unwrap();
    world.start().await;

    world.member().exchange("anyone?", "/new to start afresh").await;
    assert_has!(world.owner().expect(OWNERS_NOTICE).await.text, "malformed");
    world.owner().exchange("and me?", "and me?").await;
    world.discard_parked().await;
    world.member().exchange("/new", "fresh conversation").await;
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn a_message_is_answered_once_its_transcript_is_mended() {
    let world = World::new().after_greetings().await;
    let members = format!("session = (SELECT id FROM sessions WHERE chat = '{MEMBER}')");
    world.sql(&format!("UPDATE transcript SET body = 'x' || body WHERE {members}"));
    world.member().exchange("kept", "Your message is kept").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.sql(&format!("UPDATE transcript SET body = substr(body, 2) WHERE {members}"));
    world.cli(&["queue", "retry", world.parked().await["id"].as_str().unwrap()]).await;
    world.member().expect("kept").await;
}

#[tokio::test]
async fn a_commit_that_can_never_succeed_is_not_tried_for_ever() {
    let (world, gate) = (World::new().after_greetings().await, Gate::default());
    world.model.script([Reply::text("Paid for.").using(5000, 1).held(&gate)]);
    world.member().say("go");
    world.model.request(3).await;
    // Its next entry now has the number of its first.
    world.sql(&format!("UPDATE sessions SET next_seq = 0 WHERE chat = '{MEMBER}'"));
    gate.open();
    world.member().expect("Your message is kept").await;
    assert_has!(world.owner().expect(OWNERS_NOTICE).await.text, "could not commit a slice");
    world.owner().exchange("and me?", "and me?").await;
    assert!(world.json(&["status"]).await["tokens_today"].as_u64() > Some(5000));
}

#[tokio::test]
async fn an_event_that_fails_is_parked_and_those_beside_it_are_taken_in() {
    let mut world = World::new().after_greetings().await;
    world.stop().await;
    world.sql(&format!("UPDATE sessions SET thinking = 'deeply' WHERE chat = '{MEMBER}'"));
    world.member().say("first in the batch");
    world.owner().say("second in the batch");
    world.start().await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.owner().expect("second in the batch").await;
    world.telegram.wait_until_acknowledged().await;

    let items = world.json(&["queue", "list"]).await;
    let event = items.as_array().unwrap().iter().find(|item| item["kind"] == "event").unwrap();
    assert_has!(event["cause"].as_str().unwrap(), "deeply");
    world.sql("UPDATE sessions SET thinking = NULL");
    world.cli(&["queue", "retry", event["id"].as_str().unwrap()]).await;
    let is_answered = || world.member().texts().iter().any(|text| text.contains("first in the batch"));
    crate::wait::until("the retried event's answer", is_answered).await;
}

#[tokio::test]
async fn a_command_that_fails_is_answered_with_a_notice() {
    let world = World::new().after_greetings().await;
    world.sql(&format!("UPDATE sessions SET bytes = -1 WHERE chat = '{MEMBER}'"));
    world.member().exchange("/status", "a fault on my side").await;
    world.owner().expect(OWNERS_NOTICE).await;
    assert_eq!(world.parked().await["kind"], "event");
    world.discard_parked().await;
}

#[tokio::test]
async fn a_damaged_call_that_had_started_is_unknown_and_the_daemon_starts() {
    let mut world = World::new().after_greetings().await;
    world.stop().await;
    world.launch(&[("STEADYCLAW_CRASH_AT", "effect.acted")]);
    let append = Reply::call("write_file", json!({"path": "log", "content": "x", "append": true}));
    world.model.script([append, Reply::text("I cannot tell.")]);
    world.owner().say("go");
    assert_eq!(world.ended().await, Some(137));
    world.sql("UPDATE effects SET body = '{}'");
    world.start().await;
    world.owner().expect("its outcome is unknown").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.owner().expect("I cannot tell.").await;
    assert_eq!(world.read("workspace/files/log"), "x");
}

#[tokio::test]
async fn a_damaged_delivery_is_parked_and_the_next_one_is_sent() {
    let mut world = World::new().after_greetings().await;
    world.stop().await;
    world.launch(&[("STEADYCLAW_CRASH_AT", "delivery.claimed")]);
    world.member().say("go");
    assert_eq!(world.ended().await, Some(137));
    world.sql("UPDATE deliveries SET body = 'null'");
    world.start().await;
    world.member().expect("set a message of mine aside").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.discard_parked().await;
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn a_damaged_job_or_timer_keeps_no_other_from_firing_or_being_listed() {
    let mut world = World::new().after_greetings().await;
    world.stop().await;
    for text in ["damaged", "sound"] {
        world.cli(&["cron", "add", "--text", text, "--every", "1h"]).await;
    }
    world.sql("UPDATE tasks SET body = '[' WHERE id = 1; INSERT INTO timers (alarm, due_at) VALUES ('nonsense', 0)");
    world.cli(&["cron", "run", "2"]).await;
    world.start().await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.owner().expect("sound").await;
    assert_eq!(world.parked().await["kind"], "timer");
    world.discard_parked().await;

    world.owner().exchange("/tasks", "I have stopped job 1").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.owner().expect("sound").await;
    assert_eq!(world.parked().await["kind"], "task");
    world.cli(&["cron", "rm", "1"]).await;
    assert_eq!(world.json(&["status"]).await["queue"]["parked_others"], 0);
}

#[tokio::test]
async fn a_session_that_a_job_names_outlasts_the_sweep() {
    let mut world = World::started().await;
    world.owner().exchange("hello", "hello").await;
    world.telegram.private(STRANGER).exchange("hello", "pairing code").await;
    world.telegram.private(STRANGER + 1).exchange("hello", "pairing code").await;
    let requests = world.json(&["pairing", "list"]).await;
    world.cli(&["pairing", "approve", "telegram", requests["requests"][0]["code"].as_str().unwrap()]).await;
    world.telegram.private(STRANGER).expect("You are paired").await;
    let chat = format!("telegram:{STRANGER}");
    world.cli(&["cron", "add", "--text", "water the plants", "--on-demand", "--to", &chat]).await;
    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    let deletion = world.try_sql(&format!("DELETE FROM sessions WHERE chat = '{STRANGER}'")).unwrap_err();
    assert_has!(deletion.to_lowercase(), "foreign key");

    // The sweep believes a month's leap only on the day after it.
    for days in [31, 32] {
        world.stop().await;
        let now = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days + days - 31);
        world.set_clock(&now.to_string());
        world.start().await;
        // This collides with the sweep's timer once that has been set for the next day.
        let copy = format!(
            "INSERT INTO timers SELECT * FROM timers WHERE alarm = '\"sweep\"' AND due_at > {}",
            now.as_millisecond()
        );
        let is_collision = |error: String| error.to_lowercase().contains("unique");
        crate::wait::until("that day's sweep", || world.try_sql(&copy).is_err_and(is_collision)).await;
    }
    // The sweep has run, for the other stranger's session is gone and its name is free.
    let insert = format!(
        "INSERT INTO sessions (agent, account, chat, thread, scope, shard, active_at)
         VALUES ('main', 'telegram', '{}', '', '', 1, 0)",
        STRANGER + 1
    );
    crate::wait::until("the sweep", || world.try_sql(&insert).is_ok()).await;
    world.owner().exchange("/tasks", "water the plants").await;
    world.cli(&["cron", "rm", "1"]).await;
    world.owner().exchange("still there?", "still there?").await;
}

#[tokio::test]
async fn status_and_healthz_fail_while_work_cannot_advance() {
    let world = World::new().after_greetings().await;
    let visitor = world.visitor().await;
    world.sql("ALTER TABLE sessions RENAME COLUMN shard TO lost");
    world.owner().say("waiting");
    world.wait_for_log("could not take up waiting messages").await;

    assert_eq!(refusal(visitor.request(Method::GET, "/healthz")).await.0, 503);
    let status = world.run(&["status"]).await;
    assert_eq!(status.code, Some(1), "{status:?}");
    assert_has!(status.stdout, "it cannot take up");

    world.sql("ALTER TABLE sessions RENAME COLUMN lost TO shard");
    world.owner().expect("waiting").await;
    world.wait_for_status(|status| status["trouble"].is_null()).await;
    assert_eq!(visitor.get("/healthz").await["status"], "ok");
}

#[tokio::test]
async fn the_daemon_starts_although_its_clock_and_an_interrupted_session_are_damaged() {
    let mut world = World::new().after_greetings().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.member().say("interrupted");
    world.model.request(3).await;
    world.kill();
    world
        .sql(&format!("UPDATE clock SET body = '{{'; UPDATE sessions SET thinking = 'deeply' WHERE chat = '{MEMBER}'"));
    world.start().await;
    world.member().expect("Your message is kept").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.member().say("/retry");
    let is_answered = || world.member().texts().iter().any(|text| text.contains("interrupted"));
    crate::wait::until("the retried message's answer", is_answered).await;
}

#[tokio::test]
async fn a_damaged_grant_keeps_no_call_from_running_and_no_grant_from_being_listed() {
    let world = World::new().after_greetings().await;
    world.sql(r#"INSERT INTO grants (scope, capability, at) VALUES ('owner', '{', 0), ('owner', '"network"', 0)"#);
    let write = Reply::call("write_file", json!({"path": "note", "content": "x"}));
    world.model.script([write, Reply::text("Written.")]);
    world.owner().exchange("go", "Written.").await;
    assert_eq!(world.read("workspace/files/note"), "x");
    assert_eq!(world.json(&["grants", "list"]).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn someone_whose_role_is_damaged_is_a_member_and_can_be_revoked() {
    let world = World::new().after_greetings().await;
    world.sql(&format!("INSERT INTO people VALUES ('telegram', '{STRANGER}', 'Sam', 'ownex', 0)"));
    world.telegram.private(STRANGER).exchange("it is me", "it is me").await;
    assert_has!(world.cli(&["pairing", "list"]).await, "member");
    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    world.telegram.private(STRANGER).exchange("again", "pairing code").await;
}

#[tokio::test]
async fn claims_of_a_node_that_never_was_are_released_at_the_start() {
    let mut world = World::new().after_greetings().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.member().say("interrupted");
    world.model.request(3).await;
    world.kill();
    world.sql("UPDATE accounts SET holder = 77; UPDATE sessions SET epoch = 78 WHERE epoch IS NOT NULL");
    world.start().await;
    world.member().expect("interrupted").await;
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn a_byte_that_is_not_text_holds_up_neither_other_messages_nor_other_timers() {
    let mut world = World::on_sqlite().after_greetings().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.member().say("damaged");
    world.model.request(3).await;
    world.kill();
    world.sql("UPDATE inbox SET body = CAST(x'7bff' AS TEXT); INSERT INTO timers VALUES (CAST(x'7bff' AS TEXT), 1)");
    world.start().await;
    world.member().expect("my copy of it is damaged").await;
    world.wait_for_json(&["queue", "list"], |items| items.to_string().contains("its key is not text")).await;
    world.member().exchange("and now?", "and now?").await;
    assert_eq!(world.visitor().await.get("/healthz").await["status"], "ok");
}

#[tokio::test]
async fn a_session_with_a_damaged_place_in_its_queue_is_answered() {
    let mut world = World::new().after_greetings().await;
    for (round, damage) in ["shard = 4000", "shard = -1", "lane = 9", "due_at = NULL", "claims = -5"].iter().enumerate()
    {
        let text = format!("interrupted {round}");
        world.model.script([Reply::text("").then_stalling()]);
        world.member().say(&text);
        world.model.request(3 + 2 * round).await;
        world.kill();
        let released = if damage.starts_with("claims") { "" } else { ", epoch = NULL" };
        let due = if damage.starts_with("due_at") { "" } else { ", due_at = 0" };
        world.sql(&format!("UPDATE sessions SET {damage}{released}{due} WHERE chat = '{MEMBER}'"));
        world.start().await;
        world.member().expect(&text).await;
    }
    world.sql("UPDATE sessions SET claims = -1, shard = 64");
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn a_message_in_a_state_that_does_not_exist_is_parked() {
    let mut world = World::new().after_greetings().await;
    world.model.script([Reply::text("").then_stalling()]);
    world.member().say("interrupted");
    world.model.request(3).await;
    world.kill();
    world.sql("UPDATE inbox SET state = 'reedy'; UPDATE owners SET is_first = 7");
    world.start().await;
    world.member().expect("Please send it again").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.discard_parked().await;
    world.owner().exchange("/whoami", "You are my owner. ").await;
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn one_chats_failing_events_do_not_fill_the_room_of_all() {
    let world = World::new().after_greetings().await;
    world.sql(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)
         INSERT INTO parked (kind, key, session, since, cause, body)
         SELECT 'event', 'earlier ' || i, id, active_at, 'a fault', '' FROM n, sessions WHERE chat = '{MEMBER}';
         UPDATE sessions SET thinking = 'deeply' WHERE chat = '{MEMBER}'"
    ));
    world.member().exchange("one too many", "Please send it again").await;
    world.owner().expect(OWNERS_NOTICE).await;
    world.telegram.wait_until_acknowledged().await;
    assert_eq!(world.json(&["status"]).await["queue"]["parked_others"], 50);
    world.assert_everyone_is_answered().await;
}

#[tokio::test]
async fn status_fails_when_the_outbox_itself_is_damaged() {
    let mut world = World::on_sqlite().after_greetings().await;
    world.stop().await;
    let file = world.home().join("steadyclaw.db");
    let find = "SELECT rootpage FROM sqlite_schema WHERE name = 'deliveries'";
    let page: u32 = rusqlite::Connection::open(&file).unwrap().query_row(find, [], |row| row.get(0)).unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes.chunks_mut(4096).nth(page as usize - 1).unwrap().fill(0);
    std::fs::write(&file, bytes).unwrap();
    world.start().await;
    let visitor = world.visitor().await;
    world.owner().say("anyone?");
    let deadline = std::time::Instant::now() + crate::wait::PATIENCE;
    while visitor.request(Method::GET, "/healthz").send().await.unwrap().status() != 503 {
        assert!(std::time::Instant::now() < deadline, "/healthz stays green");
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let status = world.run(&["status"]).await;
    assert_ne!(status.code, Some(0), "{status:?}");
    assert_has!(format!("{}{}", status.stdout, status.stderr), "store repair");
}
