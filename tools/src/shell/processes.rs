//! Who descends from whom, as `/proc` tells it. Where there is no `/proc`, no process is found.

use std::fs;

use rustix::process::Pid;

pub struct Process {
    pub id: Pid,
    pub parent: Pid,
    pub group: Pid,
}

impl Process {
    /// `None` for one that is gone, and for those that the kernel itself started.
    pub fn find(id: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // A process picks its own name, so the fields are counted from the parenthesis that closes it.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut ids = fields.split_whitespace().skip(1).map(|field| pid(field.parse().ok()?));
        Some(Self { id, parent: ids.next()??, group: ids.next()?? })
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::find(pid(entry.file_name().to_str()?.parse().ok()?)?))
    }
}

pub fn pid(number: i32) -> Option<Pid> {
    Pid::from_raw(number.max(0))
}
