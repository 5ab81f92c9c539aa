//! Channel accounts: which node holds each, where it has read to, and how it is doing.

use anyhow::Result;

use crate::{Epoch, Signal, Tx};

impl Tx<'_> {
    /// Takes an account that no node holds. False if one does, even this one.
    pub fn hold_account(&mut self, name: &str, epoch: Epoch) -> Result<bool> {
        let hold = "INSERT INTO accounts (name, holder) VALUES (?1, ?2)
                    ON CONFLICT (name) DO UPDATE SET holder = ?2, identity = NULL, trouble = NULL
                    WHERE accounts.holder IS NULL";
        Ok(self.node_is_alive(epoch)? && self.execute(hold, &[&name, &epoch])? == 1)
    }

    pub fn release_account(&mut self, name: &str, epoch: Epoch) -> Result<()> {
        self.signal(Signal::Nodes);
        self.execute("UPDATE accounts SET holder = NULL WHERE name = ?1 AND holder = ?2", &[&name, &epoch]).map(drop)
    }

    pub fn set_cursor(&mut self, account: &str, epoch: Epoch, cursor: &str) -> Result<()> {
        self.execute("UPDATE accounts SET cursor = ?3 WHERE name = ?1 AND holder = ?2", &[&account, &epoch, &cursor])
            .map(drop)
    }

    /// Records for `status` who the account is connected as, or why it is not.
    pub fn report_account(&mut self, account: &str, epoch: Epoch, health: Result<&str, &str>) -> Result<()> {
        self.execute(
            "UPDATE accounts SET identity = COALESCE(?3, identity), trouble = ?4 WHERE name = ?1 AND holder = ?2",
            &[&account, &epoch, &health.ok(), &health.err()],
        )
        .map(drop)
    }
}
