//! The daemon is in a cgroup with little memory or few processes.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// A cgroup for one daemon, below the test's own, whose limits therefore still hold.
struct Cgroup {
    folder: PathBuf,
}

impl Cgroup {
    /// `files` name the limit in the first and the second version of cgroups.
    fn around(world: &World, controller: &str, files: [&str; 2], limit: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let find = |name| own.lines().find_map(|line| Some((name, line.split_once(&format!(":{name}:/"))?.1)));
        let (name, path) = find(controller).or_else(|| find("")).expect("the kernel must have cgroups");
        let folder = Path::new("/sys/fs/cgroup").join(name).join(path).join(format!("steadyclaw-{}", world.pid()));
        let needed = format!("this user must be allowed to limit {controller} with a cgroup");
        fs::create_dir(&folder).expect(&needed);
        let group = Self { folder };
        fs::write(group.folder.join(files[usize::from(name.is_empty())]), limit.to_string()).expect(&needed);
        fs::write(group.folder.join("cgroup.procs"), world.pid().to_string()).expect(&needed);
        group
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
#[ignore = "needs the right to make a cgroup"]
async fn a_command_ends_before_it_takes_the_memory() {
    let world = World::started().await;
    let _group = Cgroup::around(&world, "memory", ["memory.limit_in_bytes", "memory.max"], 200 * MB);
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
#[ignore = "needs the right to make a cgroup"]
async fn a_command_ends_before_it_takes_the_processes() {
    let world = World::started().await;
    let _group = Cgroup::around(&world, "pids", ["pids.max"; 2], 80);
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
#[ignore = "needs the right to make a cgroup"]
async fn at_a_limit_on_processes_file_tools_work_and_the_shell_says_why_it_cannot() {
    let world = World::started().await;
    let _group = Cgroup::around(&world, "pids", ["pids.max"; 2], 1);
    assert_has!(call(&world, &world.owner(), "write_file", json!({"path": "a", "content": "kept"})).await, "Wrote");
    assert_has!(call(&world, &world.owner(), "read_file", json!({"path": "a"})).await, "kept");
    assert_has!(run(&world, "true").await, "allows no more processes");
    assert!(!world.log().contains("panicked"));
}
