//! Commands that would take all of the disk, the memory or the processes.
//!
//! Each such command, called a hog here, has a bound of its own, and meets a smaller limit that the test has set.

mod cgroup;
mod small_disk;

use super::*;

const MB: u64 = 1 << 20;

async fn run(world: &World, command: &str) -> String {
    call(world, &world.owner(), "shell", json!({"command": command})).await
}
