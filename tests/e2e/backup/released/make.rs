//! Writes the fixture, by using the released binary as people would and killing it in the middle of everything.
//!
//! ```sh
//! cargo test --test e2e --no-run
//! STEADYCLAW_BINARY=path/to/released/steadyclaw unshare -Urum sh -c 'hostname example && mount -t tmpfs none /srv &&
//!     TMPDIR=/srv cargo test --offline --test e2e released::make -- --ignored'
//! ```
//!
//! The namespaces keep this machine's name and paths out of it. A released fixture is never made anew: a later
//! release gets one of its own.

use super::*;
use crate::fakes::model::Gate;
use crate::fakes::telegram::{Mishap, TOKEN};

#[tokio::test]
#[ignore = "it needs the released binary, and writes the fixture"]
async fn write_the_released_fixture() {
    let (mut world, rap) = (World::on_sqlite(), FakeRap::start());
    // Its updates are then older than those of any fake that opens the fixture.
    world.telegram.replace_bot(TOKEN);
    rap.serve(&world, "ci");
    world.set("channels.telegram.allow_from", &format!("{:?}", [CAPPED, PARKED, STOPPED, SLOW, FILE, BLOCKED, UNSENT]));
    world.set("agent.quiet_hours", "'22:00-07:00'");
    world.set("policy.owner", "{ 'rap__ci__*' = 'free', write_file = 'approve' }");
    world.model.answer_by(|_| Reply::text("").then_stalling());

    a_job_outlives_its_chat(&mut world).await;
    let (device, invocations) = (people_and_programs(&world).await, calls(&mut world, &rap).await);
    let device = device.at(&world).await;
    tasks(&world).await;
    messages(&world).await;
    stall(&world, || drop(tokio::spawn(completion(&device, "open").send()))).await;
    deliveries(&world).await;

    fs::copy(world.back_up().await, fixture("backup.tar.gz")).unwrap();
    world.kill();
    assert!(fs::metadata(world.home().join("steadyclaw.db-wal")).unwrap().len() > 0);
    let pack = ["--owner=0", "--group=0", "--numeric-owner", "--exclude=*.sock", "-czf", &fixture("home.tar.gz"), "."];
    assert!(Command::new("tar").args(pack).current_dir(world.home()).status().unwrap().success());
    let known = json!({"device": device.token, "invocations": invocations});
    fs::write(fixture("known.json"), format!("{known:#}\n")).unwrap();
}

/// Does something that the model is then asked about, and never answers.
async fn stall(world: &World, cause: impl FnOnce()) {
    let asked = world.model.request_count();
    cause();
    world.model.request(asked + 1).await;
}

async fn pair(world: &World, person: i64) {
    let chat = world.telegram.private(person);
    let text = chat.exchange("hello", "pairing code").await.text;
    world.cli(&["pairing", "approve", "telegram", text.split_whitespace().last().unwrap()]).await;
    chat.expect("You are paired").await;
}

/// The sweep deletes the session of someone who never wrote, though a job writes to it.
async fn a_job_outlives_its_chat(world: &mut World) {
    world.set_clock("2031-01-01T12:00:00Z");
    world.start().await;
    world.owner().ask("/whoami").await;
    pair(world, GONE).await;
    let to = format!("telegram:{GONE}");
    world.cli(&["cron", "add", "--at", "2031-06-01 12:00", "--text", "Orphan", "--to", &to]).await;
    world.cli(&["pairing", "revoke", "telegram", &GONE.to_string()]).await;
    world.cli(&["cron", "add", "--cron", "0 23 4 3 *", "--text", "The late news"]).await;
    world.stop().await;
    world.set_clock("2031-03-04T23:00:00Z");
    world.start().await;
    world.wait_for_status(|status| status["queue"]["waiting_deliveries"] == 1).await;
}

async fn people_and_programs(world: &World) -> Device {
    pair(world, PAIRED).await;
    world.telegram.private(ASKING).exchange("hello", "pairing code").await;
    world.cli(&["memory", "add", "The spare key is under the heron."]).await;
    world.model.script(["Hello, Ada.", "Hello, browser.", "Paid."].map(Reply::text));
    world.owner().exchange("My name is Ada", "Hello, Ada.").await;
    let device = world.pair("laptop").await;
    device.post("/api/chats/main", json!({"key": "1", "text": "Hello from the browser"})).await;
    world.model.request(2).await;
    assert!(completion(&device, "answered").send().await.unwrap().status().is_success());
    device
}

/// Each in a topic of its own. Returns what the RAP server was sent.
async fn calls(world: &mut World, rap: &FakeRap) -> Vec<Value> {
    let ask = |world: &World, topic: i64, replies: Vec<Reply>| {
        world.model.script(replies);
        let chat = world.owner().topic(topic);
        chat.say("please");
        chat
    };
    let append = |line: &str| Reply::call("write_file", json!({"path": "log", "content": line, "append": true}));
    let hang = |line: &str| Reply::call("shell", json!({"command": format!("echo {line} >> log; sleep 600")}));

    ask(world, UNKNOWN_CALL, vec![hang("unknown"), Reply::text("I cannot tell.")]);
    wait::until("the command", || appended(world).len() == 1).await;
    world.restart().await;
    wait::until("the answer", || world.owner().topic(UNKNOWN_CALL).texts().concat().contains("cannot tell")).await;

    let online = Reply::call("shell", json!({"command": "true", "network": true}));
    let chat = ask(world, GRANTED, vec![online, Reply::text("It ran.")]);
    chat.expect("May I").await;
    chat.exchange("/approve always", "Approved").await;
    chat.expect("It ran.").await;
    ask(world, AWAITING, vec![append("approved\n")]).expect("May I").await;

    let chat = ask(world, SUBSCRIBED, vec![Reply::call("rap__ci__watch", json!({})), Reply::text("I am watching.")]);
    assert_eq!(rap.invocation(1).await.subscribed().await, Some(200));
    chat.expect("I am watching.").await;
    ask(world, WITH_SERVER, vec![Reply::call("rap__ci__build", json!({}))]);
    rap.invocation(2).await;

    let chat = ask(world, COMPACTING, vec![Reply::text("Noted.")]);
    chat.expect("Noted.").await;
    stall(world, || drop(chat.say("/compact"))).await;
    chat.expect("Summarising").await;

    ask(world, STARTED, vec![hang("started").and_call("shell", json!({"command": "echo planned >> log"}))]);
    wait::until("the command", || appended(world).len() == 2).await;
    let heard = rap.heard().invocations.clone().into_iter();
    heard
        .map(|it| {
            json!({"operation": it.operation, "arguments": {}, "id": it.id, "callback_url": it.callback_url,
                "group_id": it.group_id})
        })
        .collect()
}

async fn tasks(world: &World) {
    let asked = world.model.request_count();
    world.model.answer_by(|asked| match asked.results().len() {
        _ if asked.mentions("You are a sub-agent") => Reply::text("").then_stalling(),
        0 => Reply::call("spawn", json!({"task": "Count the sheep"})),
        _ => Reply::text("It is counting."),
    });
    world.owner().exchange("delegate", "It is counting.").await;
    world.model.request(asked + 3).await;
    world.model.answer_by(|_| Reply::text("").then_stalling());
    world.cli(&["missions", "start", "Count the herons"]).await;
    world.model.request(asked + 4).await;
    world.cli(&["cron", "add", "--at", "2031-03-05 07:30", "--text", "Take your pills"]).await;
    world.cli(&["cron", "add", "--cron", "45 7 * * *", "--prompt", "Look at the weather"]).await;
}

async fn messages(world: &World) {
    let chat = |person| world.telegram.private(person);
    world.model.script([Reply::text("Costly.").using(1_000_000, 100), Reply::default()]);
    chat(CAPPED).exchange("one", "Costly.").await;
    chat(CAPPED).exchange("the deferred message", "limits.member_daily_tokens").await;
    chat(PARKED).exchange("the parked message", "empty reply").await;
    stall(world, || drop(chat(STOPPED).say("the stopped message"))).await;
    chat(STOPPED).exchange("/stop", "Stopped").await;
    stall(world, || drop(chat(SLOW).say("the claimed message"))).await;
    chat(SLOW).say("the ready message");
    world.telegram.fail_next("getFile", Mishap::Silence);
    send_the_file(world, false);
    wait::until("the download", || !world.telegram.calls("getFile").is_empty()).await;
}

async fn deliveries(world: &World) {
    let (gate, blocked) = (Gate::default(), world.telegram.private(BLOCKED));
    world.model.script([Reply::text("The parked answer.").held(&gate), Reply::text("The claimed answer.")]);
    stall(world, || drop(blocked.say("hello"))).await;
    blocked.block_the_bot(true);
    gate.open();
    world.wait_for_status(|status| status["queue"]["parked_deliveries"] == 1).await;
    world.telegram.fail_next("sendMessage", Mishap::Silence);
    world.telegram.private(UNSENT).exchange("hello", "The claimed answer.").await;
    world.telegram.private(UNSENT).say("/whoami");
    world.telegram.wait_until_acknowledged().await;
}
