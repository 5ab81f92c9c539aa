//! Goes on with what is left of a store. If that cannot tell what was done, its work is set aside as after a restore.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use durable::Tx;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::{KEPT_BY_REPAIR, Scratch, folder_to_keep, keep_the_daemon_out, zone_of};
use crate::clock::Millis;
use crate::config::StoreConfig;
use crate::home::Home;
use crate::queue::QueueCounts;
use crate::storage::Losses;
use crate::{queue, storage, tasks};

#[derive(Serialize)]
pub struct Repaired {
    pub lost: Losses,
    pub last_activity: Millis,
    /// The folder with the former SQLite files.
    pub kept: Option<PathBuf>,
    pub queue: QueueCounts,
    pub paused: Vec<String>,
}

pub async fn repair(home: &Home) -> Result<Repaired> {
    let (config, zone) = (StoreConfig::load(home)?, zone_of(home));
    ensure!(storage::exists(home, &config), "there is no store in {}", home.root().display());
    let _lock = keep_the_daemon_out(home)?;
    let scratch = Scratch::take(home)?;
    // The search indexes may hold what the store has lost. They are made anew from it.
    if home.root().join("index").exists() {
        fs::rename(home.root().join("index"), scratch.folder.join("index")).context("cannot remove the indexes")?;
    }
    if config.url.is_some() {
        return storage::repair_postgres(home, &config, move |tx, lost| settle(tx, lost, &zone)).await;
    }
    let kept = folder_to_keep(home, KEPT_BY_REPAIR)?;
    let repaired = storage::repair_sqlite(home, &scratch.folder, &kept, |tx, lost| settle(tx, lost, &zone));
    // Only an empty folder can be removed.
    let kept = fs::remove_dir(&kept).is_err().then_some(kept);
    Ok(Repaired { kept, ..repaired.context("could not repair the store")? })
}

fn settle(tx: &mut Tx, lost: Losses, zone: &TimeZone) -> Result<Repaired> {
    let (last_activity, mut paused) = (storage::last_activity(tx)?, Vec::new());
    if lost.hide_what_was_done() {
        storage::set_all_aside(tx, last_activity)?;
        paused = tasks::settle_restored(tx, zone)?;
    }
    Ok(Repaired { lost, last_activity, kept: None, queue: queue::queue_counts(tx)?, paused })
}
