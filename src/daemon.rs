//! The running process: it holds the home folder, and keeps a node going until it is told to stop.

use std::fs::{self, File};
use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use durable::{Epoch, Exit, Store, Tx};
use futures_util::future::try_join4;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::assistant::answer_model_commands;
use crate::assistant::{Engine, Node};
use crate::config::Config;
use crate::control::Server;
use crate::home::Home;
use crate::ingress::{answer_queued, serve_accounts};
use crate::reload::Reloader;
use crate::storage::reserve;
use crate::{access, clock, control, gateway, heap, housekeeping, queue, storage, threads};

/// Whatever has not ended this long after a request to stop is recovered at the next start, as after a crash.
const STOP_WITHIN: Duration = Duration::from_secs(8);
const HAND_OVER_WITHIN: Duration = Duration::from_secs(10);
/// Each running conversation and each visitor of the gateway has a connection. A shell or a service starts with fewer.
const OPEN_FILES: u64 = 8192;

/// Serves until SIGTERM or SIGINT, or until its terminal is closed.
pub async fn run(home: &Home, config: &Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Once caught, a limit on file size fails a write as a full disk does, and no longer kills the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    allow_open_files()?;
    let closing = CancellationToken::new();
    let (hangups, terminal_closed) = (signal(SignalKind::hangup())?, terminal_closed()?);
    let serve = async {
        let daemon = Daemon::start(home, config, take_home(home).await?, false, closing.clone()).await?;
        daemon.run(Some(hangups)).await
    };
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, () = terminal_closed => {} }
        tracing::info!("stopping");
        closing.cancel();
        tokio::time::sleep(STOP_WITHIN).await;
    };
    tokio::select! {
        served = serve => served,
        () = stop => bail!("could not stop in good order; unfinished work goes on at the next start"),
    }
}

fn allow_open_files() -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(OPEN_FILES).min(maximum.unwrap_or(u64::MAX)));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).context("could not raise the limit on open files")
}

/// SIGHUP asks for a reload, but is also how a closed terminal ends what ran in it.
fn terminal_closed() -> Result<impl Future<Output = ()>> {
    let (mut hangups, had_terminal) = (signal(SignalKind::hangup())?, stderr().is_terminal());
    Ok(async move { while hangups.recv().await.is_some() && (!had_terminal || stderr().is_terminal()) {} })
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

pub struct Daemon {
    reloader: Reloader,
    server: Server,
    /// The same at each start on this machine and home folder.
    name: String,
    guest: bool,
    first_epoch: Epoch,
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
        let store = storage::open(home, &config.store).await?;
        let engine = Arc::new(Engine::new(home, config, store)?);
        let name = home.node_name();

        let memory = engine.memory.clone();
        engine.store.transact(move |tx| memory.check_backend(tx)).await?;

        // We hold the home folder, so whoever ran on it before is dead, and no lease need run out. Cloned machines
        // share a name, so on a shared store the folder remembers which node that was.
        let epoch_file = engine.store.is_shared().then(|| home.root().join("epoch"));
        let last_epoch = epoch_file.as_ref().map(|file| fs::read_to_string(file).ok()?.parse().ok());
        let (node, zone) = (name.clone(), engine.zone.clone());
        let accounts = engine.config.channels.clone();
        let joined = engine.store.transact(move |tx| {
            tx.evict_earlier(last_epoch.map(|epoch| (node.as_str(), epoch.unwrap_or_default())))?;
            housekeeping::reset_timers(tx)?;
            // Before any waiting message is answered, which must be in its sender's own scope.
            accounts.iter().try_for_each(|(account, access)| access::review_owners(tx, account, access))?;
            crate::tasks::resume_restored(tx, &zone, guest)?;
            crate::tasks::wake_jobs_of_former_zones(tx, &zone)?;
            join(tx, &node, guest)
        });
        let epoch = joined
            .await
            .map_err(storage::explain_damage)
            .context("could not start on the store; if it is damaged, run `steadyclaw store repair`")?;
        if let Some(file) = epoch_file {
            fs::write(&file, epoch.to_string()).with_context(|| format!("could not write {}", file.display()))?;
        }
        let reloader =
            Reloader { home: home.clone(), engines: watch::Sender::new(engine), trouble: Default::default() };
        let server = Server::bind(home, guest, reloader.trouble.subscribe(), closing.clone())?;
        Ok(Self { reloader, server, name, guest, first_epoch: epoch, closing, _lock: lock })
    }

    /// Reloads at each of `hangups`. A command that serves for a while has none, so that it ends with its terminal.
    pub async fn run(self, hangups: Option<Signal>) -> Result<()> {
        let store = self.reloader.engines.borrow().store.clone();
        tokio::select! {
            served = self.serve_until_closing(&store) => served,
            never = heap::trim_after_work(&store) => match never {},
            never = reserve::keep(&self.reloader.home, &store) => match never {},
            never = threads::keep_one() => match never {},
            never = self.reloader.run(hangups) => match never {},
        }
    }

    /// After a lost lease, or work that could not be parked, it goes on as a new node, whose start recovers the old one's work.
    async fn serve_until_closing(&self, store: &Store) -> Result<()> {
        let mut epoch = self.first_epoch;
        while let Err(error) = self.serve(epoch).await {
            tracing::error!("this node starts afresh: {error:#}");
            let (spent, name, guest) = (epoch, self.name.clone(), self.guest);
            let rejoin =
                move |tx: &mut Tx| tx.deregister_node(spent, Exit::Crash).and_then(|()| join(tx, &name, guest));
            epoch = store.persist("join the store again", rejoin).await?;
        }
        let left = store.transact(move |tx| tx.deregister_node(epoch, Exit::Orderly)).await;
        left.context("could not record the stop; unfinished work goes on at the next start")
    }

    async fn serve(&self, epoch: Epoch) -> Result<()> {
        tracing::info!(%epoch, "running");
        let node = Node::new(self.reloader.engines.subscribe(), epoch);
        node.store.persist_or_log("look for work that no queue holds", queue::find_strays).await;
        let accounts = async { if self.guest { Ok(()) } else { serve_accounts(&node).await } };
        let gateway = async { if self.guest { Ok(()) } else { gateway::serve(&node).await } };
        tokio::select! {
            served = try_join4(accounts, node.work(&self.closing), self.server.serve(&node), gateway) => served.map(drop),
            never = answer_queued(&node) => match never {},
            never = answer_model_commands(&node) => match never {},
        }
    }
}

fn join(tx: &mut Tx, name: &str, guest: bool) -> Result<Epoch> {
    let epoch = tx.register_node(name, guest)?;
    tx.renew(epoch).map(|_| epoch)
}
