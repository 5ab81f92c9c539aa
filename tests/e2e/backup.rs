//! `backup` and `restore`. What the platforms read back after one is in the contract.

mod lost;
mod released;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::cli::assert_fails;
use crate::crash::open_jobs;
use crate::device::{Device, refusal};
use crate::fakes::model::{Gate, Reply};
use crate::fakes::telegram::Mishap;
use crate::world::{STRANGER, World, contents};
use crate::{database, wait};

const RESTORED: &str = "restored from a backup";

impl World {
    /// Returns the file's path.
    pub async fn back_up(&self) -> String {
        self.json(&["backup"]).await["file"].as_str().unwrap().to_owned()
    }

    async fn is_quiet(&self) {
        let waiting = ["waiting_messages", "open_calls", "waiting_deliveries"];
        self.wait_for_status(|status| waiting.iter().all(|kind| status["queue"][kind] == 0)).await;
    }
}

/// With a store on PostgreSQL, the restore goes into another database.
async fn nothing_is_done_again(mut world: World, destination: &[&str]) {
    let (gate, files) = (Gate::default(), world.home().join("workspace/files"));
    let chat = |world: &World, number: i64| world.telegram.private(200_000 + number);
    world.set("channels.telegram.allow_from", "['*']");
    world.model.answer_by(|asked| Reply::text(open_jobs(asked).join(" ") + "."));
    world.start().await;
    world.owner().exchange("job1 of the past", "job1").await;
    world.cli(&["memory", "add", "The spare key is under the heron."]).await;

    // A command, a slice and a send are under way, and a second call waits behind the first.
    let command = "echo ran >> log; until [ -e go ]; do sleep 0.05; done";
    let second = json!({"command": "echo second >> log"});
    world.model.script([Reply::call("shell", json!({"command": command})).and_call("shell", second)]);
    world.owner().say("run it");
    wait::until("the command", || fs::read_to_string(files.join("log")).is_ok_and(|log| !log.is_empty())).await;
    world.model.script([Reply::text("Slow.").held(&gate)]);
    world.member().say("think");
    world.model.request(3).await;
    world.telegram.fail_next("sendMessage", Mishap::Silence);
    chat(&world, 9).exchange("job2", "job2").await;

    let mut rounds = 0;
    let load = async {
        loop {
            let job = format!("job{rounds:04}");
            (0..4).for_each(|number| drop(chat(&world, number).say(&job)));
            wait::until("an answer", || chat(&world, 0).texts().concat().contains(&job)).await;
            rounds += 1;
        }
    };
    let file = tokio::select! { file = world.back_up() => file, () = load => unreachable!() };
    gate.open();
    fs::write(files.join("go"), "").unwrap();
    world.member().expect("Slow.").await;
    wait::until("the second call", || world.read("workspace/files/log") == "ran\nsecond\n").await;
    world.telegram.wait_until_acknowledged().await;
    assert_fails(&world.run(&["restore", &file]).await, 1, "stop it first");
    world.stop().await;

    let (asked, sent) = (world.model.requests().len(), world.telegram.sent().len());
    let report = world.json(&[&["restore", &file], destination].concat()).await;
    assert_eq!(report["queue"]["unknown_calls"], 2);
    assert!(report["queue"]["parked_messages"].as_u64() >= Some(1));
    assert!(report["queue"]["parked_deliveries"].as_u64() >= Some(1));
    assert_has!(contents(&Path::new(report["kept"].as_str().unwrap()).join("workspace")), "ran\nsecond\n");
    world.start().await;
    world.is_quiet().await;
    assert_eq!(world.model.requests().len(), asked);
    assert_eq!(world.read("workspace/files/log"), "ran\n");
    let news = &world.telegram.sent()[sent..];
    assert!(news.len() >= 2 && news.iter().all(|sent| sent.text.contains(RESTORED)), "{news:#?}");

    assert_has!(world.cli(&["memory", "search", "heron"]).await, "spare key");
    world.owner().say("job3");
    let prompt = world.model.request(asked + 1).await;
    assert!(prompt.mentions("job1 of the past") && prompt.mentions("Outcome unknown"));
    assert!(prompt.mentions("Do not go on with it"));
    world.member().say("/retry");
    assert!(world.model.request(asked + 2).await.mentions("] think"));
}

#[tokio::test]
async fn a_backup_under_load_restores_whole_and_nothing_is_done_again() {
    nothing_is_done_again(World::on_sqlite(), &[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_backup_of_postgres_under_load_restores_whole_and_nothing_is_done_again() {
    let (first, second) = (database::postgres_url(), database::postgres_url());
    nothing_is_done_again(World::on(&first), &["--store-url", &second]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL at STEADYCLAW_TEST_POSTGRES"]
async fn a_database_that_is_in_use_is_not_restored_into_and_sqlite_can_stand_in() {
    let url = database::postgres_url();
    let mut world = World::on(&url).running().await;
    world.owner().exchange("before \u{1}0", "before").await;
    world.stop().await;
    let file = world.back_up().await;
    assert_fails(&world.run(&["restore", &file]).await, 1, "--store-url");
    world.cli(&["restore", &file, "--sqlite"]).await;
    assert!(!world.read("config.toml").contains("postgres"));
    world.start().await;
    world.owner().exchange("after", "after").await;
    assert!(world.model.request(2).await.mentions("before \u{1}0"));
}

#[tokio::test]
async fn timers_move_on_missions_pause_and_an_old_button_approves_nothing_new() {
    let mut world = World::on_sqlite();
    world.set("policy.owner.shell", "'approve'");
    world.set_clock("2031-03-04T12:00:00Z");
    world.start().await;
    let (owner, stranger) = (world.owner(), world.telegram.private(STRANGER));
    owner.ask("/whoami").await;
    stranger.exchange("hello", "pairing code").await;
    let code = world.json(&["pairing", "list"]).await["requests"][0]["code"].as_str().unwrap().to_owned();
    world.cli(&["pairing", "approve", "telegram", &code]).await;
    for (when, time, text) in [("--at", "in 1h", "past"), ("--at", "in 4h", "meanwhile"), ("--at", "in 9d", "future")] {
        world.cli(&["cron", "add", when, time, "--text", text]).await;
    }
    world.cli(&["cron", "add", "--every", "2h", "--text", "again"]).await;
    world.model.script([Reply::text("Working").then_stalling()]);
    world.cli(&["missions", "start", "Count the herons"]).await;
    world.model.request(1).await;
    let file = world.back_up().await;
    world.model.script([Reply::call("shell", json!({"command": "echo harmless"}))]);
    let question = owner.exchange("run it", "May I").await;
    world.kill();

    world.set_clock("2031-03-04T15:00:00Z");
    let report = world.cli(&["restore", &file]).await;
    assert!(report.contains("past") && report.contains("Count the herons") && !report.contains("future"), "{report}");
    assert_has!(report, &format!("pairing revoke telegram {STRANGER}"));
    assert_has!(report, "take it out of channels.telegram.allow_from");
    world.set_clock("2031-03-04T17:00:00Z");
    world.start().await;
    owner.expect("have paused tasks").await;
    owner.expect("have paused tasks").await;
    let jobs = world.json(&["cron", "list"]).await;
    let state_of = |name| &jobs.as_array().unwrap().iter().find(|job| job["name"] == name).unwrap()["state"];
    assert_eq!(["past", "meanwhile", "future", "again"].map(state_of), ["paused", "paused", "active", "active"]);

    world.model.script([Reply::call("shell", json!({"command": "echo harmful"}))]);
    owner.exchange("run another", "harmful").await;
    owner.press(&question, "Once");
    assert_ne!(owner.next().await.text, "Approved.");
    world.cli(&["missions", "resume", "5"]).await;
    assert!(world.model.request(4).await.mentions(RESTORED));
}

#[tokio::test]
async fn files_come_back_as_they_were_in_a_private_archive_that_tar_reads() {
    let (world, elsewhere) = (World::on_sqlite(), World::without_config());
    let (home, outside) = (world.home(), world.home().with_file_name("outside"));
    let long = format!("scopes/a/files/{}/合同.txt", "n".repeat(200));
    let kept = ["workspace/SOUL.md", "memory/main/owner/a.md", "service-variables.toml", "workspace/files/run", &long];
    kept.into_iter().chain(["index/1/segment", "cache/mcp/a.json"]).for_each(|path| world.write(path, path));
    fs::set_permissions(home.join("workspace/files/run"), PermissionsExt::from_mode(0o750)).unwrap();
    fs::write(&outside, "not the assistant's").unwrap();
    symlink(&outside, home.join("workspace/files/link")).unwrap();
    fs::rename(home.join("config.toml"), home.with_file_name("dotfile")).unwrap();
    symlink("../dotfile", home.join("config.toml")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(home.join("workspace/files/socket")).unwrap();

    let file = world.back_up().await;
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let listed = std::process::Command::new("tar").args(["tzf", &file]).output().unwrap();
    let names = String::from_utf8_lossy(&listed.stdout);
    assert!(listed.status.success() && names.contains("workspace/SOUL.md") && !names.contains("index"), "{names}");
    world.cli(&["backup", &file]).await;
    assert_fails(&world.run(&["backup", "missing/"]).await, 1, "make it first");
    assert_fails(&world.run(&["backup", "outside"]).await, 1, "is no backup");
    assert_fails(&world.run(&["backup", ".steadyclaw/workspace"]).await, 1, "cannot lie in the home folder");

    assert_eq!(elsewhere.json(&["restore", &file]).await["kept"], Value::Null);
    kept.into_iter().for_each(|path| assert_eq!(elsewhere.read(path), path));
    let restored = |path| elsewhere.home().join(path);
    assert_eq!(elsewhere.read("config.toml"), world.read("config.toml"));
    assert_eq!(fs::read_link(restored("workspace/files/link")).unwrap(), outside);
    assert_eq!(fs::metadata(restored("workspace/files/run")).unwrap().permissions().mode() & 0o777, 0o750);
    world.cli(&["restore", &file]).await;
    assert!(!home.join("index").exists() && !home.join("backup.tmp").exists());
}

/// An archive with a sound manifest, and then entries of (kind, path, a link's target) that nothing has checked.
fn forge(format: u32, entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let manifest = json!({"format": format, "version": "9.0.0", "taken_at": 0}).to_string();
    let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for &(kind, path, target) in [(EntryType::Regular, "steadyclaw-backup.json", "")].iter().chain(entries) {
        let (mut header, content) = (Header::new_old(), if kind.is_file() { manifest.as_bytes() } else { &[] });
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o700);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn an_archive_that_is_cut_damaged_or_leads_elsewhere_changes_nothing() {
    use EntryType::{Directory, Link, Regular, Symlink};
    let world = World::on_sqlite();
    world.write("workspace/SOUL.md", "Be kind.");
    let sound = fs::read(world.back_up().await).unwrap();
    let (before, planted) = (contents(&world.home()), world.home().with_file_name("planted"));
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 0x10;
    let workspace = (Directory, "workspace", "");
    for (archive, words) in [
        (sound[..sound.len() / 2].to_vec(), "cut short"),
        (sound[..sound.len() - 1].to_vec(), "cut short"),
        (flipped, "damaged"),
        (Vec::new(), "is not a file that"),
        (b"[agent]\n".to_vec(), "is not a file that"),
        (forge(2, &[]), "9.0.0 wrote it; upgrade"),
        (forge(1, &[]), "no store"),
        (forge(1, &[(Regular, "steadyclaw.db", "")]), "not a database"),
        (forge(1, &[(Regular, "../../planted", "")]), "leads out"),
        (forge(1, &[(Regular, planted.to_str().unwrap(), "")]), "leads out"),
        (
            forge(1, &[workspace, (Symlink, "workspace/up", "../../.."), (Regular, "workspace/up/planted", "")]),
            "leads out",
        ),
        (forge(1, &[(Symlink, "steadyclaw.db", "../../planted")]), "no backup holds"),
        (forge(1, &[workspace, (Link, "workspace/keys", "../config.toml")]), "no backup holds"),
    ] {
        fs::write(world.home().with_file_name("bad.tar.gz"), archive).unwrap();
        assert_fails(&world.run(&["restore", "bad.tar.gz"]).await, 1, words);
        assert!(contents(&world.home()) == before && !planted.exists(), "after {words:?}");
    }
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_byte_for_byte() {
    let mut world = World::on_sqlite().running().await;
    world.owner().exchange("hello", "hello").await;
    let file = world.home().join("steadyclaw.db");
    let newer = "PRAGMA busy_timeout = 10000; INSERT INTO migrations VALUES (999, 0)";
    rusqlite::Connection::open(&file).unwrap().execute_batch(newer).unwrap();
    // It leaves a write-ahead log, which whoever opens the file would usually fold in.
    world.kill();
    let bytes = || ["db", "db-wal"].map(|ending| fs::read(file.with_extension(ending)).unwrap());
    let (before, backup) = (bytes(), world.back_up().await);
    for command in [&["run"][..], &["status"], &["restore", &backup]] {
        assert_fails(&world.run(command).await, 1, "a newer steadyclaw wrote it");
        assert!(bytes() == before && !before[1].is_empty(), "{command:?} changed it");
    }
}

#[tokio::test]
async fn a_request_and_a_webhooks_events_that_were_waiting_do_not_start_again() {
    const TOKEN: &str = "a-token-of-some-length";
    let mut world = World::on_sqlite().running().await;
    world.model.answer_by(|_| Reply::text("Working").then_stalling());
    world.owner().ask("/whoami").await;
    world.cli(&["cron", "add", "--every", "7d", "--prompt", "Look at the build."]).await;
    world.set("hooks.ci", &format!("{{ token = '{TOKEN}', job = 1 }}"));
    world.wait_for_log("reloaded the config").await;
    let (device, sender) = (world.pair("laptop").await, world.visitor().await);
    for event in ["first", "second"] {
        let request = sender.request(Method::POST, "/hooks/ci").bearer_auth(TOKEN).body(event);
        assert_eq!(request.send().await.unwrap().status(), 202);
        world.model.request(1).await;
    }
    let ask = |device: &Device| {
        let body = json!({"model": "steadyclaw", "messages": [{"role": "user", "content": "pay the bill"}]});
        device.request(Method::POST, "/v1/chat/completions").header("idempotency-key", "1").json(&body)
    };
    let _waiting = tokio::spawn(ask(&device).send());
    world.model.request(2).await;
    let file = world.back_up().await;
    world.kill();

    assert_has!(world.cli(&["restore", &file]).await, "devices revoke 1");
    world.start().await;
    assert_eq!(refusal(ask(&device.at(&world).await)).await.0, 409);
    world.owner().expect("have paused tasks").await;
    assert_eq!(world.model.requests().len(), 2);
    world.cli(&["cron", "resume", "1"]).await;
    let resumed = world.model.request(3).await;
    assert!(resumed.mentions("second") && !resumed.mentions("\nfirst"));
}

#[tokio::test]
async fn what_links_keep_out_of_a_backup_is_named_and_no_workspace_gets_one() {
    let world = World::on_sqlite();
    let elsewhere = world.home().with_file_name("gym");
    fs::create_dir(&elsewhere).unwrap();
    world.write("workspaces/other/SOUL.md", "");
    symlink(&elsewhere, world.home().join("workspaces/coach")).unwrap();
    symlink("../unmounted", world.home().join("scopes")).unwrap();
    world.set("agents.coach.workspace", "'workspaces/coach'");
    world.set("agents.other.workspace", "'workspaces/other'");
    let left_out = world.json(&["backup"]).await["left_out"].clone();
    assert_eq!(left_out.as_array().unwrap().len(), 2, "{left_out}");
    assert_has!(left_out[0].to_string(), "scopes: it is a link to nothing");
    assert_has!(left_out[1].to_string(), "gym: it is outside the home folder");
    assert_fails(&world.run(&["backup", "gym"]).await, 1, "or a workspace");
}
