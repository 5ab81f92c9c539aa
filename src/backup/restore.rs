//! Makes a backup the home folder's content. All that can go wrong is done in a scratch folder first.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use durable::Tx;
use jiff::tz::TimeZone;
use serde::Serialize;
use toml_edit::Key;

use super::unpack::unpack;
use super::{KEPT_BY_RESTORE, Scratch, folder_to_keep, is_fixture, keep_the_daemon_out, names_in, zone_of};
use crate::access::Person;
use crate::approvals::GrantEntry;
use crate::clock::Millis;
use crate::config::{Draft, StoreConfig};
use crate::devices::Device;
use crate::home::{Home, SQLITE_FILE};
use crate::queue::QueueCounts;
use crate::{access, approvals, devices, queue, storage, tasks};

/// Where the store goes.
pub enum Destination {
    /// Where the backup's config says.
    AsBefore,
    Sqlite,
    Postgres(String),
}

#[derive(Serialize)]
pub struct Restored {
    pub taken_at: Millis,
    /// The folder with all that the home held before.
    pub kept: Option<PathBuf>,
    pub queue: QueueCounts,
    pub paused: Vec<String>,
    /// These four have the rights that they had then, even if those have been taken away since.
    pub people: Vec<Person>,
    pub devices: Vec<Device>,
    pub grants: Vec<GrantEntry>,
    /// The people and groups that the config lets in, by the key that lists them.
    pub admitted: BTreeMap<String, Vec<String>>,
}

pub async fn restore(home: &Home, file: &Path, destination: &Destination) -> Result<Restored> {
    home.create()?;
    let _lock = keep_the_daemon_out(home)?;
    let scratch = Scratch::take(home)?;
    let staged = Home::at(&scratch.folder)?;
    let restored = stage(&staged, file, destination).await;
    let restored = restored.with_context(|| format!("nothing was changed: cannot restore {}", file.display()))?;
    let kept = exchange(home, &staged).context("the restore stopped half-way, and nothing is lost; run it again")?;
    Ok(Restored { kept, ..restored })
}

async fn stage(staged: &Home, file: &Path, destination: &Destination) -> Result<Restored> {
    let taken_at = unpack(file, staged.root())?.taken_at;
    let mut config = Draft::open(staged)?;
    if !matches!(destination, Destination::AsBefore) {
        match destination {
            Destination::Postgres(url) => config.put("store.url", url)?,
            _ => config.remove("store", "url")?,
        }
        config.save()?;
    }
    let store = StoreConfig::load(staged)?;
    let (snapshot, zone) = (staged.root().join(SQLITE_FILE), zone_of(staged));
    let restored = storage::amend(&snapshot, |tx| settle(tx, taken_at, &zone, admitted_by(&config)))?;
    if store.url.is_some() {
        let advice = "its config names a PostgreSQL database, which must be empty; choose another with --store-url, \
                      or do without one with --sqlite";
        storage::move_to_postgres(staged, &store).await.context(advice)?;
        fs::remove_file(snapshot)?;
    }
    Ok(restored)
}

fn admitted_by(config: &Draft) -> BTreeMap<String, Vec<String>> {
    let lists =
        |name: String| ["owners", "allow_from", "groups"].map(|list| format!("channels.{}.{list}", Key::new(&name)));
    let keys = config.names("channels").into_iter().flat_map(lists);
    keys.map(|key| (key.clone(), config.list(&key))).filter(|(_, ids)| !ids.is_empty()).collect()
}

fn settle(tx: &mut Tx, taken_at: Millis, zone: &TimeZone, admitted: BTreeMap<String, Vec<String>>) -> Result<Restored> {
    storage::set_all_aside(tx, taken_at)?;
    storage::skip_ids_on_sqlite(tx)?;
    let paused = tasks::settle_restored(tx, zone)?;
    let (people, devices, grants) = (access::list_people(tx)?, devices::list_devices(tx)?, approvals::list_grants(tx)?);
    Ok(Restored { taken_at, kept: None, queue: queue::queue_counts(tx)?, paused, people, devices, grants, admitted })
}

/// Entry by entry, since the home folder may be a mount point. The config leaves first and arrives last, so no daemon
/// starts on a mixture.
fn exchange(home: &Home, staged: &Home) -> Result<Option<PathBuf>> {
    let config_first = |folder: &Home| {
        let mut names = names_in(folder.root())?;
        names.retain(|name| !is_fixture(name));
        names.sort_by_key(|name| folder.root().join(name) != folder.config_file());
        anyhow::Ok(names)
    };
    let _lock = Draft::lock(home)?;
    let former = config_first(home)?;
    let mut kept = None;
    if !former.is_empty() {
        let folder = folder_to_keep(home, KEPT_BY_RESTORE)?;
        former.iter().try_for_each(|name| fs::rename(home.root().join(name), folder.join(name)))?;
        kept = Some(folder);
    }
    config_first(staged)?
        .iter()
        .rev()
        .try_for_each(|name| fs::rename(staged.root().join(name), home.root().join(name)))?;
    fs::File::open(home.root())?.sync_all()?;
    Ok(kept)
}
