//! Timers and readings of processes, which all parts of the benchmark share.

use std::fmt::{self, Display};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::world::World;

/// A feature is timed at a usual size, multiplied by each of these.
pub const SCALES: [usize; 2] = [1, 10];
/// The daemon's idle threads end after ten seconds.
const REST: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Times(pub Vec<Duration>);

impl Times {
    /// Times `runs` runs of `work`, which gets the number of each run.
    pub async fn of(runs: usize, mut work: impl AsyncFnMut(usize)) -> Self {
        let mut times = Vec::new();
        for number in 0..runs {
            let began = Instant::now();
            work(number).await;
            times.push(began.elapsed());
        }
        Self(times)
    }

    pub fn quantile(&self, share: f64) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[((sorted.len() as f64 * share) as usize).min(sorted.len() - 1)]
    }

    pub fn median(&self) -> Duration {
        self.quantile(0.5)
    }
}

impl Display for Times {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "median {:.1?}, worst of {} {:.1?}", self.median(), self.0.len(), self.quantile(1.0))
    }
}

/// A process and all that it has started.
#[derive(Clone, Copy)]
pub struct Process(pub Pid);

impl Process {
    pub fn of(world: &World) -> Self {
        Self(world.pid())
    }

    /// Proportional set size: memory that is shared counts by its share.
    pub fn mib(self) -> f64 {
        self.total_mib("smaps_rollup", "Pss:")
    }

    /// Memory that no file backs, which the kernel therefore cannot reclaim.
    pub fn anonymous_mib(self) -> f64 {
        self.total_mib("status", "RssAnon:")
    }

    pub fn resident_mib(self) -> f64 {
        self.total_mib("status", "VmRSS:")
    }

    pub fn peak_resident_mib(self) -> f64 {
        self.total_mib("status", "VmHWM:")
    }

    pub async fn at_rest(self) -> Self {
        tokio::time::sleep(REST).await;
        self
    }

    /// Processor time, including that of children that have ended. Unlike elapsed time, it ignores other load.
    pub fn processor_time(self) -> Duration {
        let ticks = |stat: String| -> u32 {
            let fields = stat.rsplit(')').next().unwrap().split_whitespace();
            fields.skip(11).take(4).map(|field| field.parse::<u32>().unwrap()).sum()
        };
        Duration::from_millis(10) * self.read_each("stat").map(ticks).sum()
    }

    fn total_mib(self, file: &str, label: &str) -> f64 {
        self.read_each(file).filter_map(|text| number_after(&text, label)).sum::<f64>() / 1024.0
    }

    /// A process that ends meanwhile is left out.
    fn read_each(self, file: &str) -> impl Iterator<Item = String> {
        let mut family = vec![self.0.to_string()];
        let mut next = 0;
        while let Some(pid) = family.get(next) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                family.extend(children.split_whitespace().map(str::to_owned));
            }
            next += 1;
        }
        family.into_iter().filter_map(move |pid| fs::read_to_string(format!("/proc/{pid}/{file}")).ok())
    }
}

pub fn number_after(text: &str, label: &str) -> Option<f64> {
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}
