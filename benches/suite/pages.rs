//! The routes behind each page of the web app, with a great many sessions stored.

use reqwest::Method;
use serde_json::json;

use crate::measure::Times;
use crate::prose::Prose;
use crate::world::World;

const SESSIONS: usize = 100_000;
/// How many facts, jobs and messages the app has. It is more than fit on one page.
const ITEMS: usize = 60;
const RUNS: usize = 21;

/// Copies session 1 and what it used. One in ten is the owner's in the app, and the rest are each a member's.
const MULTIPLY: &str = "
    WITH RECURSIVE numbers (n) AS (SELECT 1000000 UNION ALL SELECT n + 1 FROM numbers LIMIT COPIES)
    INSERT INTO sessions (id, agent, account, chat, thread, peer, scope, shard, active_at, next_seq, bytes, filed)
        SELECT n, agent, IIF(n % 10, account, '@browser'), n, thread, n, IIF(n % 10, account || ':' || n, 'owner'),
            1 + n % 63, active_at - n, next_seq, bytes, next_seq FROM numbers, sessions WHERE id = 1;
    INSERT INTO transcript (session, seq, kind, person, outside, start, at, body)
        SELECT id, seq, kind, scope, outside, start, at, body FROM sessions, transcript WHERE id >= 1000000 AND session = 1;
    INSERT INTO posts (chat, session, seq, at, text, body)
        SELECT s.chat, s.id, seq, at, text, body FROM sessions s, posts p
        WHERE s.id >= 1000000 AND account = '@browser' AND p.id <= 2;
    INSERT INTO usage (person, day, model, job, calls, input, cached, output, cost, unpriced)
        SELECT scope, day, usage.model, job, calls, input, cached, output, cost, unpriced FROM sessions, usage
        WHERE id >= 1000000 AND scope <> 'owner' AND person = (SELECT scope FROM sessions WHERE id = 1);";

const ROUTES: &[&str] = &[
    "/",
    "/api/overview",
    "/api/chats/main/events",
    "/api/chats/main?before=60",
    "/api/sessions",
    "/api/sessions?before=1050000",
    "/api/sessions?tasks=true",
    "/api/sessions/2",
    "/api/memory",
    "/api/memory?q=fact",
    "/api/tasks?kind=job",
    "/api/tasks?kind=mission",
    "/api/queue",
    "/api/people",
    "/api/people/paired",
    "/api/usage?days=90",
];

pub async fn run() {
    let (mut world, mut prose) = (World::on_sqlite().running().await, Prose::new());
    world.member().ask(&prose.sentence()).await;
    let device = world.pair("browser").await;
    for number in 0..ITEMS {
        device.post("/api/chats/main", json!({ "key": number.to_string(), "text": prose.markdown(600) })).await;
        world.wait_for_status(|status| status["queue"]["waiting_messages"] == 0).await;
        device.post("/api/memory", json!({ "text": format!("A fact: {}", prose.sentence()) })).await;
        world.cli(&["cron", "add", "--every", "7d", "--text", &prose.topic()]).await;
    }
    world.stop().await;
    let store = rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap();
    store.execute_batch(&MULTIPLY.replace("COPIES", &SESSIONS.to_string())).unwrap();
    let stored: i64 = store.query_row("SELECT COUNT(*) FROM sessions", [], |row| row.get(0)).unwrap();
    drop(store);
    world.start().await;

    let device = device.at(&world).await;
    println!("with {stored} sessions, to the end of the answer or of a stream's first event:");
    for route in ROUTES {
        let fetch = async |_| {
            let mut response = device.request(Method::GET, route).send().await.unwrap().error_for_status().unwrap();
            while response.chunk().await.unwrap().is_some_and(|piece| !piece.ends_with(b"\n\n")) {}
        };
        println!("  {route}: {}", Times::of(RUNS, fetch).await);
    }
}
