//! Gauges read what is free on the disks, on the machine, in the daemon's cgroups and under its user's process limit.
//!
//! A supply that this system does not have, or does not show, gives no reading and is not watched.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::process::{getrlimit, getuid};

use crate::disk::{Disk, Supply};
use crate::shell::processes::Process;

const LOW_MEMORY: u64 = 256 << 20;
const LOW_THREADS: u64 = 256;
/// The first version of cgroups writes "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub enum Resource {
    Space,
    Files,
    Memory,
    /// Linux counts each process and each further thread against the same limits.
    Threads,
}

pub struct Gauge {
    pub resource: Resource,
    pub read: Box<dyn Fn() -> Option<Supply>>,
}

impl Gauge {
    fn new(resource: Resource, read: impl Fn() -> Option<Supply> + 'static) -> Self {
        Self { resource, read: Box::new(read) }
    }
}

pub fn all(folders: &[PathBuf]) -> Vec<Gauge> {
    let mut gauges = vec![Gauge::new(Resource::Memory, machine_memory)];
    gauges.extend(disks(folders));
    gauges.extend(machine_threads().into_iter().chain(user_threads()));
    for group in cgroups() {
        gauges.extend(cgroup_threads(&group));
        gauges.extend(cgroup_memory(&group, "memory.max", "memory.current", ""));
        gauges.extend(cgroup_memory(&group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"));
    }
    gauges
}

fn disks(folders: &[PathBuf]) -> impl Iterator<Item = Gauge> {
    let opened = folders.iter().filter(|folder| folder.is_dir()).flat_map(File::open);
    let by_disk: BTreeMap<_, _> = opened.filter_map(|folder| Some((folder.metadata().ok()?.dev(), folder))).collect();
    by_disk.into_values().map(Rc::new).flat_map(|folder| {
        let same = folder.clone();
        [
            Gauge::new(Resource::Space, move || Some(Disk::of(&folder).ok()?.bytes)),
            Gauge::new(Resource::Files, move || Some(Disk::of(&same).ok()?.files)),
        ]
    })
}

fn machine_memory() -> Option<Supply> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |name| field(&text, name).map(|kib| kib << 10);
    Some(Supply::new(bytes("MemTotal:")?, bytes("MemAvailable:")? + bytes("SwapFree:")?, LOW_MEMORY))
}

/// Cached files count as used, but the kernel gives them up before it kills.
fn cgroup_memory(group: &Path, limit: &str, used: &str, prefix: &str) -> Option<Gauge> {
    let limit = number(group.join(limit)).filter(|limit| *limit < UNLIMITED)?;
    let (used, stat) = (group.join(used), group.join("memory.stat"));
    let caches = ["active_file", "inactive_file"].map(|name| format!("{prefix}{name}"));
    Some(Gauge::new(Resource::Memory, move || {
        let stat = fs::read_to_string(&stat).ok()?;
        let cached: u64 = caches.iter().filter_map(|name| field(&stat, name)).sum();
        Some(Supply::new(limit, (limit + cached).saturating_sub(number(&used)?), LOW_MEMORY))
    }))
}

fn thread_gauge(limit: u64, used: impl Fn() -> Option<u64> + 'static) -> Gauge {
    // The threshold is as high as a quarter, because a small limit is reached in an instant.
    let low = (limit / 4).min(LOW_THREADS);
    Gauge::new(Resource::Threads, move || Some(Supply { total: limit, free: limit.saturating_sub(used()?), low }))
}

fn machine_threads() -> Option<Gauge> {
    Some(thread_gauge(number("/proc/sys/kernel/threads-max")?.min(number("/proc/sys/kernel/pid_max")?), threads))
}

fn cgroup_threads(group: &Path) -> Option<Gauge> {
    let used = group.join("pids.current");
    Some(thread_gauge(number(group.join("pids.max"))?, move || number(&used)))
}

/// Measures against `ulimit -u`, which does not apply to root.
fn user_threads() -> Option<Gauge> {
    let (limit, user) = (getrlimit(rustix::process::Resource::Nproc).current?, getuid());
    let is_ours =
        move |it: &Process| fs::metadata(format!("/proc/{}", it.id)).is_ok_and(|entry| entry.uid() == user.as_raw());
    // Counting reads all of `/proc`. So it waits until the machine has enough threads for it to matter, and is then
    // repeated only when their number changes.
    let counted = Cell::new((0, 0));
    let used = move || {
        let all = threads()?;
        if all + 2 * LOW_THREADS < limit {
            return Some(all);
        } else if all != counted.get().0 {
            counted.set((all, Process::all().filter(is_ours).map(|process| process.threads).sum()));
        }
        Some(counted.get().1)
    };
    (!user.is_root()).then(|| thread_gauge(limit, used))
}

/// Lists the folders of this process's cgroups and their ancestors, in both cgroups v1 and v2.
fn cgroups() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        if let [_, controller @ ("" | "memory" | "pids"), path] = Vec::from_iter(line.splitn(3, ':'))[..] {
            let root = Path::new("/sys/fs/cgroup").join(controller);
            folders.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|group| root.join(group)));
        }
    }
    folders
}

/// Counts the threads on the whole machine.
pub fn threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split_once('/')?.1.split(' ').next()?.parse().ok()
}

/// How many processes the kernel has killed for lack of memory.
pub fn oom_kills() -> Option<u64> {
    field(&fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

fn number(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// Returns the number on the line whose first word is `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| if words.next()? == name { words.next()?.parse().ok() } else { None })
}
