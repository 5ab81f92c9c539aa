//! How a cluster scales, and how soon it takes over from a dead or frozen node.

use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::fakes::model::{Gate, Reply};
use crate::world::World;
use crate::{database, wait};

const MODEL_TIME: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(20);

pub async fn run() {
    if std::env::var_os("STEADYCLAW_TEST_POSTGRES").is_none() {
        return println!("skipped: STEADYCLAW_TEST_POSTGRES is not set");
    }
    let (one, three) = (turns_per_second(1).await, turns_per_second(3).await);
    println!("turns/s: {one:.1} on one node, {three:.1} on three, {:.2} times", three / one);
    for (name, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        println!("takeover from a {name} node: {:.1} s", takeover(signal).await.as_secs_f64());
    }
}

/// The first of the nodes holds the Telegram account.
async fn cluster(size: usize) -> Vec<World> {
    let mut first = World::on(&database::postgres_url());
    first.set("channels.telegram.allow_from", r#"["*"]"#);
    first.set("limits.max_slices", "64");
    first.start().await;
    let mut nodes: Vec<_> = (1..size).map(|_| first.peer()).collect();
    nodes.iter_mut().for_each(|node| node.launch(&[]));
    first.wait_for_nodes(size).await;
    nodes.insert(0, first);
    nodes
}

/// With more chats waiting than can be answered, replies are counted over a window that starts once all are accepted.
async fn turns_per_second(size: usize) -> f64 {
    let nodes = cluster(size).await;
    nodes[0].model.answer_by(|_| {
        let gate = Gate::default();
        let reply = Reply::text("Hello.").held(&gate);
        tokio::spawn(async move {
            tokio::time::sleep(MODEL_TIME).await;
            gate.open();
        });
        reply
    });
    let telegram = &nodes[0].telegram;
    (1..=2200 * size as i64).for_each(|person| drop(telegram.private(person).say("hello")));
    telegram.wait_until_acknowledged().await;
    tokio::time::sleep(MODEL_TIME).await;
    let before = telegram.sent().len();
    tokio::time::sleep(WINDOW).await;
    (telegram.sent().len() - before) as f64 / WINDOW.as_secs_f64()
}

/// The time from signalling a node to the last of 100 answers.
async fn takeover(signal: Signal) -> Duration {
    let nodes = cluster(3).await;
    kill_process(nodes[0].pid(), signal).unwrap();
    let (struck, telegram) = (Instant::now(), &nodes[0].telegram);
    (1..=100).for_each(|person| drop(telegram.private(person).say("hello")));
    wait::until("every answer", || telegram.sent().len() >= 100).await;
    struck.elapsed()
}
