//! How long a turn takes, from message to answer, when it is the one to find that its model has failed.
//!
//! `cargo bench --bench fallback`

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

use self::fakes::model::{FakeModel, Reply};
use self::world::World;

const TURNS: usize = 21;

#[derive(Clone, Copy, Debug)]
enum Primary {
    Answering,
    RefusingConnections,
    Overloaded,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for primary in [Primary::Answering, Primary::RefusingConnections, Primary::Overloaded] {
        let mut times = Vec::new();
        for _ in 0..TURNS {
            times.push(turn(primary).await);
        }
        times.sort();
        println!("{primary:?}: median {:.1?}, slowest {:.1?}", times[TURNS / 2], times[TURNS - 1]);
    }
}

async fn turn(primary: Primary) -> Duration {
    let (mut world, spare) = (World::new(), FakeModel::start());
    world.write("config.toml", &format!("{}\n{}", world.read("config.toml"), spare.config("spare")));
    world.set("agent.fallbacks", "['spare/big']");
    world.start().await;
    world.owner().exchange("warm up", "warm up").await;
    match primary {
        Primary::Answering => {}
        Primary::RefusingConnections => world.model.go_down().await,
        Primary::Overloaded => world.model.script([Reply::fail(503, "Overloaded")]),
    }
    let start = Instant::now();
    world.owner().say("timed");
    while !world.owner().texts().iter().any(|text| text.ends_with("timed")) {
        tokio::time::sleep(Duration::from_micros(200)).await;
    }
    start.elapsed()
}
