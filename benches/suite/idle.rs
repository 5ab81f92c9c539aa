//! What the daemon holds in memory with Telegram, Discord, Slack and Feishu all connected.

use crate::fakes::discord::Discord;
use crate::fakes::feishu::Feishu;
use crate::fakes::platform::{Place, Platform};
use crate::fakes::slack::Slack;
use crate::measure::Process;
use crate::stage::{OWNER, Seat, Stage};
use crate::world::World;

pub async fn run() {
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
    let process = Process::of(world).at_rest().await;
    println!("{state}: {:.1} MiB PSS, {:.1} MiB of it anonymous", process.mib(), process.anonymous_mib());
}
