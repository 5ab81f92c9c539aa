//! The daemon's clock, which is right or is wrong by hours, days or months.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use crate::world::{Outcome, World};

const MAX_ERROR_HOURS: i64 = 72;

pub struct Clock {
    /// What the platforms' clocks have been put forward by, in seconds.
    skipped: i64,
    error: i64,
    /// Where libfaketime reads its offset from, at each call.
    file: PathBuf,
    /// The path of libfaketime. Without it, the clock can only change between two runs of the daemon.
    pub library: Option<String>,
}

pub fn libfaketime() -> String {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(Path::new(&library).exists(), "Debian's libfaketime must be installed");
    library
}

impl Clock {
    /// The clock starts ahead of the right time.
    pub async fn new(world: &World, library: Option<String>) -> Self {
        let mut clock = Self { skipped: 0, error: 0, file: world.home().with_file_name("clock"), library };
        clock.set_error(1000 * 24 * 3600);
        if clock.library.is_some() {
            let mut next_year = world.command(&["cron", "next", "@yearly", "--count", "1"]);
            next_year.envs(clock.movable());
            if Outcome::of(next_year).await.stdout == world.cli(&["cron", "next", "@yearly", "--count", "1"]).await {
                assert!(std::env::var_os("STEADYCLAW_BINARY").is_some(), "libfaketime had no effect");
                println!("libfaketime has no effect on a static binary, so the clock jumps only between its runs.");
                clock.library = None;
            }
        }
        clock.run_fastest();
        clock
    }

    pub fn skip(&mut self, span: Duration) {
        self.skipped += span.as_secs() as i64;
        self.set_error(self.error);
    }

    /// Makes a wrong clock right, or a right clock wrong. Returns whether it moved backwards.
    pub fn jump(&mut self, rng: &mut Rng) -> bool {
        let (before, hours) = (self.error, rng.i64(1..=MAX_ERROR_HOURS) * [-1, 1][rng.usize(..2)]);
        self.set_error(if before == 0 { hours * 3600 } else { 0 });
        self.error < before
    }

    pub fn leap(&mut self, rng: &mut Rng) {
        self.set_error(rng.i64(35..400) * 24 * 3600);
    }

    pub fn come_back(&mut self) {
        self.set_error(0);
    }

    /// Puts the clock as far ahead as a jump can.
    pub fn run_fastest(&mut self) {
        self.set_error(MAX_ERROR_HOURS * 3600);
    }

    /// After this long, every time that the clock has shown is in the past.
    pub fn longest_wait() -> Duration {
        Duration::from_secs((MAX_ERROR_HOURS as u64 + 1) * 2 * 3600)
    }

    fn set_error(&mut self, seconds: i64) {
        self.error = seconds;
        let next = self.file.with_extension("next");
        fs::write(&next, format!("{:+}\n", self.skipped + self.error)).unwrap();
        fs::rename(next, &self.file).unwrap();
    }

    /// The variables that give a process this clock as it is now.
    pub fn fixed(&self) -> Vec<(&'static str, String)> {
        vec![("STEADYCLAW_CLOCK_SHIFT_MS", ((self.skipped + self.error) * 1000).to_string())]
    }

    /// The variables that make a process follow this clock, if it can. Such a process is stopped and not killed, since
    /// libfaketime would leave shared memory behind.
    pub fn movable(&self) -> Vec<(&'static str, String)> {
        let Some(library) = &self.library else { return self.fixed() };
        vec![
            ("LD_PRELOAD", library.clone()),
            ("FAKETIME_TIMESTAMP_FILE", self.file.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}
