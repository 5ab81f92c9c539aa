//! Several owners on one account: each has every right, and only the first has the terminal's memory.

use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::assert_fails;
use crate::fakes::model::Reply;
use crate::fakes::telegram::Chat;
use crate::pairing::ask_for_a_code;
use crate::world::{OWNER, STRANGER, World};

const PARTNER: i64 = 100_004;
const OWNERS: &str = "channels.telegram.owners";
const SAME_PERSON: &str = "channels.telegram.same_person";
/// In the first owner's USER.md.
const SECRET: &str = "the ring is in the attic";

fn couple() -> World {
    let world = World::new();
    world.set(OWNERS, &format!("[{OWNER}, {PARTNER}]"));
    world.write("workspace/USER.md", SECRET);
    world
}

async fn restart_with(world: &mut World, key: &str, value: &str) {
    world.stop().await;
    world.set(key, value);
    world.start().await;
}

async fn is_first(world: &World, id: i64) -> bool {
    world.telegram.private(id).exchange("hello", "echo: ").await;
    world.model.requests().last().unwrap().system.contains(SECRET)
}

/// Has the model make a call that must not ask, and returns its result.
async fn call(world: &World, chat: &Chat, tool: &str, arguments: Value) -> String {
    world.model.script([Reply::call(tool, arguments)]);
    chat.exchange("please", "echo: ").await;
    world.model.requests().last().unwrap().last_text().to_owned()
}

/// Has the model make a call that asks, and returns the command that approves it.
async fn ask_leave(world: &World, chat: &Chat, command: &str) -> String {
    world.model.script([Reply::call("shell", json!({"command": command, "network": true}))]);
    chat.exchange("run it", "May I do this?").await.buttons[0].1.clone()
}

#[tokio::test]
async fn a_further_owner_has_every_right_and_nothing_of_the_firsts() {
    let world = couple();
    world.set("limits.member_daily_tokens", "1");
    world.set("mcp.notes.command", "'no-such-program'");
    world.write("workspace/files/diary.txt", SECRET);
    let world = world.running().await;
    let (first, partner) = (world.owner(), world.telegram.private(PARTNER));
    partner.exchange("/whoami", "my owner").await;
    call(&world, &first, "memory_save", json!({"text": format!("Surprise: {SECRET}")})).await;
    let firsts_call = ask_leave(&world, &first, "cat diary.txt").await;
    world.model.forget_requests();

    partner.exchange(&firsts_call, "is not waiting").await;
    call(&world, &partner, "memory_search", json!({"query": "surprise ring"})).await;
    for path in ["diary.txt", "../USER.md", "../../../workspace/USER.md"] {
        call(&world, &partner, "read_file", json!({ "path": path })).await;
    }
    assert_has!(call(&world, &partner, "mcp_search", json!({})).await, "running no-such-program");
    let notes = world.home().join("workspace/USER.md");
    call(&world, &partner, "shell", json!({"command": format!("cat {}", notes.display()), "read": [notes]})).await;
    let own_call = ask_leave(&world, &partner, "echo $((6 * 7)) | tee mine.txt; cat diary.txt").await;
    partner.exchange(&own_call, "Approved.").await;
    partner.expect("42").await;
    assert_eq!(world.read(&format!("scopes/telegram+{PARTNER}/files/mine.txt")), "42\n");
    partner.exchange("/usage", "Your use").await;
    partner.exchange("/compact", "Summarising").await;
    partner.expect("Compacted").await;
    assert!(world.model.requests().iter().all(|asked| !asked.mentions("attic")));
}

#[tokio::test]
async fn the_first_owners_jobs_and_webhooks_pass_by_whoever_wrote_last() {
    let world = couple();
    world.set("hooks.ci.token", "'a-token-of-some-length'");
    let world = world.running().await;
    let (first, partner) = (world.owner(), world.telegram.private(PARTNER));
    first.ask("/whoami").await;
    partner.ask("/whoami").await;
    let hook = world.visitor().await.request(Method::POST, "/hooks/ci").bearer_auth("a-token-of-some-length");
    hook.body("the build broke").send().await.unwrap().error_for_status().unwrap();
    first.expect("the build broke").await;

    partner.ask("/whoami").await;
    world.cli(&["cron", "add", "--every", "1h", "--text", "buy the ring"]).await;
    world.cli(&["cron", "run", "1"]).await;
    first.expect("buy the ring").await;
    partner.exchange("/tasks", "Nothing is scheduled").await;
    assert_eq!(partner.texts().len(), 3);
}

#[tokio::test]
async fn a_further_owners_job_cannot_work_in_the_firsts_scope() {
    let world = couple().running().await;
    let (first, partner) = (world.owner(), world.telegram.private(PARTNER));
    first.ask("/whoami").await;
    let mut job = json!({"action": "add", "every": "1h", "prompt": "greet", "to": format!("telegram:{OWNER}")});
    assert_has!(call(&world, &partner, "schedule", job.clone()).await, "another person's");
    job["rights"] = json!([format!("share:telegram:{OWNER}")]);
    world.model.script([Reply::call("schedule", job)]);
    partner.press(&partner.exchange("please", "May I do this?").await, "Once");
    partner.expect("Approved.").await;
    partner.expect("Job 1").await;
    world.cli(&["grants", "revoke", "1"]).await;
    world.cli(&["cron", "run", "1"]).await;
    first.expect("greet").await;
    assert!(world.model.requests().iter().all(|asked| !asked.mentions("attic")));
}

#[tokio::test]
async fn no_edit_of_the_list_hands_the_first_owners_memory_on() {
    let mut world = couple().running().await;
    assert!(!is_first(&world, PARTNER).await && is_first(&world, OWNER).await);
    restart_with(&mut world, OWNERS, &format!("[{PARTNER}, {OWNER}]")).await;
    assert!(!is_first(&world, PARTNER).await && is_first(&world, OWNER).await);
    restart_with(&mut world, OWNERS, &format!("[{STRANGER}, {PARTNER}]")).await;
    assert!(!is_first(&world, PARTNER).await && !is_first(&world, STRANGER).await);
    assert_has!(world.run(&["doctor"]).await.stdout, "steadyclaw pairing first telegram");
    restart_with(&mut world, OWNERS, &format!("[{PARTNER}, {OWNER}]")).await;
    assert!(is_first(&world, OWNER).await);

    assert_fails(&world.run(&["pairing", "first", "telegram", &STRANGER.to_string()]).await, 1, "is no owner");
    world.cli(&["pairing", "first", "telegram", &PARTNER.to_string()]).await;
    world.owner().expect("a memory and files of your own").await;
    world.telegram.private(PARTNER).expect("This chat now shares").await;
    world.telegram.private(PARTNER).expect("no longer sees yours").await;
    assert!(is_first(&world, PARTNER).await && !is_first(&world, OWNER).await);
}

#[tokio::test]
async fn a_star_or_a_mistyped_id_is_no_owner_and_takes_no_place() {
    let mut world = couple();
    world.set(OWNERS, &format!("['*', {OWNER}0]"));
    world.start().await;
    let stranger = world.telegram.private(STRANGER);
    world.cli(&["pairing", "approve", "telegram", &ask_for_a_code(&stranger).await]).await;
    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    restart_with(&mut world, OWNERS, &format!("['*', {OWNER}]")).await;
    assert!(is_first(&world, OWNER).await);
}

#[tokio::test]
async fn a_second_pairing_is_another_person_unless_it_says_otherwise() {
    let mut world = couple();
    world.set(OWNERS, "[]");
    world.start().await;
    let pair = async |id: i64, flags: &[&str]| {
        let chat = world.telegram.private(id);
        let said =
            world.cli(&[&["pairing", "approve", "telegram", &ask_for_a_code(&chat).await], flags].concat()).await;
        chat.expect("You are paired").await;
        said
    };
    assert!(!pair(OWNER, &["--owner"]).await.contains("of their own"));
    assert_has!(pair(PARTNER, &["--owner"]).await, "a memory and files of their own");
    pair(STRANGER, &["--owner", "--same-as", &OWNER.to_string()]).await;
    assert!(is_first(&world, OWNER).await && !is_first(&world, PARTNER).await && is_first(&world, STRANGER).await);

    world.cli(&["pairing", "revoke", "telegram", &STRANGER.to_string()]).await;
    pair(STRANGER, &["--owner"]).await;
    assert!(!is_first(&world, STRANGER).await);
}

#[tokio::test]
async fn a_further_owner_who_becomes_a_member_leaves_no_work_with_an_owners_rights() {
    let mut world = couple().running().await;
    let partner = world.telegram.private(PARTNER);
    call(&world, &partner, "schedule", json!({"action": "add", "every": "1h", "command": "date"})).await;
    ask_leave(&world, &partner, "date").await;
    world.stop().await;
    world.set(OWNERS, &format!("[{OWNER}]"));
    world.set("channels.telegram.allow_from", &format!("[{PARTNER}]"));
    world.start().await;
    partner.expect("Your access has changed").await;
    partner.exchange("/tasks resume 1", "is not yours").await;
    assert_eq!(world.json(&["cron", "list"]).await[0]["state"], "paused");
    assert_eq!(world.json(&["approvals"]).await, json!([]));
}

/// Two ids that have shared a scope, as all did in the first release, become two people.
#[tokio::test]
async fn an_owner_who_gets_a_scope_of_their_own_loses_nothing() {
    let mut world = couple();
    world.set(SAME_PERSON, &format!("[{PARTNER}, {OWNER}]"));
    world.start().await;
    let (first, partner) = (world.owner(), world.telegram.private(PARTNER));
    assert!(is_first(&world, OWNER).await && is_first(&world, PARTNER).await);
    partner.exchange("my bicycle is a Brompton", "Brompton").await;
    world.model.script([Reply::call("memory_search", json!({"query": "bicycle"})), Reply::text("Found.")]);
    first.exchange("search", "Found.").await;
    assert!(world.model.requests().last().unwrap().mentions("Brompton"));
    first.exchange("/new", "fresh").await;
    call(&world, &partner, "schedule", json!({"action": "add", "every": "1h", "text": "water the fern"})).await;
    call(&world, &partner, "schedule", json!({"action": "add", "every": "1h", "prompt": "plan my day"})).await;
    world.model.script([Reply::call("read_file", json!({"path": "../USER.md"})), Reply::text("Read.")]);
    partner.exchange("read my notes", "Read.").await;
    world.model.script([Reply::fail(400, "no")]);
    partner.ask("this one is parked").await;
    let approval = ask_leave(&world, &partner, "echo $((6 * 7))").await;
    world.stop().await;
    world.set(SAME_PERSON, "[]");
    world.model.forget_requests();

    world.start().await;
    partner.expect("You now have a memory and files of your own").await;
    first.expect("list both ids in channels.telegram.same_person").await;
    partner.exchange(&approval, "Approved.").await;
    partner.expect("42").await;
    partner.exchange("/retry", "Trying again what I had set aside").await;
    partner.expect("this one is parked").await;
    for (job, words) in [("1", "water the fern"), ("2", "plan my day")] {
        partner.exchange(&format!("/tasks run {job}"), "is about to run").await;
        partner.expect(words).await;
    }
    assert_has!(call(&world, &partner, "memory_search", json!({"query": "bicycle"})).await, "Brompton");
    assert!(world.model.requests().iter().all(|asked| !asked.mentions("attic")));
    assert!(!call(&world, &first, "memory_search", json!({"query": "Brompton"})).await.contains("my bicycle"));
    first.exchange("/tasks", "Nothing is scheduled").await;
}
