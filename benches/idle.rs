//! What the daemon holds in memory with Telegram, Discord, Slack and Feishu all connected.
//!
//! `cargo bench --bench idle`

#![allow(clippy::unwrap_used, reason = "in a benchmark a panic is the report")]
#![allow(dead_code, unused_imports, unused_macros, reason = "it borrows the tests' harness whole")]

#[path = "../tests/e2e/database.rs"]
mod database;
#[path = "../tests/e2e/fakes/mod.rs"]
mod fakes;
#[path = "../tests/e2e/contract/stage.rs"]
mod stage;
#[path = "../tests/e2e/wait.rs"]
mod wait;
#[path = "../tests/e2e/world.rs"]
mod world;

use std::time::Duration;

use self::fakes::discord::Discord;
use self::fakes::feishu::Feishu;
use self::fakes::platform::{Place, Platform};
use self::fakes::slack::Slack;
use self::stage::{OWNER, Seat, Stage};
use self::world::World;

const REST: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (mut stage, slack, feishu) = (Stage::<Discord>::new(), Slack::start(), Feishu::start());
    stage.add_account("slack", &slack);
    stage.add_account("feishu", &feishu);
    stage.start().await;
    for account in ["telegram", "slack", "feishu"] {
        stage.world.wait_for_log(&format!("{account} is connected")).await;
    }
    report(&stage.world, "four accounts connected").await;

    stage.world.owner().exchange("hello", "hello").await;
    stage.private(OWNER).exchange("hello", "hello").await;
    Seat::new(&slack, Place::Private(OWNER), OWNER).exchange("hello", "hello").await;
    Seat::new(&feishu, Place::Private(OWNER), OWNER).exchange("hello", "hello").await;
    report(&stage.world, "after an answer on each").await;
}

async fn report(world: &World, state: &str) {
    tokio::time::sleep(REST).await;
    let totals = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", world.pid().as_raw_nonzero())).unwrap();
    let [all, anonymous] = ["Pss:", "Pss_Anon:"].map(|name| {
        let line = totals.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    });
    println!("{state}: {all:.1} MiB PSS, {anonymous:.1} MiB of it anonymous");
}
