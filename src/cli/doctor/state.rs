//! The checks of what is stored: the store itself, the search indexes, and what the daemon has recorded there.

use anyhow::{Result, bail, ensure};
use durable::OWNER;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

use super::Check;
use super::finding::{Finding, Level};
use crate::cli::status;
use crate::config::{Config, ConfigError};
use crate::control::Admin;
use crate::home::Home;
use crate::memory::{Indexing, Memories};
use crate::nodes::Listening;
use crate::reload::Trouble;
use crate::{access, http, storage};

const RESTORE: &str = "stop steadyclaw, copy the home folder, and bring back a backup with `steadyclaw restore`";

/// The store, opened once for all the checks that need it.
pub struct Stored<'a> {
    home: &'a Home,
    config: Option<&'a Config>,
    admin: OnceCell<Result<Admin>>,
}

impl<'a> Stored<'a> {
    pub fn new(home: &'a Home, config: Option<&'a Config>) -> Self {
        Self { home, config, admin: OnceCell::new() }
    }

    pub fn checks(&self) -> [Check<'_>; 4] {
        let is_shared = self.config.is_some_and(|config| config.store.url.is_some());
        let fix = if is_shared { "check that the database is up, and store.url" } else { RESTORE };
        [
            Check::new("store", fix, self.store()),
            Check::new("memory", "run `steadyclaw memory reindex`", self.once_open(memory)),
            Check::new("gateway", "restart steadyclaw", self.once_open(gateway)),
            Check::new("daemon", "restart steadyclaw", self.once_open(daemon)),
        ]
    }

    async fn open(&self) -> &Result<Admin> {
        self.admin.get_or_init(|| Admin::open(self.home)).await
    }

    async fn store(&self) -> Result<Vec<Finding>> {
        match self.open().await {
            Ok(admin) if admin.is_shared() => Ok(vec![Finding::ok("PostgreSQL answers")]),
            Ok(_) => storage::verify_file(self.home).await.map(|()| vec![Finding::ok("the SQLite file is sound")]),
            Err(error) if error.is::<ConfigError>() => Ok(Vec::new()),
            Err(error) => bail!("{error:#}"),
        }
    }

    /// A config or a store that fails is reported once, and what needs it says nothing.
    async fn once_open(
        &self,
        check: impl AsyncFn(&Admin, &Home, &Config) -> Result<Vec<Finding>>,
    ) -> Result<Vec<Finding>> {
        match (self.open().await, self.config) {
            (Ok(admin), Some(config)) => check(admin, self.home, config).await,
            _ => Ok(Vec::new()),
        }
    }
}

async fn memory(admin: &Admin, home: &Home, config: &Config) -> Result<Vec<Finding>> {
    let memories = Memories::new(home, config, admin.store().clone(), Indexing::Here)?;
    let checked = memories.clone();
    admin.transact(move |tx| checked.check_backend(tx)).await?;
    Ok(vec![match memories.verify_indexes().await? {
        (0, _) => Finding::ok("no search index is needed yet"),
        (_, 0) => Finding::ok("the search indexes are sound"),
        (all, damaged) => Finding::failure(
            format!("damaged search indexes: {damaged} of {all}"),
            "`steadyclaw memory reindex` makes them anew from the store",
        ),
    }])
}

async fn gateway(admin: &Admin, _: &Home, Config { gateway, .. }: &Config) -> Result<Vec<Finding>> {
    let listen = &gateway.listen;
    let address = match admin.gateway().await? {
        Some(Listening::Address(address)) => address,
        Some(Listening::Trouble(trouble)) => bail!("it {trouble}"),
        None => {
            return Ok(vec![match TcpListener::bind(listen).await {
                Ok(_) => Finding::ok(format!("{listen} is free for it")),
                Err(error) => Finding::failure(
                    format!("it cannot listen on {listen}: {error}"),
                    "free the port, or change gateway.listen",
                ),
            }]);
        }
    };
    let url = gateway.base_url(Some(address));
    let ask = async {
        let client = http::client(None).map_err(anyhow::Error::msg)?;
        let answer = client.get(format!("{url}/healthz")).send().await.map_err(reqwest::Error::without_url)?;
        let status = answer.status();
        let health: Value = answer.json().await.unwrap_or_default();
        // The way to it is sound then, and the daemon's check names the trouble.
        if health["error"]["code"] == "service_unavailable" {
            return Ok(());
        }
        ensure!(status.is_success(), "HTTP {status}");
        ensure!(health["status"] == "ok", "another site answers there");
        Ok(())
    };
    Ok(vec![match ask.await {
        Ok(()) => Finding::ok(format!("it answers at {url}")),
        // Some networks cannot reach their own public address from within.
        Err(error) => Finding::fault(
            gateway.url.is_none(),
            format!("it does not answer at {url}: {}", error.root_cause()),
            format!("see that gateway.url and any proxy or firewall lead to {address}"),
        ),
    }])
}

async fn daemon(admin: &Admin, home: &Home, config: &Config) -> Result<Vec<Finding>> {
    let status = status::read(admin, home).await?;
    let mut faults = Vec::new();
    if !status.running && !config.channels.is_empty() {
        let fix = "`steadyclaw service install` keeps it running, and `steadyclaw run` runs it here";
        faults.push(Finding::warning("it is not running, so no chat is answered", fix));
    }
    if let Some(trouble) = &status.trouble {
        faults.push(Finding::explained(Level::Failure, &format!("it {trouble}"), "see its log"));
    }
    // The file loads here, so a daemon that refuses it most likely lacks a variable.
    if let Some(trouble) = &status.reload_trouble {
        let fix = "restart it from this shell, which for a service is `steadyclaw service install`";
        faults.push(Finding::fault(matches!(trouble, Trouble::Refused(_)), trouble.to_string(), fix));
    }
    // Such as a rival's polling, which only the process that listens can notice.
    for account in &status.channels {
        let explain = |why| Finding::explained(Level::Failure, &format!("{}: {why}", account.name), "see its log");
        faults.extend(account.trouble.as_ref().map(explain));
    }
    let mut has_owner = false;
    for (name, access) in &config.channels {
        let (account, access) = (name.clone(), access.clone());
        let owners =
            Vec::from_iter(admin.transact(move |tx| access::load_owners(tx, &account, &access)).await?.people());
        has_owner |= !owners.is_empty();
        if let Some((id, _)) = owners.first().filter(|_| owners.iter().all(|(_, person)| person != OWNER)) {
            let fix = format!("if {id} is your own id, run `steadyclaw pairing first {name} {id}`");
            faults.push(Finding::warning(format!("no owner on {name} has the terminal's memory and notices"), fix));
        }
    }
    if let Some(name) = config.channels.keys().next().filter(|_| !has_owner) {
        let fix = format!("write to the bot, then run `steadyclaw pairing approve {name} CODE --owner`");
        faults.push(Finding::warning("no chat account is the owner's", fix));
    }
    let fix = "`steadyclaw queue list` shows them, to retry or discard";
    faults.extend(status.stuck().map(|stuck| Finding::warning(format!("stuck: {stuck}"), fix)));
    Ok(Finding::or_ok(faults, if status.running { "it is running" } else { "none is needed without a channel" }))
}
