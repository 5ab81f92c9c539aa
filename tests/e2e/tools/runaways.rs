//! Commands that would take all of the disk, the memory or the processes.
//!
//! Each hog is bounded by itself, and meets a small limit that the test has set. Without the right to set it, a test
//! says that it is skipped.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::campaign::disk::Disk;
use crate::contract::files::document;
use crate::contract::stage::{self, Stage};
use crate::fakes::telegram::Telegram;
use crate::wait;

const MB: u64 = 1 << 20;
const SMALL: &str = "size=64m,nr_inodes=2000";
/// Follows a hog, so that the command is still there to be stopped however late it is noticed.
const LINGER: &str = "sleep 50";

macro_rules! or_skip {
    ($setup:expr) => {
        match $setup {
            Ok(ready) => ready,
            Err(why) => return eprintln!("skipped, because {why}"),
        }
    };
}

async fn on_a_small_disk() -> Result<(World, Disk), String> {
    let world = World::on_sqlite();
    let disk = Disk::holding_all(&world, SMALL)?;
    world.write("workspace/files/note", "kept");
    Ok((world.running().await, disk))
}

async fn run(world: &World, command: &str) -> String {
    call(world, &world.owner(), "shell", json!({"command": command})).await
}

/// Writes 100 MB to its output, slowly enough for a busy machine to follow.
const WRITER: &str = "perl -e 'for (1..400) { print q(y) x 250_000; select undef, undef, undef, 0.005 }'";

#[tokio::test]
async fn a_command_ends_before_it_fills_the_disk_and_another_cleans_up() {
    let (world, disk) = or_skip!(on_a_small_disk().await);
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
async fn the_fastest_writer_silences_no_chat() {
    let (world, _disk) = or_skip!(on_a_small_disk().await);
    world.model.script([Reply::call("shell", json!({"command": "yes | head -c 200M > out.log"}))]);
    world.owner().say("please");
    assert_has!(world.model.request(2).await.results()[0], "Delete ");
    world.member().exchange("hello", "hello").await;
}

#[tokio::test]
async fn one_allocation_cannot_take_the_disk() {
    let (world, disk) = or_skip!(on_a_small_disk().await);
    let output = run(&world, &format!("fallocate -l {} big", disk.free_bytes() - MB)).await;
    assert_has!(output, "The disk has too little room");
    assert!(disk.free_bytes() > 40 * MB);
}

#[tokio::test]
async fn jobs_and_unsandboxed_commands_are_ended_too_and_a_bystander_is_not() {
    let (world, disk) = or_skip!(on_a_small_disk().await);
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
async fn on_a_full_disk_chats_go_on_the_owner_is_told_once_and_cleans_up() {
    let (mut world, disk) = or_skip!(on_a_small_disk().await);
    let reserve = || fs::metadata(world.home().join("disk-reserve")).unwrap().len();
    let whole = reserve();
    world.owner().exchange("hello", "hello").await;
    for _ in 0..3 {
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
async fn a_first_command_starts_where_no_file_can_be_made() {
    let (world, _disk) = or_skip!(on_a_small_disk().await);
    world.owner().exchange("hello", "hello").await;
    world.write("workspace/files/d/0", "");
    assert!((1..3000).any(|name| fs::write(world.home().join(format!("workspace/files/d/{name}")), "").is_err()));
    assert_eq!(run(&world, "rm -r d; echo clean").await, "clean\n");
}

#[tokio::test]
async fn a_received_file_leaves_the_last_of_the_disk() {
    let mut stage = Stage::<Telegram>::new();
    let disk = or_skip!(Disk::holding_all(&stage.world, SMALL));
    stage.start().await;
    stage.private(stage::OWNER).exchange("hello", "hello").await;
    fs::write(stage.world.home().join("ballast"), vec![0; (disk.free_bytes() - 5 * MB) as usize]).unwrap();
    stage.private(stage::OWNER).send("", vec![document("large.txt", "y".repeat(4 << 20))]);
    stage.private(stage::OWNER).sees("delete files that are not needed").await;
    assert!(disk.free_bytes() > 4 * MB);
}

/// A cgroup for one daemon, below the test's own, whose limits therefore still hold.
struct Cgroup {
    folder: PathBuf,
}

impl Cgroup {
    /// `files` name the limit in the first and the second version of cgroups.
    fn around(world: &World, controller: &str, files: [&str; 2], limit: u64) -> Result<Self, String> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let find = |name| own.lines().find_map(|line| Some((name, line.split_once(&format!(":{name}:/"))?.1)));
        let (name, path) = find(controller).or_else(|| find("")).ok_or("there are no cgroups")?;
        let folder = Path::new("/sys/fs/cgroup").join(name).join(path).join(format!("steadyclaw-{}", world.pid()));
        let refused = |error| format!("this user may not limit {controller} with a cgroup: {error}");
        fs::create_dir(&folder).map_err(refused)?;
        let group = Self { folder };
        fs::write(group.folder.join(files[usize::from(name.is_empty())]), limit.to_string()).map_err(refused)?;
        fs::write(group.folder.join("cgroup.procs"), world.pid().to_string()).map_err(refused)?;
        Ok(group)
    }
}

impl Drop for Cgroup {
    /// Only an empty one can be removed, and a daemon may still be in it.
    fn drop(&mut self) {
        let members = fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default();
        let moved = members.lines().try_for_each(|id| fs::write(self.folder.with_file_name("cgroup.procs"), id));
        if let Err(error) = moved.and_then(|()| fs::remove_dir(&self.folder)) {
            eprintln!("could not remove {}: {error}", self.folder.display());
        }
    }
}

#[tokio::test]
async fn a_command_ends_before_it_takes_the_memory() {
    let world = World::started().await;
    let _group = or_skip!(Cgroup::around(&world, "memory", ["memory.limit_in_bytes", "memory.max"], 200 * MB));
    for hog in [
        "perl -e 'push @all, q(y) x 1e6 for 1..400; sleep 50'",
        "for _ in {1..40}; do perl -e '$a = q(y) x 5e6; sleep 50' & done; wait",
    ] {
        assert_has!(run(&world, hog).await, "stopped because it was using up the memory");
    }
    // Cached files are not memory in use, unless they are on a tmpfs.
    let everyday = "[ $(stat -fc %T .) = tmpfs ] || head -c 300M /dev/zero > a
        perl -e '$a = q(y) x 4e7; sleep 1; print q(fine)'";
    assert_eq!(run(&world, everyday).await, "fine");
}

#[tokio::test]
async fn a_command_ends_before_it_takes_the_processes() {
    let world = World::started().await;
    let _group = or_skip!(Cgroup::around(&world, "pids", ["pids.max"; 2], 80));
    for hog in [
        "for _ in {1..200}; do sleep 50 & done; wait",
        "grow() { if (($1)); then grow $(($1 - 1)) & grow $(($1 - 1)) & wait; else sleep 50; fi; }; grow 7",
        "perl -Mthreads -e 'threads->create(sub { sleep 50 }) for 1..200; sleep 50'",
    ] {
        assert_has!(run(&world, hog).await, "stopped because it was using up the processes");
    }
    assert_eq!(run(&world, "for _ in {1..20}; do sleep 1 & done; wait; echo fine").await, "fine\n");
}

#[tokio::test]
async fn at_a_limit_on_processes_file_tools_work_and_the_shell_says_why_it_cannot() {
    let world = World::started().await;
    let _group = or_skip!(Cgroup::around(&world, "pids", ["pids.max"; 2], 1));
    assert_has!(call(&world, &world.owner(), "write_file", json!({"path": "a", "content": "kept"})).await, "Wrote");
    assert_has!(call(&world, &world.owner(), "read_file", json!({"path": "a"})).await, "kept");
    assert_has!(run(&world, "true").await, "allows no more processes");
    assert!(!world.log().contains("panicked"));
}
