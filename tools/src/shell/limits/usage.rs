//! Reads from `/proc` what a command's processes use in total.

use std::collections::HashMap;
use std::fs;

use rustix::process::getpid;

use super::gauges::{Resource, field};
use crate::shell::processes::Process;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The bytes written since the command started.
    pub written: u64,
    pub memory: u64,
    pub threads: u64,
    /// This counter changes whenever one of the command's processes does any work.
    pub activity: u64,
}

impl Usage {
    /// Sums up all descendants of this process. The kernel adds a finished process's counts to its parent's.
    pub fn of_command() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        Process::all().for_each(|process| children.entry(process.parent).or_default().push(process));
        let (mut usage, mut parents) = (Self::default(), vec![getpid()]);
        while let Some(id) = parents.pop() {
            // A process that has just ended, or that hides these, counts as nothing.
            let read = |name| fs::read_to_string(format!("/proc/{id}/{name}")).unwrap_or_default();
            // Each count misses something: mapped files, a tmpfs, or the rest of a small file's block.
            let io = read("io");
            let by_calls = field(&io, "syscw:").map(|calls| calls << 10);
            usage.written += field(&io, "wchar:").max(field(&io, "write_bytes:")).max(by_calls).unwrap_or(0);
            if id != getpid() {
                let status = read("status");
                usage.memory += ["VmRSS:", "VmSwap:"].iter().filter_map(|name| field(&status, name)).sum::<u64>() << 10;
            }
            for child in children.remove(&id).unwrap_or_default() {
                usage.threads += child.threads;
                usage.activity += child.activity;
                parents.push(child.id);
            }
        }
        usage
    }

    /// Returns `None` for a resource that the kernel does not count per process.
    pub fn of(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Space => Some(self.written),
            Resource::Files => None,
            Resource::Memory => Some(self.memory),
            Resource::Threads => Some(self.threads),
        }
    }
}
