//! Channel accounts: which node holds each, where it has read to, and how it is doing.

use anyhow::Result;
use channels::{Chat, MAX_KNOWN_CHATS};
use serde::Serialize;

use super::sql::row;
use super::{Epoch, Signal, Tx};

/// What the names of the terminal's accounts start with. Each open terminal has its own.
pub const TERMINAL: &str = "terminal";

row! {
    #[derive(Debug, Serialize)]
    pub struct AccountStatus {
        pub name: String,
        /// The node that holds it.
        pub node: Option<String>,
        /// Known once it has connected.
        pub identity: Option<String>,
        pub trouble: Option<String>,
    }
}

impl Tx<'_> {
    /// Takes an account that no node holds. False if one does, even this one.
    pub fn hold_account(&mut self, name: &str, epoch: Epoch) -> Result<bool> {
        let hold = "INSERT INTO accounts (name, holder) VALUES (?1, ?2)
                    ON CONFLICT (name) DO UPDATE SET holder = ?2, identity = NULL, trouble = NULL
                    WHERE accounts.holder IS NULL";
        Ok(self.is_member(epoch)? && self.execute(hold, &[&name, &epoch])? == 1)
    }

    pub fn release_account(&mut self, name: &str, epoch: Epoch) -> Result<()> {
        self.signal(Signal::Nodes);
        self.execute("UPDATE accounts SET holder = NULL WHERE name = ?1 AND holder = ?2", &[&name, &epoch]).map(drop)
    }

    pub fn cursor(&mut self, account: &str) -> Result<Option<String>> {
        self.one("SELECT cursor FROM accounts WHERE name = ?1", &[&account])
    }

    pub fn set_cursor(&mut self, account: &str, epoch: Epoch, cursor: &str) -> Result<()> {
        self.execute("UPDATE accounts SET cursor = ?3 WHERE name = ?1 AND holder = ?2", &[&account, &epoch, &cursor])
            .map(drop)
    }

    pub fn recent_chats(&mut self, account: &str) -> Result<Vec<Chat>> {
        let chats = self.all(
            "SELECT chat, thread, peer IS NULL FROM sessions WHERE account = ?1
             ORDER BY active_at DESC LIMIT ?2",
            &[&account, &MAX_KNOWN_CHATS],
        )?;
        Ok(chats.into_iter().map(|(at, in_group)| Chat { at, in_group }).collect())
    }

    /// Records for `status` who the account is connected as, or why it is not.
    pub fn report_account(&mut self, account: &str, epoch: Epoch, health: Result<&str, &str>) -> Result<()> {
        self.execute(
            "UPDATE accounts SET identity = COALESCE(?3, identity), trouble = ?4 WHERE name = ?1 AND holder = ?2",
            &[&account, &epoch, &health.ok(), &health.err()],
        )
        .map(drop)
    }

    /// The accounts that a node holds, terminals aside. One that listens well may still be unable to send.
    pub fn accounts(&mut self) -> Result<Vec<AccountStatus>> {
        self.all(
            "SELECT a.name, n.name, identity, COALESCE(trouble, (SELECT 'cannot send: ' || cause FROM deliveries
                WHERE account = a.name AND due_at IS NOT NULL AND failures > 1 LIMIT 1))
             FROM accounts a JOIN nodes n ON n.epoch = holder
             WHERE a.name NOT LIKE 'terminal%' ORDER BY a.name",
            &[],
        )
    }

    /// Records a key, and says whether it is new.
    pub fn first_time(&mut self, key: &str) -> Result<bool> {
        let record = "INSERT INTO seen (key, at) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.execute(record, &[&key, &{ self.now }])? == 1)
    }

    /// Carries a group's conversations over to its new id, unless that has its own already.
    pub fn move_chat(&mut self, account: &str, from: &str, to: &str) -> Result<()> {
        let origin = self.origin_of(account, from)?;
        self.execute(
            "INSERT INTO moves (account, chat, origin) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            &[&account, &to, &origin],
        )?;
        self.execute(
            "UPDATE sessions SET chat = ?3 WHERE account = ?1 AND chat = ?2
             AND NOT EXISTS (SELECT 1 FROM sessions WHERE account = ?1 AND chat = ?3)",
            &[&account, &from, &to],
        )
        .map(drop)
    }

    /// The id that a group had first.
    pub fn origin_of(&mut self, account: &str, chat: &str) -> Result<String> {
        let origin = self.maybe("SELECT origin FROM moves WHERE account = ?1 AND chat = ?2", &[&account, &chat])?;
        Ok(origin.unwrap_or_else(|| chat.to_owned()))
    }
}
