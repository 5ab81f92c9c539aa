//! What waiting approvals, a flood of output and a sandboxed command cost. It reads `/proc`, so it needs Linux.
//!
//! `cargo bench --bench tools`, or for a binary that is built, `STEADYCLAW_BINARY=PATH cargo test --bench tools`

#![allow(clippy::unwrap_used, reason = "in a benchmark a panic is the report")]
#![allow(dead_code, unused_imports, unused_macros, reason = "it borrows the tests' harness whole")]

#[path = "../tests/e2e/database.rs"]
mod database;
#[path = "../tests/e2e/fakes/mod.rs"]
mod fakes;
#[path = "../tests/e2e/wait.rs"]
mod wait;
#[path = "../tests/e2e/world.rs"]
mod world;

use std::time::{Duration, Instant};

use serde_json::json;

use self::fakes::model::Reply;
use self::fakes::telegram::USERNAME;
use self::world::{GROUP, OWNER, World};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    a_sandboxed_true().await;
    a_gigabyte_of_output().await;
    pending_approvals().await;
}

/// A line of the daemon's `/proc` status, in KiB.
fn memory(world: &World, line: &str) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", world.pid())).unwrap();
    status.split_once(line).unwrap().1.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The processor time of the daemon and of the commands that have ended. Unlike the clock, it ignores other load.
fn processor_time(world: &World) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", world.pid())).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
    Duration::from_millis(10) * ticks.map(|field| field.parse::<u32>().unwrap()).sum()
}

async fn pending_approvals() {
    const BATCH: usize = 10;
    let mut world = World::started().await;
    world.model.answer_by(|asked| match asked.results().last() {
        Some(result) => Reply::text(format!("echo: {result}")),
        None => Reply::call("shell", json!({"command": "echo approved", "network": true})),
    });
    let chat = |world: &World, number: usize| world.telegram.group(GROUP - number as i64, OWNER);
    let mut before = 0;
    // The first hundred warm the caches.
    for first in (0..10_100).step_by(BATCH) {
        if first == 100 {
            before = memory(&world, "RssAnon");
        }
        for number in first..first + BATCH {
            chat(&world, number).say(&format!("@{USERNAME} go online"));
        }
        chat(&world, first + BATCH - 1).next().await;
    }
    wait::until("every question", || world.telegram.sent().len() == 10_100).await;
    println!("anonymous memory with 100 pending: {before} KiB; with 10,100: {} KiB", memory(&world, "RssAnon"));

    world.send_sigterm();
    world.ended().await;
    world.start().await;
    println!("after a restart: {} KiB", memory(&world, "RssAnon"));
    let one = chat(&world, 5000);
    let asked = one.next().await;
    one.press(&asked, "Once");
    one.expect("Approved.").await;
    one.expect("echo: approved").await;
}

async fn a_gigabyte_of_output() {
    let world = World::started().await;
    world.model.script([Reply::call("shell", json!({"command": "yes | head -c 1000000000"})), Reply::text("done")]);
    let (idle, start) = (memory(&world, "VmRSS"), Instant::now());
    assert_eq!(world.owner().ask("print").await, "done");
    println!("1 GB of output: idle: {idle} KiB; peak: {} KiB; in {:?}", memory(&world, "VmHWM"), start.elapsed());
    assert!(world.model.request(2).await.last_text().ends_with("y\ny\n"));
}

async fn a_sandboxed_true() {
    const CALLS: u32 = 32;
    let world = World::started().await;
    let (mut times, before) = (Vec::new(), processor_time(&world));
    for turn in 0..11 {
        let arguments = |call| json!({"command": format!("true # {turn} {call}")});
        let calls = (0..CALLS).fold(Reply::default(), |reply, call| reply.and_call("shell", arguments(call)));
        world.model.script([calls]);
        let start = Instant::now();
        assert_eq!(world.owner().ask("go").await, "echo: [Done, with no output.]");
        times.push(start.elapsed() / CALLS);
    }
    times.sort();
    let used = (processor_time(&world) - before) / CALLS / 11;
    println!("a sandboxed `true`, with its share of the turn: {:?} (median), {used:?} of processor time", times[5]);
}
