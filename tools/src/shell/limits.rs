//! Ends a command before it takes the disk, the memory or the processes that the daemon needs.
//!
//! The supervisor watches what is really free, more often the less there is. When a supply falls below its mark, the
//! command is ended if it caused the fall. If another did, the command goes on under a lower mark.

mod gauges;
mod usage;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use self::gauges::{Gauge, Resource};
use self::usage::Usage;
use super::supervisor::KILLED;
use crate::disk::{Supply, megabytes};

const STOPPED: &str = "The command was stopped because";
pub const NO_ROOM: &str = "The disk has too little room left. Delete files that are not needed before you write more.";
const NO_PROCESSES: &str = "the system allows no more processes just now. Wait for other commands to end, or tell the \
    owner. The file tools still work";

/// However many the machine allows: so many that want the processor would hold up the daemon.
const MAX_THREADS: u64 = 4096;
/// When the machine has gained so many threads, the command's are counted at once.
const BURST_OF_THREADS: u64 = 128;
const COUNT_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Limits {
    watches: Vec<Watch>,
    kills_for_memory: Option<u64>,
}

impl Limits {
    /// Takes the first readings, so it comes before the command starts. It guards the disks that hold `folders`.
    pub fn new(folders: &[PathBuf]) -> Self {
        let watches = gauges::all(folders)
            .into_iter()
            .filter_map(|gauge| Some(Watch { course: Course::new((gauge.read)()?, Usage::default()), gauge }));
        Self { watches: watches.collect(), kills_for_memory: gauges::kills_for_memory() }
    }

    /// Returns when the command must end, with a note that says why.
    pub async fn exceeded(&mut self, bash: Pid) -> String {
        let (mut counted_at, mut threads_then) = (Instant::now(), gauges::threads());
        loop {
            let pause = self.watches.iter().map(Watch::time_to_mark).fold(LONGEST_PAUSE, Duration::min);
            tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
            let is_burst = gauges::threads() > threads_then.map(|threads| threads + BURST_OF_THREADS);
            let is_urgent = self.read() || is_burst;
            if !is_urgent && counted_at.elapsed() < COUNT_EVERY {
                continue;
            }
            // Counting takes time, in which a runaway must not go on.
            let is_paused = is_urgent && kill_process_group(bash, Signal::STOP).is_ok();
            if let Some(note) = self.judge(Usage::of_command()) {
                return note;
            }
            if is_paused && let Err(error) = kill_process_group(bash, Signal::CONT) {
                return format!("{STOPPED} it could not be resumed after a count of its processes: {error}.");
            }
            (counted_at, threads_then) = (Instant::now(), gauges::threads());
        }
    }

    /// For a command that has ended by itself, perhaps at a limit that it reached between two readings.
    pub fn afterword(&mut self, code: i32) -> Option<String> {
        if code == KILLED && gauges::kills_for_memory() > self.kills_for_memory {
            return Some(Resource::Memory.note(0));
        }
        self.read();
        let is_nearly_full = |watch: &Watch| {
            let supply = watch.course.supply;
            matches!(watch.gauge.resource, Resource::Space | Resource::Files)
                && (watch.course.is_below_mark() || code != 0 && supply.free < supply.kept())
        };
        self.watches.iter().any(is_nearly_full).then(|| NO_ROOM.into())
    }

    /// Says whether a supply is below its mark.
    fn read(&mut self) -> bool {
        for watch in &mut self.watches {
            // A cgroup or a disk that has gone keeps its last reading.
            (watch.gauge.read)().into_iter().for_each(|supply| watch.course.follow(supply));
        }
        self.watches.iter().any(|watch| watch.course.is_below_mark())
    }

    fn judge(&mut self, usage: Usage) -> Option<String> {
        if usage.threads > MAX_THREADS {
            return Some(format!("{STOPPED} it had over {MAX_THREADS} processes and threads. {FEWER_AT_ONCE}"));
        }
        self.watches.iter_mut().find_map(|Watch { gauge, course }| {
            course.blames(gauge.resource, usage).then(|| gauge.resource.note(course.supply.free))
        })
    }
}

/// Whether a command's output says that it met a limit, which no further rights would lift.
pub fn is_named_in(output: &str) -> bool {
    [STOPPED, NO_ROOM, NO_PROCESSES].iter().any(|words| output.contains(words))
}

/// The system's own words for a limit on processes are "Resource temporarily unavailable".
pub fn explain(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::WouldBlock { NO_PROCESSES.into() } else { error.to_string() }
}

/// If memory runs out between two readings, the kernel is to kill the command and not the daemon.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn offer_to_the_oom_killer(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;
    // Some containers forbid it, and the command is watched there all the same.
    let offer = || std::fs::write("/proc/self/oom_score_adj", "1000").or(Ok(()));
    // SAFETY: the danger is a lock that another thread held at the fork. The supervisor has no other thread yet.
    unsafe { command.pre_exec(offer) };
}

const FEWER_AT_ONCE: &str = "Run fewer at once, and check for a loop that keeps starting them.";

impl Resource {
    fn note(self, free: u64) -> String {
        let clean_up = "What it wrote outside $TMPDIR is still there. Delete what is not needed (`du` and `rm` still \
                        work), and do not run it again unchanged.";
        let free = megabytes(free);
        match self {
            Self::Space => format!("{STOPPED} it was filling the disk, which had only {free} left. {clean_up}"),
            Self::Files => format!("{STOPPED} it was filling the disk with too many files. {clean_up}"),
            Self::Memory => format!(
                "{STOPPED} it was using up the memory, of which only {free} was left. Work on less data at a time, or \
                 run fewer programs at once."
            ),
            Self::Threads => {
                format!("{STOPPED} it was using up the processes and threads that the system allows. {FEWER_AT_ONCE}")
            }
        }
    }

    /// The most that a runaway takes in a second.
    fn top_speed(self) -> f64 {
        match self {
            Self::Space | Self::Memory => 8e9,
            Self::Files => 1e6,
            Self::Threads => 1e4,
        }
    }
}

struct Watch {
    gauge: Gauge,
    course: Course,
}

impl Watch {
    fn time_to_mark(&self) -> Duration {
        match self.course.mark() {
            // Nothing is left to guard.
            0 => Duration::MAX,
            mark => {
                let room = self.course.supply.free.saturating_sub(mark);
                Duration::from_secs_f64(room as f64 / self.gauge.resource.top_speed())
            }
        }
    }
}

/// How a supply has gone since the command was last known to be harmless.
struct Course {
    supply: Supply,
    most_free: u64,
    usage_then: Usage,
    /// The supply has fallen before while the command was busy.
    is_suspect: bool,
}

impl Course {
    fn new(supply: Supply, usage_then: Usage) -> Self {
        Self { supply, most_free: supply.free, usage_then, is_suspect: false }
    }

    fn follow(&mut self, supply: Supply) {
        (self.supply, self.most_free) = (supply, self.most_free.max(supply.free));
    }

    /// Of a supply that is low already a command may take half, and of what is kept for the daemon just a little.
    fn mark(&self) -> u64 {
        let little = self.supply.low.div_ceil(32);
        let last = self.supply.kept().min(self.most_free.saturating_sub(little));
        self.supply.low.min(self.most_free / 2).max(last)
    }

    fn is_below_mark(&self) -> bool {
        self.supply.free < self.mark()
    }

    /// Whether the command must end for what this supply has lost.
    fn blames(&mut self, resource: Resource, usage: Usage) -> bool {
        let Supply { free, low, .. } = self.supply;
        if !self.is_below_mark() {
            if free >= 2 * low {
                *self = Self::new(self.supply, usage);
            }
            return false;
        }
        // Without `/proc`, every command is taken to be busy.
        let is_busy = usage.activity != self.usage_then.activity || cfg!(not(target_os = "linux"));
        // An eighth of the fall is enough, since several commands may share the blame. A command's mere output is not.
        let share = (self.most_free - free).max(low / 32).div_ceil(8);
        let counts = usage.of(resource).zip(self.usage_then.of(resource));
        let is_cause = counts.map_or(is_busy, |(now, then)| now >= then + share);
        // No count is complete. So a command that is busy through one fall after another is ended at last.
        let is_last_chance = is_busy && self.is_suspect && free < self.supply.kept();
        *self = Self { is_suspect: is_busy, ..Self::new(self.supply, usage) };
        is_cause || is_last_chance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    /// Takes a megabyte at a time from a large disk, and returns how many are free when the command is ended.
    fn ended_at(free: u64, usage_after: impl Fn(u64) -> Usage) -> Option<u64> {
        let supply = |taken| Supply::new(100_000 * MB, (free - taken) * MB, 512 * MB);
        let mut course = Course::new(supply(0), Usage::default());
        let taken = (1..=free).find(|taken| {
            course.follow(supply(*taken));
            course.blames(Resource::Space, usage_after(taken * MB))
        });
        taken.map(|taken| free - taken)
    }

    #[test]
    fn a_writer_gets_all_but_the_last_of_a_disk_and_less_of_a_low_one() {
        let writer = |written| Usage { written, activity: written, ..Usage::default() };
        assert_eq!([50_000, 400, 140, 100].map(|free| ended_at(free, writer)), [511, 199, 123, 83].map(Some));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn anothers_writing_ends_a_busy_command_last_and_an_idle_one_never() {
        assert_eq!(ended_at(50_000, |activity| Usage { activity, ..Usage::default() }), Some(127));
        assert_eq!(ended_at(50_000, |_| Usage::default()), None);
    }
}
