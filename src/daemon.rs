//! The running process: it holds the home folder, and keeps a node going until it is told to stop.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use channels::{Channel, ChannelConfig};
use futures_util::future::{try_join_all, try_join4};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::control::{self, Server};
use crate::engine::{Engine, Node};
use crate::home::Home;
use crate::ingress::{COMMANDS, Ingress, serve_account};
use crate::store::{Epoch, Exit, Store, Tx};
use crate::{clock, gateway, http};

/// Whatever has not ended this long after a request to stop is recovered at the next start, as after a crash.
const STOP_WITHIN: Duration = Duration::from_secs(8);
const HAND_OVER_WITHIN: Duration = Duration::from_secs(10);

/// Serves until SIGTERM or SIGINT.
pub async fn run(home: &Home, config: &Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Once caught, a limit on file size fails a write as a full disk does, and no longer kills the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let closing = CancellationToken::new();
    let serve =
        async { Daemon::start(home, config, take_home(home).await?, false, closing.clone()).await?.run().await };
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        closing.cancel();
        tokio::time::sleep(STOP_WITHIN).await;
    };
    tokio::select! {
        served = serve => served,
        () = stop => bail!("could not stop in good order; unfinished work goes on at the next start"),
    }
}

/// A terminal that is serving itself gives way; another daemon does not.
async fn take_home(home: &Home) -> Result<File> {
    home.create()?;
    let taken = || {
        let root = home.root().display();
        format!("steadyclaw is already running on {root}; stop it first, or set STEADYCLAW_HOME to another folder")
    };
    let take = async {
        loop {
            if let Some(lock) = home.try_lock("daemon")? {
                return Ok(lock);
            }
            ensure!(control::ask_to_hand_over(home).await?, taken());
            clock::sleep(20).await;
        }
    };
    tokio::time::timeout(HAND_OVER_WITHIN, take).await.map_err(|_| anyhow!(taken()))?
}

struct Account {
    name: String,
    config: ChannelConfig,
    channel: Arc<dyn Channel>,
}

pub struct Daemon {
    engine: watch::Sender<Arc<Engine>>,
    accounts: Vec<Account>,
    server: Server,
    /// The same at each start on this machine and home folder.
    name: String,
    guest: bool,
    epoch: Epoch,
    closing: CancellationToken,
    _lock: File,
}

impl Daemon {
    /// One that serves terminals only, and leaves the channels and their conversations alone.
    pub async fn start_as_guest(home: &Home, config: &Config, lock: File, closing: CancellationToken) -> Result<Self> {
        Self::start(home, config, lock, true, closing).await
    }

    pub async fn start(
        home: &Home,
        config: &Config,
        lock: File,
        guest: bool,
        closing: CancellationToken,
    ) -> Result<Self> {
        let accounts = config.channels.iter().filter(|_| !guest).map(open_account).collect::<Result<_>>()?;
        let store = Store::open(home, &config.store).await?;
        let engine = Arc::new(Engine::new(home, config, store)?);
        let name = node_name(home);

        let memory = engine.memory.clone();
        engine.store.transact(move |tx| memory.check_backend(tx)).await?;

        // We hold the home folder, so whoever ran on it before is dead, and no lease need run out. Cloned machines
        // share a name, so on a shared store the folder remembers which node that was.
        let epoch_file = engine.store.is_shared().then(|| home.root().join("epoch"));
        let last_epoch = epoch_file.as_ref().map(|file| fs::read_to_string(file).ok()?.parse().ok());
        let node = name.clone();
        let joined = engine.store.transact(move |tx| {
            tx.evict_earlier(last_epoch.map(|epoch| (node.as_str(), epoch.unwrap_or(0))))?;
            tx.reset_timers()?;
            join(tx, &node, guest)
        });
        let epoch = joined.await.context("could not write to the store")?;
        if let Some(file) = epoch_file {
            fs::write(&file, epoch.to_string()).with_context(|| format!("could not write {}", file.display()))?;
        }
        let server = Server::bind(home, guest, closing.clone())?;
        Ok(Self { engine: watch::Sender::new(engine), accounts, server, name, guest, epoch, closing, _lock: lock })
    }

    /// After a panic or a lost lease it goes on as a new node, whose start recovers the old one's work.
    pub async fn run(mut self) -> Result<()> {
        let store = self.engine.borrow().store.clone();
        while let Err(error) = self.serve().await {
            tracing::error!("this node starts afresh: {error:#}");
            let (spent, name, guest) = (self.epoch, self.name.clone(), self.guest);
            let rejoin = move |tx: &mut Tx| tx.leave(spent, Exit::Crash).and_then(|()| join(tx, &name, guest));
            self.epoch = store.persist("join the store again", rejoin).await;
        }
        let epoch = self.epoch;
        let left = store.transact(move |tx| tx.leave(epoch, Exit::Orderly)).await;
        left.context("could not record the stop; unfinished work goes on at the next start")
    }

    async fn serve(&self) -> Result<()> {
        tracing::info!(epoch = self.epoch, "running");
        let node = Node::new(self.engine.subscribe(), self.epoch);
        let accounts = self.accounts.iter().map(|Account { name, config, channel }| {
            serve_account(Ingress::new(node.clone(), name, config.clone()), channel.clone())
        });
        let gateway = async { if self.guest { Ok(()) } else { gateway::serve(&node).await } };
        try_join4(try_join_all(accounts), node.work(&self.closing), self.server.serve(&node), gateway).await.map(drop)
    }
}

pub fn node_name(home: &Home) -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), home.root().display())
}

fn join(tx: &mut Tx, name: &str, guest: bool) -> Result<Epoch> {
    let epoch = tx.join(name, guest)?;
    tx.renew(epoch).map(|_| epoch)
}

fn open_account((name, config): (&String, &ChannelConfig)) -> Result<Account> {
    let http = http::clients(config.proxy.as_deref()).map_err(anyhow::Error::msg)?;
    Ok(Account { name: name.clone(), config: config.clone(), channel: channels::open(name, config, http, COMMANDS)? })
}
