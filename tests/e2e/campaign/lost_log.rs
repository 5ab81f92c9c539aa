//! SQLite's write-ahead log goes missing after a kill. A daemon that started without a word would show in the ledger.

use std::fs;

use super::people::InFlight;
use super::{Campaign, Fault};

const LOG: &str = "steadyclaw.db-wal";

impl Campaign {
    /// With work in flight. The log is found again, and then nothing may be missing.
    pub(super) async fn lose_and_find_the_log(&mut self) {
        self.launch(self.clock.fixed()).await;
        self.work(10).await;
        self.kill().await;
        if let Some(log) = self.lose_the_log().await {
            fs::write(self.world.home().join(LOG), log).unwrap();
        }
        self.launch(self.clock.fixed()).await;
        self.settle(InFlight::OpenCalls).await;
        self.world.stop().await;
    }

    /// Ends a daemon that is at rest. Without its log the store shows finished work as waiting, and none may repeat.
    pub(super) async fn go_on_without_the_log(&mut self) {
        self.world.kill();
        if self.lose_the_log().await.is_some() {
            self.world.cli(&["store", "repair"]).await;
        }
        self.launch(self.clock.fixed()).await;
        self.world.wait_for_status(|status| status["queue"]["waiting_deliveries"] == 0).await;
        assert!(self.is_at_rest().await, "work went on after a repair");
        self.world.stop().await;
    }

    /// Returns the log if it is missed. It is not on PostgreSQL, nor if the file happened to have all of it.
    async fn lose_the_log(&mut self) -> Option<Vec<u8>> {
        let path = self.world.home().join(LOG);
        let log = fs::read(&path).ok()?;
        fs::remove_file(path).unwrap();
        self.count(Fault::LostLogs);
        (self.world.run(&["status"]).await.code == Some(78)).then_some(log)
    }
}
