use serde_json::json;

use super::{brief, world_at};
use crate::fakes::model::Reply;
use crate::world::{MEMBER, OWNER, World};

const NOON: &str = "2031-03-04T12:00:00Z";

#[tokio::test]
async fn cron_next_needs_no_config_and_is_right_across_a_change_of_the_clocks() {
    let world = World::without_config();
    let next = async |expression, zone, after| {
        world.cli(&["cron", "next", expression, "--tz", zone, "--after", after, "--count", "2"]).await
    };
    assert_eq!(
        next("0 9 * * 1-5", "Europe/Berlin", "2026-10-23T09:00:00+02:00").await,
        "2026-10-26T09:00:00+01:00\n2026-10-27T09:00:00+01:00\n"
    );
    assert_eq!(
        next("30 1 * * *", "America/New_York", "2026-11-01 00:00").await,
        "2026-11-01T01:30:00-04:00\n2026-11-02T01:30:00-05:00\n"
    );
    assert_has!(world.run(&["cron", "next", "every day"]).await.stderr, "not a cron expression");
}

#[tokio::test]
async fn an_idle_day_calls_no_model() {
    let mut world = world_at(NOON).await;
    world.wake_at("2031-03-05T12:30:00Z").await;
    world.owner().exchange("/tasks", "Nothing is scheduled").await;
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn a_reminder_outlasts_a_restart_and_arrives_only_where_it_was_made() {
    let mut world = world_at(NOON).await;
    let (topic, elsewhere) = (world.group(MEMBER).topic(2), world.group(MEMBER).topic(3));
    world
        .model
        .script([Reply::call("schedule", json!({"text": "Feed the cat", "at": "18:00"})), Reply::text("I will.")]);
    topic.exchange("@steady_test_bot remind me", "I will.").await;
    assert_has!(world.model.request(2).await.last_text(), "next Tue 2031-03-04 18:00");
    elsewhere.exchange("@steady_test_bot hello", "echo").await;

    world.wake_at("2031-03-04T17:59:59Z").await;
    assert_eq!(topic.next().await.text, "Feed the cat");
    world.wait_for_runs("1", &["done 1 sent"]).await;
    assert_eq!((elsewhere.all().len(), world.model.requests().len()), (1, 3));

    topic.exchange("@steady_test_bot which cat?", "echo").await;
    assert!(world.model.request(4).await.mentions("not a person's words.]\nFeed the cat"));
    topic.exchange("/tasks", "Nothing is scheduled").await;
}

#[tokio::test]
async fn a_job_runs_once_across_a_kill_and_catches_up_once_after_downtime() {
    let mut world = world_at(NOON).await;
    world.cli(&["cron", "add", "--cron", "0 22 * * *", "--text", "Lock up"]).await;
    world.cli(&["cron", "add", "--cron", "0 22 * * *", "--text", "Good night", "--skip-missed"]).await;
    world.wake_at("2031-03-04T22:00:00Z").await;
    world.wait_for_runs("2", &["done 1 sent"]).await;
    world.wait_for_runs("1", &["done 1 sent"]).await;
    world.kill();
    world.set_clock("2031-03-04T22:30:00Z");
    world.start().await;

    world.wake_at("2031-03-08T09:00:00Z").await;
    world.wait_for_runs("1", &["done 1 sent", "missed 2 null", "done 1 sent"]).await;
    world.wait_for_runs("2", &["done 1 sent", "missed 3 null"]).await;
    let mut texts = world.owner().texts().split_off(1);
    texts.sort();
    assert_eq!(texts, ["Good night", "Lock up", "Lock up\n\nThis was due Fri 2031-03-07 22:00."]);
}

#[tokio::test]
async fn of_three_jobs_the_one_whose_chat_refuses_shows_as_undelivered() {
    let world = World::started().await;
    world.member().ask("/whoami").await;
    world.group(OWNER).ask("/whoami").await;
    world.owner().ask("/whoami").await;
    world.member().block_the_bot(true);
    for chat in [OWNER, MEMBER, crate::world::GROUP] {
        world.cli(&["cron", "add", "--at", "now", "--text", "Lunch", "--to", &format!("telegram:{chat}")]).await;
    }
    for (job, delivery) in [("1", "done 1 sent"), ("2", "done 1 undelivered"), ("3", "done 1 sent")] {
        world.wait_for_runs(job, &[delivery]).await;
    }
    let refused = world.run(&["cron", "add", "--at", "now", "--text", "Lunch", "--to", "telegram:7"]).await;
    assert_has!(refused.stderr, "telegram:100001 (the owner)");
}

#[tokio::test]
async fn a_prompt_runs_fresh_or_with_the_chat_in_view_and_may_stay_silent() {
    let world = World::started().await;
    world.owner().exchange("my cat is Tom", "echo").await;
    world.model.script([Reply::text("HEARTBEAT_OK")]);
    world.cli(&["cron", "add", "--at", "now", "--prompt", "Anything new?"]).await;
    world.wait_for_runs("1", &["silent 1 null"]).await;
    let fresh = world.model.request(2).await;
    assert!(brief(&fresh).ends_with("Anything new?") && !fresh.mentions("Tom"));

    let looking = Reply::text("Let me look.").and_call("send_message", json!({"text": "Found him."}));
    world.model.script([looking, Reply::text("Tom is fed.")]);
    world.cli(&["cron", "add", "--at", "now", "--prompt", "How is my cat?", "--context"]).await;
    world.owner().expect("Found him.").await;
    world.owner().expect("Tom is fed.").await;
    assert!(world.model.request(3).await.mentions("my cat is Tom"));
    assert_has!(world.cli(&["usage"]).await, "task 2");
    assert_eq!(world.json(&["sessions", "list"]).await.as_array().unwrap().len(), 1);
    assert_eq!(world.json(&["sessions", "list", "--tasks"]).await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_command_sends_what_it_prints_with_no_model() {
    let world = world_at(NOON).await;
    world.cli(&["cron", "add", "--at", "now", "--command", "touch ran"]).await;
    world.wait_for_runs("1", &["silent 1 null"]).await;
    world.cli(&["cron", "add", "--at", "now", "--command", "ls; echo '*stars*'"]).await;
    world.owner().expect("ran\n*stars*").await;
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn a_command_that_is_cut_off_is_not_repeated_until_its_next_time() {
    let mut world = world_at(NOON).await;
    world.stop().await;
    world.cli(&["cron", "add", "--every", "1h", "--command", "echo x >> lines"]).await;
    world.set_clock("2031-03-04T13:01:00Z");
    world.launch(&[("STEADYCLAW_CRASH_AT", "effect.acted")]);
    world.ended().await;
    world.start().await;
    world.owner().expect("outcome is unknown").await;
    world.wait_for_runs("1", &["failed 1 null"]).await;
    assert_eq!(world.read("workspace/files/lines"), "x\n");
    world.wake_at("2031-03-04T14:01:00Z").await;
    world.wait_for_runs("1", &["failed 1 null", "silent 1 null"]).await;
    assert_eq!(world.read("workspace/files/lines"), "x\nx\n");
}

#[tokio::test]
async fn each_run_that_was_asked_for_tells_of_its_failure_and_the_fifth_pauses_the_job() {
    let world = world_at(NOON).await;
    world.model.answer_by(|_| Reply::fail(400, "no such thing"));
    world.cli(&["cron", "add", "--every", "1d", "--prompt", "Brief me"]).await;
    for count in 1..=5 {
        world.cli(&["cron", "run", "1"]).await;
        world.wait_for_runs("1", &vec!["failed 1 null"; count]).await;
        assert!(!world.owner().expect("no such thing").await.text.contains("/retry"));
    }
    world.owner().expect("is paused. It has failed 5 times").await;
    assert_eq!(
        world.json(&["queue", "list"]).await.as_array().unwrap().iter().find(|it| it["kind"] == "message"),
        None
    );
    world.owner().exchange("/tasks resume 1", "goes on").await;
    world.owner().exchange("/tasks", "next Wed 2031-03-05 12:00").await;
}

#[tokio::test]
async fn quiet_hours_hold_a_routine_but_not_a_reminder_for_that_very_time() {
    let mut world = world_at(NOON).await;
    world.set("agent.quiet_hours", "'22:00-07:00'");
    world.cli(&["cron", "add", "--cron", "0 5 * * *", "--text", "The news"]).await;
    world.cli(&["cron", "add", "--at", "05:00", "--text", "Your taxi"]).await;
    world.wake_at("2031-03-05T05:00:00Z").await;
    world.owner().expect("Your taxi").await;
    world.wait_for_runs("1", &["done 1 held"]).await;
    world.wake_at("2031-03-05T07:00:00Z").await;
    world.owner().expect("The news").await;
}

#[tokio::test]
async fn a_job_can_end_itself_but_not_make_others() {
    let world = world_at(NOON).await;
    let calls = Reply::call("schedule", json!({"prompt": "again", "every": "1h"}))
        .and_call("schedule", json!({"action": "cancel", "id": 1}));
    world.model.script([calls, Reply::text("It has shipped.")]);
    world.cli(&["cron", "add", "--every", "1h", "--prompt", "Watch my parcel"]).await;
    world.cli(&["cron", "run", "1"]).await;
    world.owner().expect("It has shipped.").await;
    assert_has!(world.model.request(2).await.results()[0], "only a text");
    world.owner().exchange("/tasks", "Nothing is scheduled").await;
}

#[tokio::test]
async fn people_see_and_change_only_their_own() {
    let world = world_at(NOON).await;
    world.cli(&["cron", "add", "--every", "1d", "--text", "Secret plan"]).await;
    world.model.script([Reply::call("schedule", json!({"text": "Standup", "cron": "0 9 * * *"})), Reply::text("Set.")]);
    world.group(OWNER).exchange("@steady_test_bot set it", "Set.").await;

    world.member().exchange("/tasks", "Nothing is scheduled").await;
    world.member().exchange("/tasks 1", "There is no task 1").await;
    assert!(!world.group(MEMBER).exchange("/tasks", "Standup").await.text.contains("Secret"));
    world.group(MEMBER).exchange("/tasks cancel 2", "not yours").await;
    world.group(OWNER).exchange("/tasks PAUSE #2", "is paused").await;
    world.owner().exchange("/tasks sing", "Write /tasks").await;
    world.cli(&["cron", "rm", "1"]).await;
    assert_eq!(world.json(&["cron", "list"]).await[0]["state"], "paused");
}

#[tokio::test]
async fn the_three_tools_take_little_of_the_prompt() {
    let world = World::started().await;
    world.owner().ask("hello").await;
    let asked = world.model.request(1).await;
    let tools = asked.body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]);
    let ours: Vec<_> =
        tools.filter(|it| ["schedule", "spawn", "mission"].contains(&it["name"].as_str().unwrap())).collect();
    let bytes: usize = ours.iter().map(|tool| tool.to_string().len()).sum();
    assert!(ours.len() == 3 && bytes <= 2100, "{bytes} bytes");
}

#[tokio::test]
async fn a_damaged_job_holds_no_other_up() {
    let mut world = World::on_sqlite();
    world.start().await;
    world.owner().ask("/whoami").await;
    world.stop().await;
    for text in ["Damaged", "Sound"] {
        world.cli(&["cron", "add", "--at", "now", "--text", text]).await;
    }
    let store = rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap();
    store.execute_batch("UPDATE tasks SET body = '{' WHERE id = 1").unwrap();
    world.start().await;
    world.owner().expect("I have stopped job 1").await;
    world.owner().expect("a stored row is damaged").await;
    world.owner().expect("Sound").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn in_a_cluster_each_job_runs_once() {
    let url = crate::database::postgres_url();
    let mut first = World::on(&url);
    first.start().await;
    first.owner().ask("/whoami").await;
    let mut second = first.peer();
    second.launch(&[]);
    first.wait_for_nodes(2).await;
    for job in 1..=6 {
        let action = if job % 2 == 0 { "--text" } else { "--prompt" };
        second.cli(&["cron", "add", "--at", "now", action, &format!("number {job}")]).await;
    }
    for job in 1..=6 {
        first.wait_for_runs(&job.to_string(), &["done 1 sent"]).await;
    }
    assert_eq!((first.owner().all().len(), first.model.requests().len()), (7, 3));
}

#[tokio::test]
async fn a_marker_of_silence_swallows_no_words_and_is_not_sent() {
    let world = world_at(NOON).await;
    world.model.script([Reply::text("The cellar pump has stopped. NO_REPLY")]);
    world.cli(&["cron", "add", "--at", "now", "--prompt", "Check the pump"]).await;
    assert_eq!(world.owner().next().await.text, "The cellar pump has stopped.");
}
