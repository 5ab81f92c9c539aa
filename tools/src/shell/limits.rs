//! Stops a command before it uses up the disk, the memory or the processes that the daemon needs.
//!
//! The supervisor checks what is free, more often as it gets scarce. When a resource falls below its threshold, the
//! command is stopped if it caused the fall. If something else did, the command continues under a lower threshold.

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
pub const DISK_FULL: &str =
    "The disk has too little room left. Delete files that are not needed before you write more.";
const NO_PROCESSES: &str = "the system allows no more processes just now. Wait for other commands to end, or tell the \
    owner. The file tools still work";

/// This limit applies even if the machine allows more, because so many busy threads would starve the daemon.
const MAX_THREADS: u64 = 4096;
/// When the machine has gained this many threads, the command's threads are counted at once.
const BURST_OF_THREADS: u64 = 128;
const COUNT_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Limits {
    monitors: Vec<Monitor>,
    oom_kills: Option<u64>,
}

impl Limits {
    /// Takes the first readings, so call it before the command starts. It guards the disks that hold `folders`.
    pub fn new(folders: &[PathBuf]) -> Self {
        let monitors = gauges::all(folders)
            .into_iter()
            .filter_map(|gauge| Some(Monitor { trend: Trend::new((gauge.read)()?, Usage::default()), gauge }));
        Self { monitors: monitors.collect(), oom_kills: gauges::oom_kills() }
    }

    /// Returns when the command must end, with a note that says why.
    pub async fn exceeded(&mut self, bash: Pid) -> String {
        let (mut counted_at, mut threads_before) = (Instant::now(), gauges::threads());
        loop {
            let pause = self.monitors.iter().map(Monitor::time_to_threshold).fold(LONGEST_PAUSE, Duration::min);
            tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
            let is_burst = gauges::threads() > threads_before.map(|threads| threads + BURST_OF_THREADS);
            let is_urgent = self.read() || is_burst;
            if !is_urgent && counted_at.elapsed() < COUNT_EVERY {
                continue;
            }
            // Counting takes time, so a possible runaway is paused meanwhile.
            let is_paused = is_urgent && kill_process_group(bash, Signal::STOP).is_ok();
            if let Some(note) = self.judge(Usage::of_command()) {
                return note;
            }
            if is_paused && let Err(error) = kill_process_group(bash, Signal::CONT) {
                return format!("{STOPPED} it could not be resumed after its processes were counted: {error}.");
            }
            (counted_at, threads_before) = (Instant::now(), gauges::threads());
        }
    }

    /// Explains the exit of a command that ended by itself, in case it hit a limit between two readings.
    pub fn explain_exit(&mut self, code: i32) -> Option<String> {
        if code == KILLED && gauges::oom_kills() > self.oom_kills {
            return Some(Resource::Memory.note(0));
        }
        self.read();
        let is_nearly_full = |monitor: &Monitor| {
            let supply = monitor.trend.supply;
            matches!(monitor.gauge.resource, Resource::Space | Resource::Files)
                && (monitor.trend.is_below_threshold() || code != 0 && supply.free < supply.reserved())
        };
        self.monitors.iter().any(is_nearly_full).then(|| DISK_FULL.into())
    }

    /// Takes new readings, and returns whether any resource is below its threshold.
    fn read(&mut self) -> bool {
        for monitor in &mut self.monitors {
            // A cgroup or a disk that has gone keeps its last reading.
            (monitor.gauge.read)().into_iter().for_each(|supply| monitor.trend.record(supply));
        }
        self.monitors.iter().any(|monitor| monitor.trend.is_below_threshold())
    }

    fn judge(&mut self, usage: Usage) -> Option<String> {
        if usage.threads > MAX_THREADS {
            return Some(format!("{STOPPED} it had over {MAX_THREADS} processes and threads. {FEWER_AT_ONCE}"));
        }
        self.monitors.iter_mut().find_map(|Monitor { gauge, trend }| {
            Some(match trend.reason_to_stop(gauge.resource, usage)? {
                Reason::CausedTheFall => gauge.resource.note(trend.supply.free),
                Reason::WasBusy => gauge.resource.note_for_suspect(),
            })
        })
    }
}

/// Whether a command's output reports a resource limit, which asking for more permissions would not lift.
pub fn is_reported_in(output: &str) -> bool {
    [STOPPED, DISK_FULL, NO_PROCESSES].iter().any(|words| output.contains(words))
}

/// Describes an error. The system's own text for the process limit, "Resource temporarily unavailable", is unclear.
pub fn describe_error(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::WouldBlock { NO_PROCESSES.into() } else { error.to_string() }
}

/// If memory runs out between two readings, the kernel is to kill the command and not the daemon.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn prefer_for_oom_kill(command: &mut std::process::Command) {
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

    fn note_for_suspect(self) -> String {
        let what = match self {
            Self::Space | Self::Files => "disk space",
            Self::Memory => "memory",
            Self::Threads => "processes and threads",
        };
        format!(
            "{STOPPED} it was at work while the machine ran out of {what}. Another program may be the cause. Check what \
             the command has already done before you run it again."
        )
    }

    /// Returns the most that a runaway command could use in one second.
    fn max_rate(self) -> f64 {
        match self {
            Self::Space | Self::Memory => 8e9,
            Self::Files => 1e6,
            Self::Threads => 1e4,
        }
    }
}

struct Monitor {
    gauge: Gauge,
    trend: Trend,
}

impl Monitor {
    fn time_to_threshold(&self) -> Duration {
        match self.trend.threshold() {
            // Nothing is left to guard.
            0 => Duration::MAX,
            threshold => {
                let room = self.trend.supply.free.saturating_sub(threshold);
                Duration::from_secs_f64(room as f64 / self.gauge.resource.max_rate())
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    CausedTheFall,
    /// Nothing shows that the command is the cause, but the daemon's reserve is running out.
    WasBusy,
}

/// Records how a resource has changed since the command was last known to be harmless.
struct Trend {
    supply: Supply,
    most_free: u64,
    usage_before: Usage,
    /// The supply has fallen before while the command was busy.
    is_suspect: bool,
}

impl Trend {
    fn new(supply: Supply, usage_before: Usage) -> Self {
        Self { supply, most_free: supply.free, usage_before, is_suspect: false }
    }

    fn record(&mut self, supply: Supply) {
        (self.supply, self.most_free) = (supply, self.most_free.max(supply.free));
    }

    /// A command may use half of a resource that is already low, and only a little of the daemon's reserve.
    fn threshold(&self) -> u64 {
        let little = self.supply.low.div_ceil(32);
        let last = self.supply.reserved().min(self.most_free.saturating_sub(little));
        self.supply.low.min(self.most_free / 2).max(last)
    }

    fn is_below_threshold(&self) -> bool {
        self.supply.free < self.threshold()
    }

    /// Says why the command must be stopped, if this resource has fallen that far.
    fn reason_to_stop(&mut self, resource: Resource, usage: Usage) -> Option<Reason> {
        let Supply { free, low, .. } = self.supply;
        if !self.is_below_threshold() {
            if free >= 2 * low {
                *self = Self::new(self.supply, usage);
            }
            return None;
        }
        // Without `/proc`, every command is taken to be busy.
        let is_busy = usage.activity != self.usage_before.activity || cfg!(not(target_os = "linux"));
        // Causing an eighth of the fall is enough, because several commands may share it. Ordinary output stays below
        // that.
        let share = (self.most_free - free).max(low / 32).div_ceil(8);
        let counts = usage.of(resource).zip(self.usage_before.of(resource));
        let is_cause = counts.map_or(is_busy, |(now, then)| now >= then + share);
        // Every count misses something, so a command that stays busy through repeated falls is stopped in the end.
        let is_last_chance = is_busy && self.is_suspect && free < self.supply.reserved();
        *self = Self { is_suspect: is_busy, ..Self::new(self.supply, usage) };
        if is_cause { Some(Reason::CausedTheFall) } else { is_last_chance.then_some(Reason::WasBusy) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    /// Takes a megabyte at a time from a large disk, and returns how many are free when the command is ended, and why.
    fn ended_at(free: u64, usage_after: impl Fn(u64) -> Usage) -> Option<(u64, Reason)> {
        let supply = |taken| Supply::new(100_000 * MB, (free - taken) * MB, 512 * MB);
        let mut trend = Trend::new(supply(0), Usage::default());
        (1..=free).find_map(|taken| {
            trend.record(supply(taken));
            Some((free - taken, trend.reason_to_stop(Resource::Space, usage_after(taken * MB))?))
        })
    }

    #[test]
    fn a_writer_gets_all_but_the_last_of_a_disk_and_less_of_a_low_one() {
        let writer = |written| Usage { written, activity: written, ..Usage::default() };
        let ends = [511, 199, 123, 83].map(|free| Some((free, Reason::CausedTheFall)));
        assert_eq!([50_000, 400, 140, 100].map(|free| ended_at(free, writer)), ends);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn anothers_writing_ends_a_busy_command_last_and_an_idle_one_never() {
        assert_eq!(ended_at(50_000, |activity| Usage { activity, ..Usage::default() }), Some((127, Reason::WasBusy)));
        assert_eq!(ended_at(50_000, |_| Usage::default()), None);
    }
}
