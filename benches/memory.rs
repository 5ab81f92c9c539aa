//! How well memory finds, and what a large one and a long conversation cost.
//!
//! `cargo bench --bench memory [-- recall | scale | wake]`
//!
//! - `STEADYCLAW_TEST_DATA`: a folder with `locomo/N.turns.jsonl` and `locomo/N.questions.jsonl`, for `recall`.
//! - `STEADYCLAW_TEST_EMBEDDINGS`: the base URL of a local endpoint that serves all-MiniLM-L6-v2, for `recall` with it.
//! - `STEADYCLAW_TEST_ENTRIES`: the size for `scale`, by default 1,000,000. It reads `/proc`, so it needs Linux.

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

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, iter};

use serde_json::{Value, json};

use self::fakes::model::Reply;
use self::world::World;

const SEARCHES: usize = 200;
const VOCABULARY: f64 = 200_000.0;
/// The commonest words of a language are its fillers, which a query drops.
const FILLERS: usize = 100;
const SPEAKERS: [&str; 2] = ["Ann", "Bob"];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let chosen = Vec::from_iter(env::args().skip(1).filter(|argument| !argument.starts_with('-')));
    let is_chosen = |part: &str| chosen.is_empty() || chosen.iter().any(|it| it == part);
    match env::var("STEADYCLAW_TEST_DATA") {
        _ if !is_chosen("recall") => {}
        Ok(data) => recall(&Path::new(&data).join("locomo"), env::var("STEADYCLAW_TEST_EMBEDDINGS").ok()).await,
        Err(_) => println!("recall is skipped: STEADYCLAW_TEST_DATA is not set"),
    }
    if is_chosen("scale") {
        scale(env::var("STEADYCLAW_TEST_ENTRIES").map_or(1_000_000, |entries| entries.parse().unwrap())).await;
    }
    if is_chosen("wake") {
        let (short, long) = (wake(100).await, wake(100_000).await);
        println!("waking: {short:.2} ms after 100 turns, {long:.2} ms after 100,000, {:.2} times", long / short);
    }
}

/// The share of each question's evidence that is among its ten best matches.
async fn recall(folder: &Path, embeddings: Option<String>) {
    let names = fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter_map(|name| Some(name.strip_suffix(".turns.jsonl")?.to_owned())));
    names.sort();
    let mut all = Vec::new();
    for name in names {
        let world = World::without_config();
        if let Some(url) = &embeddings {
            let provider = format!("[providers.local]\nkind = 'openai-compatible'\nbase_url = '{url}'");
            world.write("config.toml", &format!("[memory]\nembeddings = 'local/all-MiniLM-L6-v2'\n{provider}"));
        }
        import(&world, &folder.join(format!("{name}.turns.jsonl"))).await;
        let mut shares = Vec::new();
        for line in fs::read_to_string(folder.join(format!("{name}.questions.jsonl"))).unwrap().lines() {
            let asked: Value = serde_json::from_str(line).unwrap();
            let found = world.json(&["memory", "search", "--limit", "10", asked["question"].as_str().unwrap()]).await;
            let (found, evidence) = (found.as_array().unwrap(), asked["evidence"].as_array().unwrap());
            let hits = evidence.iter().filter(|id| found.iter().any(|found| found["id"] == **id)).count();
            shares.push(hits as f64 / evidence.len() as f64);
        }
        println!("recall in conversation {name}: {:.3} over {} questions", mean(&shares), shares.len());
        all.extend(shares);
    }
    println!("recall: {:.3} over {} questions", mean(&all), all.len());
}

async fn import(world: &World, file: &Path) {
    let import = world.command(&["memory", "import", std::path::absolute(file).unwrap().to_str().unwrap()]);
    let ended = tokio::process::Command::from(import).output().await.unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}

async fn scale(entries: usize) {
    let (mut random, full) = (fastrand::Rng::with_seed(1), World::on_sqlite());
    let path = full.home().join("entries.jsonl");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    for number in 0..entries {
        let words = Vec::from_iter((0..random.usize(8..40)).map(|_| word(rank(&mut random))));
        let text = format!("{}: {}", SPEAKERS[number % 2], words.join(" "));
        let line = json!({"id": number, "text": text, "conversation": number / 20, "at": 1_600_000_000 + number * 150});
        writeln!(file, "{line}").unwrap();
    }
    file.flush().unwrap();
    let began = Instant::now();
    import(&full, &path).await;
    println!("import of {entries} entries: {:.1} s", began.elapsed().as_secs_f64());

    let ((mut times, large), (_, empty)) = (searches(full).await, searches(World::on_sqlite()).await);
    println!("search in the daemon: p50 {:.1} ms, p95 {:.1} ms", quantile(&mut times, 0.5), quantile(&mut times, 0.95));
    println!("anonymous memory at rest: {large:.1} MiB, and {empty:.1} MiB with an empty home");
}

/// By Zipf's law, as in a natural language.
fn rank(random: &mut fastrand::Rng) -> usize {
    VOCABULARY.powf(random.f64()) as usize
}

/// Syllables, the lowest digit's first, so that words differ from their start.
fn word(rank: usize) -> String {
    let digits = iter::successors(Some(rank), |rest| (*rest >= 60).then_some(rest / 60)).map(|rest| rest % 60);
    digits.flat_map(|digit| [b"bdfgklmnprtvzjh"[digit / 4], b"aiou"[digit % 4]]).map(char::from).collect()
}

/// The milliseconds of each `memory_search`, as the daemon logs them, and its anonymous MiB afterwards.
async fn searches(mut world: World) -> (Vec<f64>, f64) {
    let mut random = fastrand::Rng::with_seed(2);
    world.env.insert("STEADYCLAW_LOG", "debug".into());
    world.start().await;
    for number in 0..SEARCHES {
        let count = random.usize(2..7);
        let words = iter::repeat_with(|| rank(&mut random)).filter(|rank| *rank > FILLERS).take(count).map(word);
        let query = format!("What did {} say about {}?", SPEAKERS[number % 2], Vec::from_iter(words).join(" "));
        world.model.script([Reply::call("memory_search", json!({ "query": query })), Reply::text("Done")]);
        world.owner().ask("/new").await;
        world.owner().exchange("Go on", "Done").await;
    }
    // Idle threads end after ten seconds.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let status = fs::read_to_string(format!("/proc/{}/status", world.pid().as_raw_nonzero())).unwrap();
    let number_after = |text: &str, label| text.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok();
    let times =
        Vec::from_iter(world.log().lines().filter_map(|line| Some(number_after(line, "searched micros=")? / 1e3)));
    assert_eq!(times.len(), SEARCHES);
    (times, number_after(&status, "RssAnon:").unwrap() / 1024.0)
}

/// The median milliseconds from a message to the model's request, where the last 100 turns are the context.
async fn wake(turns: i64) -> f64 {
    let mut world = World::on_sqlite();
    world.model.answer_by(|_| Reply::text("Noted"));
    world.start().await;
    world.owner().ask("Hello").await;
    world.stop().await;

    let mut db = rusqlite::Connection::open(world.home().join("steadyclaw.db")).unwrap();
    let (tx, text, mut bytes) = (db.transaction().unwrap(), "word ".repeat(20), 0);
    let turn =
        [("said", json!({"user": {"text": text}})), ("reply", json!({"assistant": {"author": "", "text": text}}))];
    tx.execute("DELETE FROM transcript", []).unwrap();
    for (seq, (kind, body)) in (0..2 * turns).zip(turn.map(|(kind, body)| (kind, body.to_string())).iter().cycle()) {
        let insert = "INSERT INTO transcript (session, seq, kind, person, outside, start, at, body)
                      VALUES (1, ?1, ?2, 'owner', 0, ?3, 0, ?4)";
        tx.prepare_cached(insert).unwrap().execute((seq, kind, bytes, body)).unwrap();
        bytes += body.len() as i64;
    }
    let extend = "UPDATE sessions SET next_seq = ?1, bytes = ?2, context_start = ?1 - 200, summarized = ?1 - 200";
    tx.execute(extend, (2 * turns, bytes)).unwrap();
    tx.commit().unwrap();

    let mut times = Vec::new();
    for request in 2..32 {
        world.start().await;
        let began = Instant::now();
        world.owner().say("Hello again");
        assert!(world.model.request(request).await.turns.len() > 200);
        times.push(began.elapsed().as_secs_f64() * 1e3);
        world.owner().expect("Noted").await;
        world.stop().await;
    }
    quantile(&mut times, 0.5)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}
