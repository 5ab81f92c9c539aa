//! What importing a long history from OpenClaw takes, and what a daemon that runs meanwhile notices of it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::measure::{Process, SCALES, Times};
use crate::openclaw::{Era, OpenClaw};
use crate::prose::Prose;
use crate::world::{OWNER, World};

const MESSAGES: usize = 20_000;
const MESSAGES_IN_A_SESSION: usize = 2000;
const PAUSE: Duration = Duration::from_millis(20);

pub async fn run() {
    for era in [Era::Files, Era::Sqlite] {
        for scale in SCALES {
            import(era, MESSAGES * scale).await;
        }
    }
}

async fn import(era: Era, messages: usize) {
    let (mut world, mut prose) = (World::on_sqlite(), Prose::new());
    let mut old = OpenClaw::lived_in(&world, era);
    for session in 0..messages / MESSAGES_IN_A_SESSION {
        let texts = Vec::from_iter((0..MESSAGES_IN_A_SESSION / 2).map(|_| (prose.sentence(), prose.markdown(400))));
        let exchanges = texts.iter().map(|(words, answer)| (OWNER, words.as_str(), answer.as_str()));
        old.talk(&format!("s{session}"), &format!("agent:main:main:thread:{session}"), exchanges);
    }
    world.start().await;
    let (began, member) = (Instant::now(), world.member());
    let mut import = world.command(&["import", "openclaw"]).stdout(Stdio::null()).spawn().unwrap();
    let (process, mut peak, mut answers) = (Process(Pid::from_child(&import)), 0.0_f64, Times(Vec::new()));
    let ended = loop {
        peak = peak.max(process.anonymous_mib());
        answers.0.extend(Times::of(1, async |_| drop(member.ask("/whoami").await)).await.0);
        tokio::time::sleep(PAUSE).await;
        if let Some(ended) = import.try_wait().unwrap() {
            break ended;
        }
    };
    assert!(ended.success());
    println!("{messages} messages in {era:?}: {:.1?}, at most {peak:.0} MiB of anonymous memory", began.elapsed());
    println!("  the daemon's answers meanwhile: p50 {:.1?}, p99 {:.1?}", answers.median(), answers.quantile(0.99));
    println!("  a second run: {}", Times::of(1, async |_| drop(world.cli(&["import", "openclaw"]).await)).await);
}
