//! Reads the process tree from `/proc`. On a system without `/proc`, no process is found.

use std::fs;

use rustix::process::Pid;

pub struct Process {
    pub id: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub threads: u64,
    /// The sum of its page faults and processor time, including those of the children that it has reaped.
    pub activity: u64,
}

impl Process {
    /// Returns `None` for a process that has exited, or that the kernel itself started.
    pub fn find(id: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // A process picks its own name, so the fields are counted from the parenthesis that closes it.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields = Vec::from_iter(fields.split_whitespace().take(18));
        // Fields are numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let id_in = |field| pid(number(field)?.try_into().ok()?);
        let activity = (10..=17).filter_map(number).sum();
        Some(Self { id, parent: id_in(4)?, group: id_in(5)?, threads: number(20)?, activity })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::find(pid(entry.file_name().to_str()?.parse().ok()?)?))
    }
}

pub fn pid(number: i32) -> Option<Pid> {
    Pid::from_raw(number.max(0))
}
