//! What the running processes have recorded of themselves, their gateways and their accounts.

use std::net::SocketAddr;

use anyhow::Result;
use durable::sql::Json;
use durable::{Epoch, Tx, row};
use serde::{Deserialize, Serialize};

use crate::clock::Millis;

row! {
    #[derive(Debug, Serialize)]
    pub struct NodeStatus {
        pub epoch: Epoch,
        pub name: String,
        /// It serves a terminal only.
        pub guest: bool,
        pub started_at: Millis,
        pub shards: usize,
        #[serde(rename = "slices")]
        pub steps: usize,
        /// Whether its lease holds. On a store that is not shared, none is kept.
        pub leased: bool,
    }
}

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

/// How a node's gateway is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listening {
    Address(SocketAddr),
    /// Why it does not listen.
    Trouble(String),
}

impl Listening {
    pub fn address(&self) -> Option<SocketAddr> {
        if let Self::Address(address) = self { Some(*address) } else { None }
    }
}

pub fn list(tx: &mut Tx) -> Result<Vec<NodeStatus>> {
    let now = tx.database_time()?;
    tx.all(
        "SELECT epoch, name, guest, started_at, (SELECT COUNT(*) FROM shards WHERE owner = n.epoch),
                (SELECT COUNT(*) FROM sessions WHERE epoch = n.epoch), lease_until >= ?1
         FROM nodes n ORDER BY epoch",
        &[&now],
    )
}

/// Whether any node of a shared store is alive.
pub fn is_leased(tx: &mut Tx) -> Result<bool> {
    let now = tx.database_time()?;
    tx.one("SELECT EXISTS (SELECT 1 FROM nodes WHERE lease_until >= ?1)", &[&now])
}

pub fn gateway_of(tx: &mut Tx, epoch: Epoch) -> Result<Option<Listening>> {
    let state = tx.maybe("SELECT gateway FROM nodes WHERE epoch = ?1 AND gateway IS NOT NULL", &[&epoch])?;
    Ok(state.map(|Json(state)| state))
}

/// The accounts that a node holds, terminals aside. One that listens well may still be unable to send.
pub fn accounts(tx: &mut Tx) -> Result<Vec<AccountStatus>> {
    tx.all(
        "SELECT a.name, n.name, identity, COALESCE(trouble, (SELECT 'cannot send: ' || cause FROM deliveries
            WHERE account = a.name AND due_at IS NOT NULL AND failures > 1 LIMIT 1))
         FROM accounts a JOIN nodes n ON n.epoch = holder
         WHERE a.name NOT LIKE 'terminal%' ORDER BY a.name",
        &[],
    )
}

/// Where an account has read to.
pub fn cursor(tx: &mut Tx, account: &str) -> Result<Option<String>> {
    tx.one("SELECT cursor FROM accounts WHERE name = ?1", &[&account])
}
