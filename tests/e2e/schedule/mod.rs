//! Jobs, sub-agents and missions.

mod children;
mod clock;
mod edits;
mod jobs;
mod missions;
mod reports;
mod rights;
mod scope;
mod zones;

use std::time::Instant;

use serde_json::Value;

use crate::fakes::model::Asked;
use crate::wait;
use crate::world::World;

impl World {
    /// Stops the daemon, and starts it again at this time.
    async fn wake_at(&mut self, time: &str) {
        self.stop().await;
        self.set_clock(time);
        self.start().await;
    }

    /// The first output of a command of which `holds` is true.
    pub async fn wait_for_json(&self, arguments: &[&str], holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + wait::PATIENCE;
        loop {
            let output = self.json(arguments).await;
            if holds(&output) {
                return output;
            }
            assert!(Instant::now() < deadline, "gave up waiting at {output:#}");
        }
    }

    /// Until a job's log reads so, oldest first.
    async fn wait_for_runs(&self, job: &str, expected: &[&str]) {
        let line = |run: &Value| format!("{} {} {}", run["outcome"], run["times"], run["delivery"]).replace('"', "");
        let reads_so = |runs: &Value| runs.as_array().unwrap().iter().rev().map(line).eq(expected.iter().copied());
        self.wait_for_json(&["cron", "runs", job], reads_so).await;
    }
}

/// A world whose daemon runs at this time, and whose owner has a chat.
async fn world_at(time: &str) -> World {
    let mut world = World::new();
    world.set_clock(time);
    world.start().await;
    world.owner().ask("/whoami").await;
    world
}

/// The first message of a prompt, which for a task is its brief.
fn brief(asked: &Asked) -> &str {
    asked.turns[0].text()
}
