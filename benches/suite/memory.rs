//! How well memory finds, and what a large one and a long conversation cost.
//!
//! - `STEADYCLAW_TEST_DATA`: a folder with `locomo/N.turns.jsonl` and `locomo/N.questions.jsonl`, for `recall`.
//! - `STEADYCLAW_TEST_EMBEDDINGS`: the base URL of a local endpoint that serves all-MiniLM-L6-v2, for `recall` with it.

use std::env;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::fakes::model::Reply;
use crate::measure::{Process, SCALES, Times, number_after};
use crate::prose::Prose;
use crate::world::World;

const ENTRIES: usize = 100_000;
const SEARCHES: usize = 200;
const SPEAKERS: [&str; 2] = ["Ann", "Bob"];

/// The share of each question's evidence that is among its ten best matches.
pub async fn recall() {
    let Ok(data) = env::var("STEADYCLAW_TEST_DATA") else {
        return println!("skipped: STEADYCLAW_TEST_DATA is not set");
    };
    let (folder, embeddings) = (&Path::new(&data).join("locomo"), env::var("STEADYCLAW_TEST_EMBEDDINGS").ok());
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

pub async fn search() {
    let (_, empty) = searches(World::on_sqlite(), &mut Prose::new()).await;
    println!("anonymous memory at rest with no entries: {empty:.1} MiB");
    for scale in SCALES {
        search_among(ENTRIES * scale).await;
    }
}

async fn search_among(entries: usize) {
    let (mut prose, full) = (Prose::new(), World::on_sqlite());
    let path = full.home().join("entries.jsonl");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    for number in 0..entries {
        let text = format!("{}: {}", SPEAKERS[number % 2], prose.sentence());
        let line = json!({"id": number, "text": text, "conversation": number / 20, "at": 1_600_000_000 + number * 150});
        writeln!(file, "{line}").unwrap();
    }
    file.flush().unwrap();
    let began = Instant::now();
    import(&full, &path).await;
    println!("import of {entries} entries: {:.1} s", began.elapsed().as_secs_f64());

    let by_command = Times::of(21, async |_| drop(full.cli(&["memory", "search", &prose.topic()]).await)).await;
    println!("  `memory search`: {by_command}");
    let (times, mib) = searches(full, &mut prose).await;
    println!("  search in the daemon: p50 {:.1?}, p95 {:.1?}", times.median(), times.quantile(0.95));
    println!("  anonymous memory at rest: {mib:.1} MiB");
}

/// The time of each `memory_search`, as the daemon logs them, and its anonymous MiB afterwards.
async fn searches(mut world: World, prose: &mut Prose) -> (Times, f64) {
    world.env.insert("STEADYCLAW_LOG", "debug".into());
    world.start().await;
    for number in 0..SEARCHES {
        let query = format!("What did {} say about {}?", SPEAKERS[number % 2], prose.topic());
        world.model.script([Reply::call("memory_search", json!({ "query": query })), Reply::text("Done")]);
        world.owner().ask("/new").await;
        world.owner().exchange("Go on", "Done").await;
    }
    let mib = Process::of(&world).at_rest().await.anonymous_mib();
    let time = |line: &str| Some(Duration::from_micros(number_after(line, "searched micros=")? as u64));
    let times = Vec::from_iter(world.log().lines().filter_map(time));
    assert_eq!(times.len(), SEARCHES);
    (Times(times), mib)
}

pub async fn wake() {
    let (short, long) = (wake_after(100).await, wake_after(100_000).await);
    println!(
        "waking: {short:.2?} after 100 turns, {long:.2?} after 100,000, {:.2} times",
        long.div_duration_f64(short)
    );
}

/// The median time from a message to the model's request, where the last 100 turns are the context.
async fn wake_after(turns: i64) -> Duration {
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
        times.push(began.elapsed());
        world.owner().expect("Noted").await;
        world.stop().await;
    }
    Times(times).median()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
