//! The fault campaign: one daemon on all four platforms, under a mixed load, through kills, outages, a full disk and a
//! clock that jumps. docs/testing.md has the method.
//!
//! `STEADYCLAW_TEST_KILLS` sets its length, and `STEADYCLAW_TEST_SEED` picks another run.

mod clock;
mod damage;
pub mod disk;
mod leaps;
mod ledger;
mod lost_log;
mod people;
mod script;
mod venue;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::clock::Clock;
use self::disk::Disk;
use self::ledger::{Ledger, row};
use self::people::{Chat, InFlight};
use self::venue::Venue;
use crate::fakes::discord::Discord;
use crate::fakes::feishu::{Feishu, STALE_SEQUENCE};
use crate::fakes::platform::{HOURS, Platform, Trouble};
use crate::fakes::slack::Slack;
use crate::wait::PATIENCE;
use crate::world::World;

const CRASH_POINTS: [&str; 14] = [
    "accept.received",
    "accept.committed",
    "slice.claimed",
    "slice.decided",
    "slice.committed",
    "effect.claimed",
    "effect.started",
    "effect.acted",
    "effect.settled",
    "delivery.claimed",
    "delivery.sent",
    "delivery.settled",
    "draft.posted",
    "compaction.written",
];
/// What passes on every clock between a kill and the next start. It keeps short what a start reads back.
const DOWNTIME: Duration = Duration::from_secs(40);
const TICK: Duration = Duration::from_millis(10);
const KILLS_IN_A_ROUND: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillsBySignal,
    KillsAtACrashPoint,
    KillsWithWorkInFlight,
    FullDisks,
    LostLogs,
    DamagedRows,
    ClockJumpsForwards,
    ClockJumpsBackwards,
    ClockJumpsWhileRunning,
    ClockLeapsByMonths,
    LongDowntimes,
    RepeatedEvents,
    ReorderedEvents,
    RefusedSends,
    SendsWhoseAnswerWasLost,
    PlatformOutages,
}

struct Campaign {
    /// Declared before the world, so that it is unmounted before the world's folder is removed.
    disk: Option<Disk>,
    world: World,
    discord: Arc<Discord>,
    venues: [Arc<dyn Venue>; 4],
    chats: Vec<Chat>,
    clock: Clock,
    rng: Rng,
    requests: usize,
    faults: BTreeMap<Fault, usize>,
    /// Summed over the kills.
    in_flight: BTreeMap<InFlight, usize>,
    /// Work that did not go on once the faults had ended.
    stalls: String,
}

#[tokio::test]
async fn nothing_is_lost_or_repeated() {
    run_and_audit(World::new(), None, None).await;
}

#[tokio::test]
#[ignore = "needs libfaketime and the right to mount a tmpfs"]
async fn a_full_disk_and_clock_jumps_under_the_daemon_lose_nothing() {
    let world = World::new();
    // PostgreSQL keeps its data elsewhere, so a full home folder would not make its writes fail.
    let disk = (!world.read("config.toml").contains("[store]")).then(|| Disk::mount(&world));
    run_and_audit(world, disk, Some(clock::libfaketime())).await;
}

async fn run_and_audit(world: World, disk: Option<Disk>, libfaketime: Option<String>) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, kills) = (setting("STEADYCLAW_TEST_SEED", 1), setting("STEADYCLAW_TEST_KILLS", 15));
    let (started, mut campaign) = (Instant::now(), Campaign::new(seed as u64, world, disk, libfaketime).await);
    campaign.run(kills).await;
    let ledger = campaign.audit();
    println!(
        "The campaign with seed {seed} took {:.0?}.\n{}\nThe ledger:\n{ledger}",
        started.elapsed(),
        campaign.tally()
    );

    // A Feishu draft's changes are numbered by the clock. Once that has gone back, the answer comes as a new message.
    let is_avoidable = |breach: &String| breach != STALE_SEQUENCE;
    let breaches: Vec<_> = campaign.venues.iter().flat_map(|venue| venue.breaches()).filter(is_avoidable).collect();
    let (failures, stalls) = (ledger.failures(), campaign.stalls.clone());
    if !stalls.is_empty() || !failures.is_empty() || !breaches.is_empty() {
        let record = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("campaign-{seed}.log"));
        fs::write(&record, campaign.record()).unwrap();
        // Dropped before the panic, or the world would print the chats and the log.
        drop(campaign);
        panic!("{failures:?} {breaches:#?}{stalls}\nThe chats and the log are in {}", record.display());
    }
}

impl Campaign {
    async fn new(seed: u64, world: World, disk: Option<Disk>, libfaketime: Option<String>) -> Self {
        let discord = Arc::new(Discord::start());
        let venues = [
            venue::open(&world, world.telegram.clone()),
            venue::open(&world, discord.clone()),
            venue::open(&world, Arc::new(Slack::start())),
            venue::open(&world, Arc::new(Feishu::start())),
        ];
        world.set("limits.daily_tokens", "0");
        world.set("limits.member_daily_tokens", "0");
        // Small, so that conversations are compacted.
        world.set("providers.fake.window", "16000");
        world.model.answer_by(script::answer);
        let (clock, chats) = (Clock::new(&world, libfaketime).await, venues.iter().flat_map(Chat::all_on));
        let (chats, rng, (faults, in_flight, stalls)) = (chats.collect(), Rng::with_seed(seed), Default::default());
        Self { disk, world, discord, venues, chats, clock, rng, requests: 0, faults, in_flight, stalls }
    }

    async fn run(&mut self, kills: usize) {
        // A platform's history is read back only for chats that are known.
        self.launch(self.clock.movable()).await;
        (0..self.chats.len()).for_each(|chat| self.ask(chat));
        self.settle(InFlight::OpenCalls).await;
        self.set_up_routines().await;
        self.world.stop().await;
        while self.kills() < kills {
            let goal = kills.min(self.kills() + KILLS_IN_A_ROUND);
            while self.kills() < goal {
                self.live_and_die().await;
            }
            self.jump_the_clock().await;
            self.leap_by_months().await;
            self.fill_the_disk().await;
            self.lose_and_find_the_log().await;
            println!("{} kills, {} messages{}", self.kills(), self.requests, self.stalls);
        }
        self.skip(Clock::longest_wait());
        self.launch(self.clock.fixed()).await;
        self.settle(InFlight::WaitingReminders).await;
        // People do not see a job's command, nor which of their messages a notice of parking is about.
        let deadline = Instant::now() + PATIENCE;
        while !(self.is_at_rest().await && self.audit().failures().is_empty()) && Instant::now() < deadline {
            self.settle(InFlight::WaitingReminders).await;
            tokio::time::sleep(20 * TICK).await;
        }
        self.go_on_without_the_log().await;
    }

    async fn is_at_rest(&self) -> bool {
        let status = self.world.json(&["status"]).await;
        let queues = ["waiting_messages", "open_calls", "awaiting_approval", "waiting_deliveries"];
        queues.iter().all(|queue| status["queue"][queue] == 0)
    }

    /// One run of the daemon. It is killed after so many model calls, so that the machine's speed matters little.
    async fn live_and_die(&mut self) {
        let mut env = self.clock.fixed();
        let mut calls = self.rng.usize(1..12);
        if self.kills().is_multiple_of(5) {
            // Work that is cut short six times in a row is parked, and would then test nothing more.
            calls += 25;
        } else if self.rng.bool() {
            let point = self.rng.choice(CRASH_POINTS).unwrap();
            env.push(("STEADYCLAW_CRASH_AT", format!("{point}:{}", self.rng.u8(1..4))));
            calls += 8;
        }
        self.start(env);
        let outage = (self.rng.u8(..20) == 0).then(|| self.venues[self.rng.usize(..4)].clone());
        self.work(calls / 2).await;
        if let Some(venue) = &outage {
            self.count(Fault::PlatformOutages);
            venue.server().go_down();
        }
        self.work(calls - calls / 2).await;
        tokio::time::sleep(Duration::from_micros(self.rng.u64(..10_000))).await;
        self.kill().await;
        outage.iter().for_each(|venue| venue.server().come_up());
        if self.kills() % 10 == 7 {
            self.damage_a_row();
        }
        match self.rng.u8(..20) {
            0 => self.let_hours_pass(),
            1 => self.jump(),
            _ => {}
        }
    }

    /// The clock jumps each way with work in flight, under the process if it can. That work must go on unprompted.
    async fn jump_the_clock(&mut self) {
        self.launch(self.clock.movable()).await;
        for _ in 0..2 {
            self.work(10).await;
            self.jump();
            if self.clock.library.is_some() {
                self.count(Fault::ClockJumpsWhileRunning);
            } else {
                self.kill().await;
                self.launch(self.clock.fixed()).await;
            }
        }
        self.settle(InFlight::OpenCalls).await;
        self.world.stop().await;
    }

    /// The disk fills under load until a write fails. Then the same process, or the next, must take up all its work.
    async fn fill_the_disk(&mut self) {
        if self.disk.is_none() {
            return;
        }
        self.launch(self.clock.fixed()).await;
        self.work(10).await;
        let (from, deadline) = (self.world.log().len(), Instant::now() + PATIENCE);
        while !self.world.log()[from..].contains("disk is full") {
            assert!(Instant::now() < deadline, "no write failed on the full disk");
            self.disk.iter().for_each(Disk::fill);
            self.work(3).await;
        }
        self.count(Fault::FullDisks);
        self.work(3).await;
        let is_killed = self.rng.bool();
        if is_killed {
            self.kill().await;
        }
        self.disk.iter().for_each(Disk::free);
        if is_killed {
            self.launch(self.clock.fixed()).await;
        }
        self.settle(InFlight::OpenCalls).await;
        self.world.stop().await;
    }

    fn start(&mut self, env: Vec<(&str, String)>) {
        self.world.launch(&env.iter().map(|(name, value)| (*name, &**value)).collect::<Vec<_>>());
    }

    /// Starts the daemon, and waits until every platform has heard from it.
    async fn launch(&mut self, env: Vec<(&str, String)>) {
        let from = self.world.log().len();
        self.start(env);
        let is_ready = || self.world.log()[from..].matches(" is connected as ").count() >= self.venues.len();
        crate::wait::until("every account to connect", is_ready).await;
    }

    /// Keeps people talking and platforms failing, until the model has had so many calls or the daemon has died.
    async fn work(&mut self, mut calls: usize) {
        self.world.model.forget_requests();
        // Everything may be waiting, for an outage to end or for room on the disk.
        let deadline = Instant::now() + Duration::from_secs(1);
        while calls > 0 && self.world.exit_status().is_none() && Instant::now() < deadline {
            (0..3).for_each(|_| self.disturb());
            tokio::time::sleep(TICK).await;
            calls = calls.saturating_sub(self.world.model.forget_requests());
        }
    }

    /// Something happens in one chat.
    fn disturb(&mut self) {
        let index = self.rng.usize(..self.chats.len());
        let (chat, rng) = (&mut self.chats[index], &mut self.rng);
        chat.look();
        chat.answer_a_question(rng);
        if !chat.has_room() {
            return;
        }
        let fault = match rng.u8(..100) {
            0..12 => {
                chat.repeat_an_event(rng);
                Fault::RepeatedEvents
            }
            12..16 if chat.ask_out_of_order(self.requests, rng) => {
                self.requests += 2;
                Fault::ReorderedEvents
            }
            16..18 => {
                chat.venue.spoil_next_send(Trouble::Outage);
                Fault::RefusedSends
            }
            18..21 => {
                chat.venue.spoil_next_send(Trouble::LostAnswer);
                Fault::SendsWhoseAnswerWasLost
            }
            _ => return self.ask(index),
        };
        self.count(fault);
    }

    fn ask(&mut self, chat: usize) {
        self.chats[chat].ask(self.requests, &mut self.rng);
        self.requests += 1;
    }

    /// By SIGKILL, unless it has met its crash point.
    async fn kill(&mut self) {
        if self.world.exit_status().is_some() {
            assert_eq!(self.world.ended().await, Some(137), "the daemon ended by itself");
            self.count(Fault::KillsAtACrashPoint);
        } else {
            self.world.kill();
            self.count(Fault::KillsBySignal);
        }
        self.chats.iter_mut().for_each(Chat::look);
        let stages: Vec<_> = self.chats.iter().flat_map(Chat::in_flight).map(|(_, stage)| stage).collect();
        stages.iter().for_each(|stage| *self.in_flight.entry(*stage).or_default() += 1);
        if stages.iter().any(|stage| *stage != InFlight::WaitingReminders) {
            self.count(Fault::KillsWithWorkInFlight);
        }
        self.skip(DOWNTIME);
    }

    /// People only answer questions, until nothing is left at the stage `last` or an earlier one.
    async fn settle(&mut self, last: InFlight) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            for chat in &mut self.chats {
                chat.look();
                chat.answer_a_question(&mut self.rng);
            }
            let open = self.chats.iter().flat_map(Chat::in_flight).filter(|(_, stage)| *stage <= last);
            let open: Vec<_> = open.map(|(request, stage)| (request.number, stage)).collect();
            if open.is_empty() {
                return;
            }
            if Instant::now() > deadline {
                let queue = self.world.run(&["queue"]).await.stdout;
                self.stalls += &format!("\nThese stood still after {} kills: {open:?}\n{queue}", self.kills());
                return self.chats.iter_mut().for_each(Chat::give_up_waiting);
            }
            tokio::time::sleep(5 * TICK).await;
        }
    }

    fn skip(&mut self, span: Duration) {
        self.venues.iter().for_each(|venue| venue.advance_clock(span));
        self.clock.skip(span);
    }

    /// The platforms forget their sessions and their keys against repeats.
    fn let_hours_pass(&mut self) {
        self.count(Fault::LongDowntimes);
        self.venues.iter().for_each(|venue| venue.let_hours_pass());
        self.discord.state().own.identifies = 0;
        self.clock.skip(HOURS);
    }

    fn jump(&mut self) {
        let is_backwards = self.clock.jump(&mut self.rng);
        self.count(if is_backwards { Fault::ClockJumpsBackwards } else { Fault::ClockJumpsForwards });
    }

    fn count(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
    }

    fn kills(&self) -> usize {
        [Fault::KillsBySignal, Fault::KillsAtACrashPoint].iter().filter_map(|fault| self.faults.get(fault)).sum()
    }

    fn audit(&self) -> Ledger {
        let actions = ["workspace", "scopes"].map(|folder| actions_below(&self.world.home().join(folder)));
        let mut ledger = Ledger::new(&actions.concat());
        self.chats.iter().for_each(|chat| ledger.audit(&chat.requests, &chat.texts(), chat.venue.may_repeat()));
        self.chats.iter().for_each(|chat| ledger.audit_routine(&chat.requests, &chat.due_runs));
        ledger
    }

    fn tally(&self) -> String {
        let mut lines = vec!["\nFaults:".to_owned()];
        lines.extend(self.faults.iter().map(|(fault, count)| row(fault, *count)));
        lines.push("\nIn flight, summed over the kills:".into());
        lines.extend(self.in_flight.iter().map(|(stage, count)| row(stage, *count)));
        lines.join("\n") + "\n"
    }

    fn record(&self) -> String {
        let mut record = String::new();
        for chat in &self.chats {
            writeln!(record, "--- {} {:?}", chat.venue.kind(), chat.place).unwrap();
            chat.requests.iter().for_each(|request| writeln!(record, "{request:?}").unwrap());
            for (index, text) in chat.texts().iter().enumerate() {
                writeln!(record, "{index}: {:?}", text.replace("xxxxxxxxxx", "")).unwrap();
            }
        }
        record + "--- the daemon's log\n" + &self.world.log()
    }
}

fn actions_below(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| actions_below(&entry.unwrap().path())).collect(),
        Err(_) if path.ends_with(script::ACTIONS) => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}
