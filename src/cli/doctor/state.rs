//! The checks of what is stored: the store itself, the search indexes, and what the daemon has recorded there.

use std::rc::Rc;

use anyhow::Result;
use tokio::sync::OnceCell;
use tools::Role;

use super::Check;
use super::finding::{Finding, Level};
use crate::cli::status;
use crate::config::{Config, ConfigError};
use crate::control::Admin;
use crate::home::Home;
use crate::memory::{Indexing, Memories};
use crate::store::Store;

const RESTORE: &str = "stop steadyclaw, copy the home folder, and bring back a backup with `steadyclaw restore`";

pub fn checks<'a>(home: &'a Home, config: Option<&'a Config>) -> Vec<Check<'a>> {
    let opened = Rc::new(OnceCell::new());
    // A store that does not open is reported once, and the checks that need it say nothing.
    let open = async move || opened.get_or_init(|| async { Rc::new(Admin::open(home).await) }).await.clone();
    let is_shared = config.is_some_and(|config| config.store.url.is_some());
    let fix = if is_shared { "check that the database is up, and store.url" } else { RESTORE };
    let (for_index, for_daemon) = (open.clone(), open.clone());
    vec![
        Check::new("store", fix, async move {
            match &*open().await {
                Ok(admin) if admin.is_shared() => Ok(vec![Finding::ok("PostgreSQL answers")]),
                Ok(_) => Store::verify_file(home).await.map(|()| vec![Finding::ok("the SQLite file is sound")]),
                Err(error) if error.is::<ConfigError>() => Ok(Vec::new()),
                Err(error) => Ok(vec![Finding::explained(Level::Failure, &format!("{error:#}"), fix)]),
            }
        }),
        Check::new("memory", "run `steadyclaw memory reindex`", async move {
            match (&*for_index().await, config) {
                (Ok(admin), Some(config)) => memory(admin, home, config).await,
                _ => Ok(Vec::new()),
            }
        }),
        Check::new("daemon", "restart steadyclaw", async move {
            match (&*for_daemon().await, config) {
                (Ok(admin), Some(config)) => daemon(admin, home, config).await,
                _ => Ok(Vec::new()),
            }
        }),
    ]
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

async fn daemon(admin: &Admin, home: &Home, config: &Config) -> Result<Vec<Finding>> {
    let (status, people) = (status::read(admin, home).await?, admin.transact(|tx| tx.people()).await?);
    let mut faults = Vec::new();
    if !status.running && !config.channels.is_empty() {
        let fix = "`steadyclaw service install` keeps it running, and `steadyclaw run` runs it here";
        faults.push(Finding::warning("it is not running, so no chat is answered", fix));
    }
    // Such as a rival's polling, which only the process that listens can notice.
    for account in &status.channels {
        let explain = |why| Finding::explained(Level::Failure, &format!("{}: {why}", account.name), "see its log");
        faults.extend(account.trouble.as_ref().map(explain));
    }
    let has_owner = people.iter().any(|person| person.role == Role::Owner)
        || config.channels.values().any(|account| !account.owners.is_empty());
    if let Some(name) = config.channels.keys().next().filter(|_| !has_owner) {
        let fix = format!("write to the bot, then run `steadyclaw pairing approve {name} CODE --owner`");
        faults.push(Finding::warning("no chat account is the owner's", fix));
    }
    let fix = "`steadyclaw queue list` shows them, to retry or discard";
    faults.extend(status.stuck().map(|stuck| Finding::warning(format!("stuck: {stuck}"), fix)));
    Ok(Finding::or_ok(faults, if status.running { "it is running" } else { "none is needed without a channel" }))
}
