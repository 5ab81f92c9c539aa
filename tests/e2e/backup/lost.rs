//! A store that is lost, in whole or in part, is refused; `store repair` goes on with what is left.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::cli::assert_fails;
use crate::crash::appended;
use crate::database;
use crate::fakes::model::{Gate, Reply};
use crate::world::World;

const WAY_BACK: &str = "`steadyclaw restore`";
const PAGE: usize = 4096;

impl World {
    fn store_file(&self, ending: &str) -> PathBuf {
        self.home().join(format!("steadyclaw.db{ending}"))
    }

    fn store_bytes(&self) -> [Vec<u8>; 2] {
        ["", "-wal"].map(|ending| fs::read(self.store_file(ending)).unwrap_or_default())
    }

    fn cut(&self, ending: &str, length: usize) {
        File::options().write(true).open(self.store_file(ending)).unwrap().set_len(length as u64).unwrap();
    }

    fn zero(&self, ending: &str, at: usize) {
        let file = File::options().write(true).open(self.store_file(ending)).unwrap();
        file.write_all_at(&[0; PAGE], at as u64).unwrap();
    }

    /// Every command says so, and none touches what is left or the last backup.
    async fn assert_refused(&self, backup: &str, words: &str) {
        let before = (self.store_bytes(), fs::read(backup).unwrap());
        for command in [&["run"][..], &["status"], &["memory", "add", "Herons."], &["backup", backup]] {
            let outcome = self.run(command).await;
            assert_fails(&outcome, 78, words);
            assert_has!(outcome.stderr, WAY_BACK);
        }
        let doctor = self.run(&["doctor"]).await;
        assert!(doctor.code == Some(1) && doctor.stdout.contains(words) && doctor.stdout.contains("store repair"));
        assert!((self.store_bytes(), fs::read(backup).unwrap()) == before, "{words}: refusing changed something");
    }
}

fn append_once() -> Reply {
    Reply::call("write_file", json!({"path": "log", "content": "once\n", "append": true}))
}

/// Stops in good order with a message unanswered, and takes a backup.
async fn stopped_with_work_waiting(world: World) -> (World, String) {
    let mut world = world.running().await;
    world.owner().exchange("my name is Ada", "Ada").await;
    world.model.script([Reply::text("").then_stalling()]);
    world.owner().say("pay the bill");
    world.model.request(2).await;
    world.stop().await;
    let backup = world.back_up().await;
    (world, backup)
}

async fn do_the_work(world: &mut World) {
    world.model.script([append_once(), Reply::text("Paid.")]);
    world.start().await;
    world.owner().expect("Paid.").await;
    world.is_quiet().await;
}

async fn assert_work_is_set_aside(world: &mut World) {
    let (asked, done) = (world.model.request_count(), appended(world));
    world.start().await;
    world.owner().expect("I have set it aside").await;
    world.owner().exchange("who am I?", "who am I?").await;
    assert!(world.model.request(asked + 1).await.mentions("my name is Ada"));
    assert_eq!((world.model.request_count(), appended(world)), (asked + 1, done));
}

#[tokio::test]
async fn the_file_alone_is_whole_after_a_stop_or_a_command_and_never_looks_empty() {
    let mut world = World::on_sqlite().running().await;
    let a_copy_of = |world: &World| {
        let copy = World::on_sqlite();
        fs::copy(world.store_file(""), copy.store_file("")).unwrap();
        copy
    };
    a_copy_of(&world).cli(&["status"]).await;
    world.owner().exchange("my name is Ada", "Ada").await;
    world.stop().await;
    assert_has!(a_copy_of(&world).cli(&["sessions", "show", "1"]).await, "my name is Ada");
    world.cli(&["memory", "add", "The spare key is under the heron."]).await;
    assert_has!(a_copy_of(&world).cli(&["memory", "search", "heron"]).await, "spare key");
}

#[tokio::test]
async fn every_kind_of_lost_store_is_refused_and_a_restore_fixes_it() {
    let (mut world, backup) = stopped_with_work_waiting(World::on_sqlite()).await;
    let [older, _] = world.store_bytes();
    world.cli(&["memory", "add", "The spare key is under the heron."]).await;
    do_the_work(&mut world).await;
    world.kill();
    let [file, log] = world.store_bytes();
    let put_back = || {
        fs::write(world.store_file(""), &file).and_then(|()| fs::write(world.store_file("-wal"), &log)).unwrap();
    };
    let remove = |ending| fs::remove_file(world.store_file(ending)).unwrap();
    let losses: [(&dyn Fn(), &str); 9] = [
        (&|| remove("-wal"), "lacks its latest changes"),
        (&|| world.cut("-wal", log.len() - 1), "lacks its latest changes"),
        (&|| world.zero("-wal", 0), "lacks its latest changes"),
        (&|| world.zero("-wal", log.len() / 2), "lacks its latest changes"),
        (&|| world.cut("", 0), "is empty"),
        (&|| remove(""), "is gone"),
        (&|| ["", "-wal", "-shm"].into_iter().for_each(remove), "is gone"),
        (&|| fs::write(world.store_file(""), &older).unwrap(), "an older copy"),
        (&|| fs::write(world.store_file(""), &older).map(|()| remove("-wal")).unwrap(), "an older copy"),
    ];
    for (lose, words) in losses {
        lose();
        world.assert_refused(&backup, words).await;
        put_back();
    }
    assert_has!(world.cli(&["memory", "search", "heron"]).await, "spare key");

    world.cut("", 0);
    world.cli(&["restore", &backup]).await;
    assert_work_is_set_aside(&mut world).await;
}

#[tokio::test]
async fn a_repair_goes_on_without_the_log_and_repeats_nothing() {
    let (mut world, backup) = stopped_with_work_waiting(World::on_sqlite()).await;
    do_the_work(&mut world).await;
    assert_fails(&world.run(&["store", "repair"]).await, 1, "stop it first");
    world.kill();
    fs::remove_file(world.store_file("-wal")).unwrap();
    let report = world.cli(&["store", "repair"]).await;
    assert!(report.contains("latest changes may be lost") && report.contains("1 to answer"), "{report}");
    assert_work_is_set_aside(&mut world).await;
    world.stop().await;

    fs::remove_file(world.store_file("")).unwrap();
    world.cli(&["store", "repair"]).await;
    assert_fails(&world.run(&["backup", &backup]).await, 1, "the store is empty");
    world.start().await;
    world.owner().exchange("afresh", "afresh").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_database_that_was_emptied_or_taken_back_is_refused() {
    let (url, other) = (database::postgres_url(), database::postgres_url());
    let psql = |sql: &str| assert!(Command::new("psql").args([&url, "-qc", sql]).status().unwrap().success());
    let (mut world, backup) = stopped_with_work_waiting(World::on(&url)).await;
    let peer = world.peer();
    do_the_work(&mut world).await;
    world.stop().await;
    peer.cli(&["status"]).await;

    let config = world.read("config.toml");
    world.write("config.toml", config.split("[store]").next().unwrap());
    assert_fails(&world.run(&["run"]).await, 78, "store.url is no longer set");
    world.write("config.toml", &config);
    psql("ALTER TABLE inbox ALTER id RESTART");
    world.assert_refused(&backup, "lacks its latest changes").await;
    world.cli(&["store", "repair"]).await;
    world.start().await;
    world.owner().exchange("still there?", "still there?").await;
    world.kill();

    let schema = url.rsplit("%3D").next().unwrap();
    psql(&format!("SET client_min_messages = warning; DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema}"));
    world.assert_refused(&backup, "is empty").await;
    world.cli(&["restore", &backup, "--store-url", &other]).await;
    assert_work_is_set_aside(&mut world).await;
    peer.write("config.toml", &world.read("config.toml"));
    peer.cli(&["status"]).await;
}

#[tokio::test]
async fn a_whole_store_is_never_refused() {
    let mut world = World::on_sqlite();
    let write = async |world: &World| {
        futures_util::future::join_all([(); 3].map(|()| world.cli(&["cron", "list"]))).await;
        let notes = ["One heron.", "Two egrets.", "Three storks."].map(|note| ["memory", "add", note]);
        futures_util::future::join_all(notes.iter().map(|add| world.cli(add))).await;
    };
    write(&world).await;
    for round in 1..=5 {
        world.launch(&[]);
        (0..30).for_each(|number| drop(world.owner().say(&format!("{round}.{number}"))));
        write(&world).await;
        world.kill();
    }
    let copy = World::on_sqlite();
    assert!(Command::new("cp").arg("-r").arg(world.home().join(".")).arg(copy.home()).status().unwrap().success());
    copy.cli(&["status"]).await;
    // What a power cut can leave of a record that was being written.
    let record = copy.read("progress-sqlite");
    for torn in [record.replacen("000", "999", 8), "\0".repeat(record.len()), String::new()] {
        copy.write("progress-sqlite", &torn);
        copy.cli(&["status"]).await;
    }
}

#[tokio::test]
async fn a_young_store_of_the_released_version_is_not_taken_for_a_new_one() {
    let (world, backup) = (World::on_sqlite(), World::on_sqlite());
    let backup = backup.back_up().await;
    // All that version 0.1.0 had in the file, until its log was full.
    rusqlite::Connection::open(world.store_file("")).unwrap().execute_batch("PRAGMA journal_mode = WAL").unwrap();
    world.assert_refused(&backup, "holds nothing").await;
    world.cut("", 0);
    world.assert_refused(&backup, "is empty").await;
}

#[tokio::test]
async fn a_zeroed_page_costs_only_its_rows_and_waiting_work_goes_on() {
    let (mut world, gate) = (World::on_sqlite().running().await, Gate::default());
    world.owner().exchange("my name is Ada", "Ada").await;
    for turn in 0..12 {
        let words = format!("turn{turn:02} {}", "word ".repeat(100));
        world.model.script([Reply::call("read_file", json!({"path": words})), Reply::text("Noted.")]);
        world.member().exchange(&words, "Noted.").await;
    }
    world.model.script([Reply::text("").held(&gate)]);
    let asked = world.model.request_count();
    world.member().say("still waiting");
    world.model.request(asked + 1).await;
    world.stop().await;
    let backup = world.back_up().await;
    let [file, _] = world.store_bytes();
    let db = rusqlite::Connection::open(world.store_file("")).unwrap();
    let root = "SELECT rootpage FROM sqlite_schema WHERE name = 'transcript'";
    let root: u32 = db.query_row(root, [], |row| row.get(0)).unwrap();
    drop(db);
    // The root leads to every conversation, and has a few entries of its own.
    world.zero("", (root as usize - 1) * PAGE);
    let (damaged, good) = (world.store_bytes(), fs::read(&backup).unwrap());
    assert_fails(&world.run(&["backup", &backup]).await, 78, "store repair");
    assert!(fs::read(&backup).unwrap() == good && damaged[0] != file);
    assert_has!(world.run(&["doctor"]).await.stdout, "store repair");

    let report = world.json(&["store", "repair"]).await;
    assert_eq!(
        report["lost"],
        json!({"latest_changes": false, "tables": ["transcript"], "chats": ["telegram:100002"]})
    );
    assert!(fs::read(PathBuf::from(report["kept"].as_str().unwrap()).join("steadyclaw.db")).unwrap() == damaged[0]);
    world.start().await;
    world.member().expect("still waiting").await;
    world.owner().exchange("who am I?", "who am I?").await;
    assert!(world.model.requests().pop().unwrap().mentions("my name is Ada"));
    assert_has!(world.cli(&["sessions", "show", "2"]).await, "turn00");
    world.cli(&["backup", &backup]).await;
}

#[tokio::test]
async fn a_repair_drops_an_entry_that_cannot_be_read_on_either_database() {
    let mut world = World::started().await;
    world.member().exchange("one", "one").await;
    world.member().exchange("two", "two").await;
    world.stop().await;
    let (damage, config) = ("UPDATE transcript SET body = '{' WHERE seq = 1", world.read("config.toml"));
    match config.split("\nurl = ").nth(1) {
        Some(url) => assert!(
            Command::new("psql").args([url.trim().trim_matches('"'), "-qc", damage]).status().unwrap().success()
        ),
        None => rusqlite::Connection::open(world.store_file("")).unwrap().execute_batch(damage).unwrap(),
    }
    assert_has!(world.cli(&["store", "repair"]).await, "go on from after what they lost: telegram:100002");
    world.start().await;
    world.member().exchange("three", "three").await;
    assert!(world.model.request(3).await.mentions("] two"));
}
