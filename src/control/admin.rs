//! The store, for a command that may or may not have a daemon running beside it.

use anyhow::{Context, Result};
use durable::{Signal, Store, Tx};
use tempfile::TempDir;
use tokio::sync::broadcast::error::TryRecvError;

use super::{Request, connect};
use crate::config::StoreConfig;
use crate::home::Home;
use crate::nodes::Listening;
use crate::{nodes, storage};

pub struct Admin {
    home: Home,
    store: Store,
    /// Holds an empty store, in place of a home folder that does not exist.
    _stand_in: Option<TempDir>,
}

impl Admin {
    pub async fn open(home: &Home) -> Result<Self> {
        Ok(Self { home: home.clone(), store: storage::open(home, &StoreConfig::load(home)?).await?, _stand_in: None })
    }

    /// For a command that adds nothing to an empty store, and so has no reason to make a home folder.
    pub async fn visit(home: &Home) -> Result<Self> {
        if !matches!(home.root().try_exists(), Ok(false)) {
            return Self::open(home).await;
        }
        let stand_in = TempDir::new().with_context(|| format!("{} does not exist", home.root().display()))?;
        let Self { store, .. } = Self::open(&Home::at(stand_in.path())?).await?;
        Ok(Self { home: home.clone(), store, _stand_in: Some(stand_in) })
    }

    /// As [`Store::transact`], and a running daemon acts on the change at once.
    pub async fn transact<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + 'static,
    {
        let mut sent = self.store.signals();
        let value = self.store.transact(work).await?;
        let signals: Vec<_> = std::iter::from_fn(|| match sent.try_recv() {
            Ok(signal) => Some(signal),
            Err(TryRecvError::Lagged(_)) => Some(Signal::Rescan),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        })
        .collect();
        // A shared store wakes its nodes by itself.
        if !signals.is_empty() && !self.is_shared() {
            self.wake(signals).await.context("the change is stored, but the daemon was not told; restart it")?;
        }
        Ok(value)
    }

    /// Whether a process is serving this home folder. With a shared store, others may be running elsewhere.
    pub async fn is_served(&self) -> Result<bool> {
        Ok(connect(&self.home).await?.is_some())
    }

    /// The gateway of the daemon that is serving this home folder.
    pub async fn gateway(&self) -> Result<Option<Listening>> {
        let name = self.home.node_name();
        let latest = move |tx: &mut Tx| match nodes::list(tx)?.iter().rfind(|node| node.name == name) {
            Some(node) => nodes::gateway_of(tx, node.epoch),
            None => Ok(None),
        };
        if self.is_served().await? { self.store.transact(latest).await } else { Ok(None) }
    }

    /// What is changed through this wakes no daemon.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    async fn wake(&self, signals: Vec<Signal>) -> Result<()> {
        let Some((_, mut requests)) = connect(&self.home).await? else { return Ok(()) };
        requests.send(&Request::Wake(signals)).await
    }
}
