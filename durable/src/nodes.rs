//! Running processes: their leases, their shares of the shards, and what happens to their work when they are gone.

use anyhow::Result;
use serde::Serialize;

use crate::clock::{Millis, SECOND};
use crate::sql::Json;
use crate::{Epoch, Signal, Tx};

pub const SHARDS: usize = 64;
/// Terminal sessions have a shard of their own, so that `chat` without a daemon takes on nobody else's work.
pub const TERMINAL_SHARD: usize = 0;
/// A node that has not renewed its lease for this long is taken for dead.
pub const LEASE: Millis = 8 * SECOND;

/// Why a node's claims are taken back.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Orderly,
    /// Whatever it was running may be the cause.
    Crash,
}

impl Tx<'_> {
    /// Starts a node. A guest serves a terminal only.
    pub fn register_node(&mut self, name: &str, guest: bool) -> Result<Epoch> {
        let lease_until = self.lock_nodes()? + LEASE;
        self.signal(Signal::Nodes);
        let add = "INSERT INTO nodes (name, guest, started_at, lease_until) VALUES (?1, ?2, ?3, ?4) RETURNING epoch";
        self.one(add, &[&name, &guest, &{ self.now }, &lease_until])
    }

    /// Extends a node's lease and evens out its share of the shards. False if it has been taken for dead.
    pub fn renew(&mut self, epoch: Epoch) -> Result<bool> {
        let lease_until = self.lock_nodes()? + LEASE;
        let renew = "UPDATE nodes SET lease_until = ?2 WHERE epoch = ?1 RETURNING guest";
        let Some(guest): Option<bool> = self.maybe(renew, &[&epoch, &lease_until])? else { return Ok(false) };
        let gained = if guest {
            self.execute("UPDATE shards SET owner = ?1 WHERE id = ?2 AND owner IS NULL", &[&epoch, &TERMINAL_SHARD])?
        } else {
            self.rebalance(epoch)?
        };
        if gained > 0 {
            self.signal(Signal::Rescan);
        }
        Ok(true)
    }

    /// A shard that is given up keeps its running work until that ends, so moving one interrupts nothing.
    fn rebalance(&mut self, epoch: Epoch) -> Result<usize> {
        let (nodes, elders, owned): (usize, usize, usize) = self.one(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE epoch < ?1), (SELECT COUNT(*) FROM shards WHERE owner = ?1)
             FROM nodes WHERE guest = 0",
            &[&epoch],
        )?;
        let share = SHARDS / nodes + usize::from(elders < SHARDS % nodes);
        if owned > share {
            let give_up =
                "UPDATE shards SET owner = NULL WHERE id IN (SELECT id FROM shards WHERE owner = ?1 LIMIT ?2)";
            self.execute(give_up, &[&epoch, &(owned - share)])?;
            self.signal(Signal::Nodes);
        }
        let take = "UPDATE shards SET owner = ?1 WHERE id IN (SELECT id FROM shards WHERE owner IS NULL LIMIT ?2)";
        self.execute(take, &[&epoch, &share.saturating_sub(owned)])
    }

    /// Recovers the work of every node whose lease has run out.
    pub fn evict_lapsed(&mut self) -> Result<()> {
        let now = self.lock_nodes()?;
        let lapsed = self.all("SELECT epoch FROM nodes WHERE lease_until < ?1", &[&now])?;
        lapsed.into_iter().try_for_each(|epoch| self.deregister_node(epoch, Exit::Crash))
    }

    /// Recovers the work of an earlier run without waiting for its lease: the one with this name and epoch, or all.
    pub fn evict_earlier(&mut self, only: Option<(&str, Epoch)>) -> Result<()> {
        let (name, epoch) = only.unzip();
        let earlier = "SELECT epoch FROM nodes WHERE name = COALESCE(?1, name) AND epoch = COALESCE(?2, epoch)";
        let mut earlier: Vec<Epoch> = self.all(earlier, &[&name, &epoch])?;
        // Only damage leaves a claim whose node has no row, and nothing else would ever release it.
        let unknown = "SELECT epoch FROM sessions WHERE epoch IS NOT NULL
                       UNION SELECT epoch FROM effects WHERE epoch IS NOT NULL
                       UNION SELECT epoch FROM deliveries WHERE epoch IS NOT NULL
                       UNION SELECT holder FROM accounts WHERE holder IS NOT NULL
                       UNION SELECT owner FROM shards WHERE owner IS NOT NULL
                       EXCEPT SELECT epoch FROM nodes";
        earlier.extend(self.all::<Epoch>(unknown, &[])?);
        earlier.into_iter().try_for_each(|epoch| self.deregister_node(epoch, Exit::Crash))
    }

    /// Ends an epoch: nothing that it claimed can be finished by it any more.
    pub fn deregister_node(&mut self, epoch: Epoch, exit: Exit) -> Result<()> {
        self.lock_nodes()?;
        self.execute("DELETE FROM nodes WHERE epoch = ?1", &[&epoch])?;
        self.execute("UPDATE shards SET owner = NULL WHERE owner = ?1", &[&epoch])?;
        self.execute("UPDATE accounts SET holder = NULL WHERE holder = ?1", &[&epoch])?;
        if exit == Exit::Crash {
            self.hold_suspects_back()?;
        }
        self.recover_deliveries(epoch, exit)?;
        self.recover_steps(epoch, exit)?;
        self.recover_calls(epoch, exit)?;
        self.tell_features(|feature, tx| feature.node_left(tx, epoch, exit))?;
        self.signal(Signal::Nodes);
        Ok(())
    }

    /// Whether the node may claim. If so it cannot be evicted until this transaction ends, so recovery sees the claims.
    pub fn node_is_alive(&mut self, epoch: Epoch) -> Result<bool> {
        let member = "SELECT epoch FROM nodes WHERE epoch = ?1 /* FOR KEY SHARE */";
        Ok(self.maybe::<Epoch>(member, &[&epoch])?.is_some())
    }

    pub fn report_gateway(&mut self, epoch: Epoch, state: &impl Serialize) -> Result<()> {
        self.execute("UPDATE nodes SET gateway = ?2 WHERE epoch = ?1", &[&epoch, &Json(state)]).map(drop)
    }

    /// Makes changes of membership take turns, and returns the time that leases go by.
    fn lock_nodes(&mut self) -> Result<Millis> {
        self.one::<i64>("SELECT version FROM migrations WHERE version = 1 /* FOR UPDATE */", &[])?;
        self.database_time()
    }

    pub fn database_time(&mut self) -> Result<Millis> {
        self.one(self.db.clock(), &[])
    }

    /// For a new store.
    pub fn create_shards(&mut self) -> Result<()> {
        (0..SHARDS).try_for_each(|shard| self.execute("INSERT INTO shards (id) VALUES (?1)", &[&shard]).map(drop))
    }
}
