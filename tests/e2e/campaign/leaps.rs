//! A clock that leaps ahead by months, and the recurring jobs that must outlast that.

use std::time::{Duration, Instant};

use super::people::{Chat, InFlight};
use super::script::{Kind, PERIOD};
use super::{Campaign, Fault, TICK};
use crate::wait::PATIENCE;

impl Campaign {
    /// Each chat gets a job that recurs.
    pub(super) async fn set_up_routines(&mut self) {
        for chat in &mut self.chats {
            chat.ask_for(self.requests, Kind::Routine, &mut self.rng);
            self.requests += 1;
        }
        self.settle(InFlight::OpenCalls).await;
    }

    /// With work in flight, the clock leaps until the routines have run by it, and comes back. Every second leap
    /// is taken across kills, and the others under the process if they can be.
    pub(super) async fn leap_by_months(&mut self) {
        let is_live = self.clock.library.is_some()
            && self.faults.get(&Fault::ClockLeapsByMonths).is_none_or(|leaps| leaps % 2 == 0);
        self.launch(if is_live { self.clock.movable() } else { self.clock.fixed() }).await;
        self.work(10).await;
        self.count(Fault::ClockLeapsByMonths);
        self.chats.iter_mut().for_each(Chat::expect_a_run);
        self.clock.leap(&mut self.rng);
        self.follow_the_clock(is_live).await;
        self.wait_for_routines().await;
        self.work(10).await;

        self.clock.come_back();
        self.follow_the_clock(is_live).await;
        self.settle(InFlight::OpenCalls).await;
        self.world.stop().await;

        // A time that the clock has shown before may have had its run, so this one is new.
        self.clock.run_fastest();
        self.skip(PERIOD + Duration::from_secs(1));
        self.chats.iter_mut().for_each(Chat::expect_a_run);
        self.launch(self.clock.fixed()).await;
        self.wait_for_routines().await;
        self.world.stop().await;
    }

    async fn follow_the_clock(&mut self, is_live: bool) {
        if is_live {
            return self.count(Fault::ClockJumpsWhileRunning);
        }
        self.kill().await;
        self.launch(self.clock.fixed()).await;
    }

    /// The ledger counts those that do not come.
    async fn wait_for_routines(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.chats.iter().any(Chat::awaits_a_run) && Instant::now() < deadline {
            tokio::time::sleep(5 * TICK).await;
        }
        self.chats.iter_mut().for_each(Chat::stop_expecting);
    }
}
