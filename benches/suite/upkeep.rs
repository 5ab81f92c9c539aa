//! A reload and a backup while a crowd is being answered, and the restore.

use std::cell::Cell;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::crowd::{Crowd, MODEL};
use crate::measure::{Process, SCALES, Times};
use crate::prose::Prose;
use crate::wait;
use crate::world::{OWNER, World};

const PEOPLE: usize = 32;
const RELOADS: usize = 11;
const TURNS: usize = 5000;
const FILES: usize = 1000;
const FILE_BYTES: usize = 20_000;

pub async fn reload() {
    let crowd = Crowd::start();
    let mut world = crowd.world();
    world.launch(&[]);
    crowd.ask(OWNER).await.unwrap();
    let (providers, mut times) = (Vec::from_iter((0..RELOADS).map(|_| Crowd::start())), Times::default());
    let add_each = async {
        for (number, provider) in providers.iter().enumerate() {
            let table =
                format!("[providers.p{number}]\nkind = 'openai-compatible'\nbase_url = {:?}", provider.model_url());
            let mut config: toml_edit::DocumentMut = (world.read("config.toml") + &table + "\n").parse().unwrap();
            config["agent"]["model"] = format!("p{number}/{MODEL}").into();
            let saved = Instant::now();
            world.write("config.toml", &config.to_string());
            wait::until("the new provider", || provider.ledger().first_prompt.is_some()).await;
            crowd.ask(OWNER).await.unwrap();
            times.0.push(saved.elapsed());
        }
    };
    while_crowd_talks(&crowd, add_each).await;
    println!("from the save to an answer by the added provider: {times}");
}

pub async fn backup() {
    for scale in SCALES {
        let (crowd, mut prose) = (Crowd::start(), Prose::new());
        let mut world = crowd.world();
        for number in 0..FILES * scale {
            world.write(&format!("workspace/files/{}/{number}.md", number / 100), &prose.markdown(FILE_BYTES));
        }
        world.launch(&[]);
        let mut people = (1_000_000..1_000_000 + (TURNS * scale / 10) as i64).cycle().take(TURNS * scale);
        crowd.drive(PEOPLE, |_| people.next()).await;
        let megabytes = |path| std::fs::metadata(path).unwrap().len() / 1_000_000;
        let (store, files) = (megabytes(world.home().join("steadyclaw.db")), FILES * scale);
        println!("with a store of {store} MB, and {files} files of {} MB:", files * FILE_BYTES / 1_000_000);
        while_crowd_talks(&crowd, time(&world, &["backup", "home.tar.gz"])).await;
        println!("  the archive has {} MB", megabytes(world.home().with_file_name("home.tar.gz")));
        world.stop().await;
        time(&world, &["restore", "home.tar.gz"]).await;
    }
}

/// Keeps a crowd talking for as long as `work` takes.
async fn while_crowd_talks(crowd: &Crowd, work: impl Future<Output = ()>) {
    let is_done = Cell::new(false);
    let talk = crowd.drive(PEOPLE, |seat| (!is_done.get()).then_some(2_000_000 + seat as i64));
    let work = async {
        work.await;
        is_done.set(true);
    };
    let ((waits, lost), ()) = tokio::join!(talk, work);
    println!("  meanwhile {PEOPLE} people waited: {waits}; {lost} lost, {} doubled", crowd.ledger().doubled);
}

async fn time(world: &World, arguments: &[&str]) {
    let (began, mut peak) = (Instant::now(), 0.0_f64);
    let mut command = world.command(arguments).stdout(Stdio::null()).spawn().unwrap();
    while command.try_wait().unwrap().is_none() {
        peak = peak.max(Process(Pid::from_child(&command)).peak_resident_mib());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(command.wait().unwrap().success());
    println!("  {}: {:.2?}, in {peak:.1} MiB", arguments[0], began.elapsed());
}
