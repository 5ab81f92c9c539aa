//! What waiting jobs cost, and what a burst of them does to a chat.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::measure::{Process, Times};
use crate::world::World;

const WAITING: i64 = 100_000;
const BURST: i64 = 10_000;
/// The burst of jobs goes to this many chats, including the owner's.
const CHATS: i64 = 200;
const SAMPLES: usize = 20;

pub async fn run() {
    let mut world = World::on_sqlite();
    world.set("channels.telegram.allow_from", r#"["*"]"#);
    world.start().await;
    for person in 1..CHATS {
        world.telegram.private(person).ask("/whoami").await;
    }
    world.owner().ask("/whoami").await;
    world.cli(&["cron", "add", "--at", "100d", "--text", "A reminder"]).await;

    for copies in [0, WAITING] {
        world.stop().await;
        copy_the_job(&world, copies, Timestamp::now() + Duration::from_secs(86_400), 1000);
        world.start().await;
        let late = lateness(&world).await;
        let mib = Process::of(&world).anonymous_mib();
        println!("{copies} waiting: from due to delivered {}; {mib:.2} MiB anonymous", Times(late));
    }

    let mut calm = Vec::new();
    for _ in 0..SAMPLES {
        calm.push(answer_time(&world).await);
    }
    println!("an answer at rest: {}", Times(calm));

    world.stop().await;
    copy_the_job(&world, BURST, Timestamp::now(), 0);
    let (sent_before, began, mut during) = (world.telegram.sent().len(), Instant::now(), Vec::new());
    world.start().await;
    while world.telegram.sent().len() - sent_before - during.len() < BURST as usize {
        during.push(answer_time(&world).await);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    println!("an answer while {BURST} fire and are sent, which took {:.1?}: {}", began.elapsed(), Times(during));
}

/// Written straight to the store, since so many `cron add`s would take minutes. They are due `gap` ms apart.
fn copy_the_job(world: &World, copies: i64, first_due: Timestamp, gap: i64) {
    let store = rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap();
    let last: i64 = store.query_row("SELECT MAX(id) FROM tasks", [], |row| row.get(0)).unwrap();
    let due = format!("{} + {gap} * n", first_due.as_millisecond());
    let copy = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 WHERE {copies} > 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})
         INSERT INTO tasks (kind, scope, person, parent, payer, ended, since, body)
         SELECT kind, scope, person, parent, payer, ended, since,
            json_set(body, '$.audience', 1 + n % {CHATS}, '$.next_at', {due}, '$.plan.job.when.at', {due})
         FROM numbers, tasks WHERE id = 1;
         INSERT INTO timers SELECT json_object('task', id), body ->> 'next_at' FROM tasks WHERE id > {last}"
    );
    store.execute_batch(&copy).unwrap();
}

/// From a reminder's time to its arrival at the platform.
async fn lateness(world: &World) -> Vec<Duration> {
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let wait = Duration::from_millis(500);
        let (due, at) = (Instant::now() + wait, Timestamp::now() + wait);
        world.cli(&["cron", "add", "--at", &at.to_string(), "--text", "Now"]).await;
        samples.push(world.owner().next().await.at.saturating_duration_since(due));
    }
    samples
}

/// From the owner's message to the model's answer in the chat.
async fn answer_time(world: &World) -> Duration {
    let (chat, asked) = (world.owner(), Instant::now());
    chat.say("hello");
    loop {
        let sent = chat.next().await;
        if sent.text.starts_with("echo") {
            return sent.at - asked;
        }
    }
}
