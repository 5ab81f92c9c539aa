//! Each command that lists something, from the start of its process to its end, beside a running daemon.

use crate::crowd::Crowd;
use crate::measure::{SCALES, Times};
use crate::prose::Prose;
use crate::world::{OWNER, World};

const SESSIONS: usize = 2000;
/// How many memories, jobs and skills there are.
const ITEMS: usize = 50;
const RUNS: usize = 11;

const COMMANDS: &[&str] = &[
    "status",
    "usage",
    "sessions list",
    "sessions show 1",
    "sessions export 1",
    "queue list",
    "pairing list",
    "devices list",
    "approvals list",
    "grants list",
    "audit",
    "cron list",
    "cron runs 1",
    "missions list",
    "memory list",
    "memory search the",
    "memory export",
    "skills list",
    "models",
    "config check",
];

pub async fn run() {
    for scale in SCALES {
        let crowd = Crowd::start();
        let mut world = crowd.world();
        world.launch(&[]);
        crowd.ask(OWNER).await.unwrap();
        let mut people = (1_000_000..).take(SESSIONS * scale);
        crowd.drive(32, |_| people.next()).await;
        println!("with {} sessions, and {} each of memories, jobs and skills:", SESSIONS * scale, ITEMS * scale);
        fill(&world, ITEMS * scale).await;
        for command in COMMANDS {
            let arguments = Vec::from_iter(command.split(' '));
            println!("  {command}: {}", Times::of(RUNS, async |_| drop(world.cli(&arguments).await)).await);
        }
    }
}

async fn fill(world: &World, items: usize) {
    let mut prose = Prose::new();
    let times = Times::of(items, async |_| drop(world.cli(&["memory", "add", &prose.sentence()]).await)).await;
    println!("  memory add: {times}");
    let add_job = async |_| drop(world.cli(&["cron", "add", "--every", "7d", "--text", &prose.topic()]).await);
    println!("  cron add: {}", Times::of(items, add_job).await);
    for number in 0..items {
        let skill = format!("---\nname: skill-{number}\ndescription: {}\n---\n{}", prose.topic(), prose.markdown(3000));
        world.write(&format!("workspace/skills/skill-{number}/SKILL.md"), &skill);
    }
}
