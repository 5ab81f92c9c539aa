//! Start-up, idle memory, one person's latency and a crowd's throughput, for steadyclaw or another assistant.
//!
//! `STEADYCLAW_TEST_PEER` is a shell command that configures and runs the other one. It gets a `HOME` of its own,
//! `TELEGRAM_URL`, `TELEGRAM_TOKEN`, `MODEL_URL` (an OpenAI-compatible base) and `MODEL`.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::crowd::{Crowd, MODEL};
use crate::fakes::telegram::TOKEN;
use crate::measure::Process;
use crate::wait::PATIENCE;
use crate::world::OWNER;

const WINDOW: Duration = Duration::from_secs(15);
const PEOPLE: usize = 64;

pub async fn run() {
    let crowd = Crowd::start();
    let world = crowd.world();
    measure("steadyclaw", &crowd, world.command(&["run"])).await;

    let Ok(script) = std::env::var("STEADYCLAW_TEST_PEER") else { return };
    let (crowd, home, mut peer) = (Crowd::start(), tempfile::tempdir().unwrap(), Command::new("sh"));
    // The other assistant gets none of our variables, which might hold a real key.
    peer.args(["-c", &script]).env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", home.path());
    peer.env("TELEGRAM_URL", crowd.telegram_url()).env("TELEGRAM_TOKEN", TOKEN);
    peer.env("MODEL_URL", crowd.model_url()).env("MODEL", MODEL);
    measure("peer", &crowd, peer).await;
}

async fn measure(name: &str, crowd: &Crowd, mut command: Command) {
    command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let (first, _) = Assistant::start(crowd, &mut command).await;
    crowd.ask(OWNER).await.expect("an answer to the first message");
    println!("{name}: the first prompt has {} bytes", crowd.ledger().first_prompt.unwrap());
    // Lets it record that the answer was sent. Otherwise it might send it again after the restart.
    tokio::time::sleep(Duration::from_secs(2)).await;
    drop(first);

    let (assistant, start) = Assistant::start(crowd, &mut command).await;
    crowd.ask(OWNER).await.expect("an answer after a restart");
    let process = assistant.process().at_rest().await;
    let used = process.processor_time();
    let (mib, used) = (process.at_rest().await.mib(), process.processor_time() - used);
    println!("{name}: starts in {start:.1?}, and rests in {mib:.1} MiB, using {used:?} of processor time");

    // This comes before the crowd, because the free memory that a crowd leaves behind would hide any growth.
    let (began, mut people) = (Instant::now(), 1_000_000..1_010_000);
    let (waits, _) = crowd.drive(PEOPLE / 2, |_| people.next().filter(|_| began.elapsed() < 2 * WINDOW)).await;
    let (sessions, growth) = (waits.0.len(), (process.at_rest().await.mib() - mib) * 1024.0);
    println!("{name}: {sessions} more sessions at rest: {:.2} KiB each", growth / sessions as f64);

    for (people, most) in [(1, 300), (PEOPLE, 20_000)] {
        let (began, used, mut asked, mut peak) = (Instant::now(), process.processor_time(), 0, process.mib());
        let next = |seat| {
            asked += 1;
            (asked <= most && began.elapsed() < WINDOW).then_some(OWNER + seat as i64)
        };
        let watch = async {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                peak = process.mib().max(peak);
            }
        };
        let (waits, unanswered) = tokio::select! { done = crowd.drive(people, next) => done, never = watch => never };
        let (turns, p50, p99) = (waits.0.len() as u32, waits.median(), waits.quantile(0.99));
        let (rate, used) = (f64::from(turns) / began.elapsed().as_secs_f64(), process.processor_time() - used);
        println!(
            "{name}: {people} asking: p50 {p50:.1?}, p99 {p99:.1?}, {rate:.0} turns/s, {:.2?} of processor time each, \
             peak {peak:.1} MiB, {unanswered} unanswered",
            used / turns
        );
    }
}

/// A running assistant, which is killed with all that it started when this is dropped.
struct Assistant(Child);

impl Assistant {
    /// Starts the assistant, and also returns the time until its first poll.
    async fn start(crowd: &Crowd, command: &mut Command) -> (Self, Duration) {
        let (polls, began) = (crowd.ledger().polls, Instant::now());
        let assistant = Self(command.spawn().unwrap());
        while crowd.ledger().polls == polls {
            assert!(began.elapsed() < PATIENCE, "it never polled Telegram; try it by hand: {command:?}");
            std::thread::sleep(Duration::from_micros(200));
        }
        (assistant, began.elapsed())
    }

    fn process(&self) -> Process {
        Process(Pid::from_child(&self.0))
    }
}

impl Drop for Assistant {
    fn drop(&mut self) {
        kill_process_group(self.process().0, Signal::KILL).unwrap();
        self.0.wait().unwrap();
    }
}
