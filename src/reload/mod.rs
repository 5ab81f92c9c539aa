//! Takes up a changed `config.toml` by replacing the engine. Nothing that is running is stopped: each step and call
//! has its own engine, and whatever lasts longer waits for [`crate::assistant::Node::outlives`].

mod watcher;

use std::convert::Infallible;
use std::future::pending;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use channels::Purpose;
use durable::{Delivery, Tx};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use self::watcher::ConfigWatcher;
use crate::assistant::Engine;
use crate::config::Config;
use crate::conversations;
use crate::home::Home;
use crate::quoting::abridged;

/// A file is read once it has been left alone for this long, since some programs save in several steps.
const SETTLE: Duration = Duration::from_millis(100);

/// Why the daemon is not running on what the file says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// The former config is in force.
    Refused(String),
    /// All is in force but this key.
    NeedsRestart(String),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Refused(why) => write!(out, "the daemon keeps its former config: {why}"),
            Self::NeedsRestart(key) => write!(out, "the daemon keeps its former {key} until it is restarted"),
        }
    }
}

pub struct Reloader {
    pub home: Home,
    pub engines: watch::Sender<Arc<Engine>>,
    pub trouble: watch::Sender<Option<Trouble>>,
}

impl Reloader {
    /// Reloads at each save, each hangup and each request.
    pub async fn run(&self, mut hangups: Option<Signal>) -> Infallible {
        // Watching begins late, so that neither a start nor one quick `chat -m` pays for it.
        tokio::time::sleep(SETTLE).await;
        let (mut watcher, mut got_hangup) =
            (ConfigWatcher::new([self.home.config_file(), self.home.secrets_file()]), false);
        let reloads = self.engines.borrow().reloads.clone();
        loop {
            watcher.rewatch();
            let request = reloads.latest_request();
            if got_hangup || self.trouble.borrow().is_some() || !self.engines.borrow().config.is_as_saved(&self.home) {
                // Boxed, because it is rare and large.
                Box::pin(self.reload()).await;
            }
            reloads.mark_served(request, self.trouble.borrow().as_ref().map(Trouble::to_string));
            got_hangup = tokio::select! {
                () = reloads.request_after(request) => false,
                () = watcher.saved() => false,
                _ = async { if let Some(hangups) = &mut hangups { hangups.recv().await } else { pending().await } } => true,
            };
            watcher.settle().await;
        }
    }

    async fn reload(&self) {
        let trouble = self
            .replace_engine()
            .await
            .unwrap_or_else(|error| Some(Trouble::Refused(self.engines.borrow().mask(format!("{error:#}")))));
        let former = self.trouble.send_replace(trouble.clone());
        match &trouble {
            Some(trouble) => tracing::warn!("{trouble}"),
            None => tracing::info!("reloaded the config"),
        }
        // An editor that saves as its user types makes many mistakes in a row, and the owner hears of the first.
        if trouble.as_ref().map(discriminant) != former.as_ref().map(discriminant) {
            let (store, notice) = (self.engines.borrow().store.clone(), notice(trouble.as_ref()));
            store
                .persist_or_log("tell the owner about the config", move |tx| {
                    conversations::tell_owner(tx, notice.clone())
                })
                .await;
        }
    }

    async fn replace_engine(&self) -> Result<Option<Trouble>> {
        let (former, mut config) = (self.engines.borrow().clone(), Config::load(&self.home)?);
        let wanted = std::mem::replace(&mut config.store, former.config.store.clone());
        let [wanted, in_use] =
            [&wanted, &config.store].map(|store| store.url.as_ref().map(ExposeSecret::expose_secret));
        let trouble = (wanted != in_use).then(|| Trouble::NeedsRestart("store.url".into()));

        let (store, engine) = (former.store.clone(), Arc::new(former.successor(&config)?));
        let memory = engine.memory.clone();
        let check =
            move |tx: &mut Tx| memory.check_backend(tx).map(Ok).or_else(|it| crate::memory::refusal(it).map(Err));
        store.persist("check the memory's backend", check).await?.map_err(anyhow::Error::msg)?;
        let zone = engine.zone.clone();
        self.engines.send_replace(engine);
        store
            .persist_or_log("move jobs to the time zone", move |tx| crate::tasks::wake_jobs_of_former_zones(tx, &zone))
            .await;
        store.persist_or_log("take up what waited for the config", |tx| tx.end_waits()).await;
        Ok(trouble)
    }
}

fn notice(trouble: Option<&Trouble>) -> Delivery {
    let text = match trouble {
        Some(Trouble::Refused(why)) => format!(
            "`config.toml` has a mistake, so I go on with the former settings. I will say when it is fixed.\n{}",
            abridged(why)
        ),
        Some(Trouble::NeedsRestart(key)) => {
            format!("The new `{key}` in `config.toml` needs a restart. The rest of the file is in force.")
        }
        None => "`config.toml` is in force again.".into(),
    };
    Delivery::new(Purpose::Notice, text)
}
