//! The daemon's home is a tmpfs of 64 MiB.

use std::fs;

use super::*;
use crate::campaign::disk::Disk;
use crate::contract::files::document;
use crate::contract::stage::{self, Stage};
use crate::fakes::telegram::Telegram;
use crate::wait;

const SMALL: &str = "size=64m,nr_inodes=2000";
/// Follows a hog, so that the command is still there to be stopped however late it is noticed.
const LINGER: &str = "sleep 50";

async fn on_a_small_disk() -> (World, Disk) {
    let world = World::on_sqlite();
    let disk = Disk::mount_with_peoples_files(&world, SMALL);
    world.write("workspace/files/note", "kept");
    (world.running().await, disk)
}

/// Writes 100 MB to its output, slowly enough for a busy machine to follow.
const WRITER: &str = "perl -e 'for (1..400) { print q(y) x 250_000; select undef, undef, undef, 0.005 }'";

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn a_command_ends_before_it_fills_the_disk_and_another_cleans_up() {
    let (world, disk) = on_a_small_disk().await;
    for hog in [
        format!("{WRITER} > out.log"),
        format!("{WRITER} > $TMPDIR/out.log"),
        format!("timeout 50 {WRITER} > ~/out.log"),
        format!("exec 3> out.log; rm out.log; {WRITER} >&3"),
        "mkdir d; for name in {1..1000}; do head -c 200K /dev/zero > d/$name; done".into(),
        "mkdir d; for name in {1..60}; do mkdir d/$name-{1..50}; sleep 0.01; done".into(),
    ] {
        let output = run(&world, &format!("{hog}; {LINGER}")).await;
        assert!(output.contains("stopped because it was filling the disk"), "{hog}: {output}");
        assert!(!output.contains("sandbox") && disk.free_bytes() > MB, "{hog}: {output}");
        world.member().exchange("hello", "hello").await;
        assert_eq!(run(&world, "rm -rf d out.log ~/out.log; echo clean").await, "clean\n");
    }
    let everyday = "head -c 20M /dev/zero > a && fallocate -l 10M b && truncate -s 9G c && rm a b c && echo fine";
    assert_eq!(run(&world, everyday).await, "fine\n");
}

/// On a disk this small, the full speed of `yes` may outrun the watch.
#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn the_fastest_writer_silences_no_chat() {
    let (world, _disk) = on_a_small_disk().await;
    world.model.script([Reply::call("shell", json!({"command": "yes | head -c 200M > out.log"}))]);
    world.owner().say("please");
    assert_has!(world.model.request(2).await.results()[0], "Delete ");
    world.member().exchange("hello", "hello").await;
}

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn one_allocation_cannot_take_the_disk() {
    let (world, disk) = on_a_small_disk().await;
    let output = run(&world, &format!("fallocate -l {} big", disk.free_bytes() - MB)).await;
    assert_has!(output, "The disk has too little room");
    assert!(disk.free_bytes() > 40 * MB);
}

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn jobs_and_unsandboxed_commands_are_ended_too_and_a_bystander_is_not() {
    let (world, disk) = on_a_small_disk().await;
    world.owner().exchange("hello", "hello").await;
    let bystander = "touch waiting; for _ in {1..500}; do [ -e go ] && break; sleep 0.1; done; echo unharmed";
    world.cli(&["cron", "add", "--at", "now", "--command", bystander]).await;
    wait::until("the bystander", || world.home().join("workspace/files/waiting").exists()).await;
    for name in ["a", "b"] {
        world.cli(&["cron", "add", "--at", "now", "--command", &format!("{WRITER} > {name}; {LINGER}")]).await;
    }
    for _ in 0..2 {
        world.owner().expect("filling the disk").await;
    }
    assert!(disk.free_bytes() > 0);
    world.write("workspace/files/go", "");
    world.owner().expect("unharmed").await;

    let arguments = json!({"command": format!("rm a b; {WRITER} > a; {LINGER}"), "unsandboxed": true});
    let asked = question(&world, &world.owner(), "shell", arguments).await;
    assert_has!(approve(&world, &world.owner(), &asked, "Once").await, "filling the disk");
}

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn on_a_full_disk_chats_go_on_the_owner_is_told_once_and_cleans_up() {
    let (mut world, disk) = on_a_small_disk().await;
    let reserve = || fs::metadata(world.home().join("disk-reserve")).unwrap().len();
    let whole = reserve();
    world.owner().exchange("hello", "hello").await;
    // SQLite first uses up the room that its log already has, which takes a varying number of turns.
    for _ in (0..50).take_while(|turn| *turn < 3 || reserve() == whole) {
        disk.fill_with("workspace/files/out.log");
        world.member().exchange("hello", "hello").await;
    }
    world.owner().expect("My disk is full").await;
    assert!(reserve() < whole);

    world.stop().await;
    disk.fill_with("workspace/files/out.log");
    world.start().await;
    let refusal = call(&world, &world.owner(), "write_file", json!({"path": "more", "content": "x"})).await;
    assert_has!(refusal, "delete files that are not needed");
    assert_has!(call(&world, &world.owner(), "write_file", json!({"path": "note", "content": ""})).await, "Wrote");
    assert_eq!(run(&world, "rm out.log; echo clean").await, "clean\n");
    wait::until("a whole reserve", || fs::metadata(world.home().join("disk-reserve")).unwrap().len() == whole).await;
    assert_eq!(world.owner().texts().iter().filter(|text| text.contains("My disk is full")).count(), 1);
}

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn a_first_command_starts_where_no_file_can_be_made() {
    let (world, _disk) = on_a_small_disk().await;
    world.owner().exchange("hello", "hello").await;
    world.write("workspace/files/d/0", "");
    assert!((1..3000).any(|name| fs::write(world.home().join(format!("workspace/files/d/{name}")), "").is_err()));
    assert_eq!(run(&world, "rm -r d; echo clean").await, "clean\n");
}

#[tokio::test]
#[ignore = "needs the right to mount a tmpfs"]
async fn a_received_file_leaves_the_last_of_the_disk() {
    let mut stage = Stage::<Telegram>::new();
    let disk = Disk::mount_with_peoples_files(&stage.world, SMALL);
    stage.start().await;
    stage.private(stage::OWNER).exchange("hello", "hello").await;
    fs::write(stage.world.home().join("ballast"), vec![0; (disk.free_bytes() - 5 * MB) as usize]).unwrap();
    stage.private(stage::OWNER).send("", vec![document("large.txt", "y".repeat(4 << 20))]);
    stage.private(stage::OWNER).sees("delete files that are not needed").await;
    assert!(disk.free_bytes() > 4 * MB);
}
