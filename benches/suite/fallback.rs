//! How long a turn takes, from message to answer, when it is the one to find that its model has failed.

use std::time::{Duration, Instant};

use crate::fakes::model::{FakeModel, Reply};
use crate::measure::Times;
use crate::world::World;

const TURNS: usize = 21;

#[derive(Clone, Copy, Debug)]
enum Primary {
    Answering,
    RefusingConnections,
    Overloaded,
}

pub async fn run() {
    for primary in [Primary::Answering, Primary::RefusingConnections, Primary::Overloaded] {
        let mut times = Times::default();
        for _ in 0..TURNS {
            times.0.push(turn(primary).await);
        }
        println!("{primary:?}: {times}");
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
    world.owner().exchange("timed", "timed").await.at - start
}
