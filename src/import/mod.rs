//! Moving in from OpenClaw. docs/openclaw.md says what becomes of each thing.
//!
//! Three rules hold throughout. The source is only read. A thing that cannot be carried is listed and costs nothing
//! else. And whatever is carried is noted in the store, so that a later run brings only what is new: it repeats
//! nothing, and undoes neither an edit nor a removal.

mod access;
mod accounts;
mod agents;
mod database;
mod files;
mod heartbeat;
mod history;
mod install;
mod jobs;
mod marks;
mod models;
mod report;
mod route;
mod servers;
#[cfg(test)]
mod tests;
mod transcript;
mod workspace;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use durable::Tx;
use toml_edit::{Key, Value};

use self::accounts::Directory;
use self::install::Install;
#[cfg(test)]
pub use self::marks::{list_imports, note_import};
pub use self::report::{Entry, Report};
use crate::config::{Draft, StoreConfig};
use crate::control::Admin;
use crate::home::Home;
use crate::storage;

const STOP_IT: &str = "`openclaw gateway stop`, and `openclaw gateway uninstall` so that it stays stopped";

/// One run.
struct Import<'a> {
    from: &'a Install,
    home: &'a Home,
    /// `None` in a dry run that finds no store.
    admin: Option<Admin>,
    /// Whether our daemon is running.
    is_served: bool,
    config: Draft,
    is_config_changed: bool,
    /// What this run and earlier ones have carried, each with its mark.
    ledger: HashMap<String, i64>,
    /// The part of the ledger that is not in the store yet.
    unsaved: Vec<(String, i64)>,
    /// The secrets that were met, as config.toml would have them.
    secrets: Vec<String>,
    report: Report,
}

pub async fn from_openclaw(folder: Option<PathBuf>, home: &Home, dry_run: bool) -> Result<Report> {
    let mut report = Report { dry_run, ..Report::default() };
    let from = &Install::open(folder, &mut report)?;
    ensure!(!home.root().starts_with(&from.root), "steadyclaw's home lies in OpenClaw's; set STEADYCLAW_HOME apart");
    (report.source, report.running) = (from.root.display().to_string(), from.running_process());
    let config = Draft::open(home)?;
    let has_store = !dry_run || storage::exists(home, &StoreConfig::load(home)?);
    let admin = if has_store { Some(Admin::open(home).await?) } else { None };
    let is_served = if let Some(admin) = &admin { admin.is_served().await? } else { false };
    // Our daemon would take up the bots at once, and the two would each get some of the messages.
    if let Some(process) = report.running.filter(|_| !dry_run) {
        ensure!(!is_served, "OpenClaw is running (process {process}) and holds its bots; stop it first: {STOP_IT}");
    }
    let _lock = (!dry_run).then(|| home.try_lock("import")?.context("another import is running")).transpose()?;
    let ((is_config_changed, ledger, unsaved), secrets) = (Default::default(), from.named_secrets());
    let mut import =
        Import { from, home, admin, is_served, config, is_config_changed, ledger, unsaved, secrets, report };
    import.run().await.context("the import broke off; run it again, which repeats nothing")?;
    Ok(import.report)
}

impl Import<'_> {
    async fn run(&mut self) -> Result<()> {
        self.ledger = self.look_up(marks::list_imports).await?;
        let mut agents = agents::roster(self.from);
        let models = self.carry_models(&agents);
        let directory = self.carry_accounts().await?;
        self.carry_agents(&mut agents, &models, &directory)?;
        self.carry_servers();
        agents.iter().for_each(|agent| self.carry_workspace(agent));
        self.save().await?;
        self.carry_jobs(&agents, &directory).await?;
        self.carry_history(&agents, &directory).await?;
        self.advise(&directory);
        Ok(())
    }

    /// With no store there is nothing to be found.
    async fn look_up<T: Default + Send + 'static>(
        &self,
        read: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match &self.admin {
            Some(admin) => admin.transact(read).await,
            None => Ok(T::default()),
        }
    }

    /// The store, unless this is a dry run.
    fn writer(&self) -> Option<&Admin> {
        self.admin.as_ref().filter(|_| !self.report.dry_run)
    }

    fn note(&mut self, key: String, mark: i64) {
        self.ledger.insert(key.clone(), mark);
        self.unsaved.push((key, mark));
    }

    /// The ledger comes second: after a crash between the two, the next run finds the settings and keeps them.
    async fn save(&mut self) -> Result<()> {
        let marks = std::mem::take(&mut self.unsaved);
        if self.is_config_changed && self.writer().is_some() {
            self.config.save()?;
        }
        let Some(admin) = self.writer() else { return Ok(()) };
        admin.transact(move |tx| marks.iter().try_for_each(|(key, mark)| marks::note_import(tx, key, *mark))).await
    }

    /// Carries one key or table of the config, and says whether it did. `make` gives its value, and a few words on it.
    fn set(&mut self, key: &str, make: impl FnOnce(&mut Self) -> Result<(Value, String)>) -> bool {
        let (entry, made) = (format!("config:{key}"), make(self));
        if self.ledger.contains_key(&entry) {
            return false;
        }
        if self.config.has(key) {
            self.report.keep(key, "config.toml has its own");
            return false;
        }
        let put = made.and_then(|(value, words)| self.config.put_checked(key, value).map(|()| words));
        let Some(words) = self.report.attempt(key, put) else { return false };
        self.report.carry(key, words);
        self.note(entry, 0);
        self.is_config_changed = true;
        true
    }

    /// Each id is added once, so one that the person takes out stays out.
    fn extend_list(&mut self, key: &str, ids: &[String]) -> Result<()> {
        let (present, mut added) = (self.config.list(key), Vec::new());
        for id in ids {
            let entry = format!("config:{key}:{id}");
            if !self.ledger.contains_key(&entry) {
                self.note(entry, 0);
                added.extend((!present.contains(id)).then_some(id.as_str()));
            }
        }
        added.iter().try_for_each(|id| self.config.push(key, *id))?;
        if !added.is_empty() {
            self.is_config_changed = true;
            self.report.carry(key, added.join(", "));
        }
        Ok(())
    }

    /// As [`Install::secret`], and the value is masked in the conversations.
    fn secret(&mut self, written: &serde_json::Value) -> Result<Option<String>> {
        let secret = self.from.secret(written)?;
        self.secrets.extend(secret.clone());
        Ok(secret)
    }

    /// A table of variables or headers, any of which may be a secret.
    fn secret_table(&self, written: &serde_json::Value) -> Result<Option<Value>> {
        let mut table = toml_edit::InlineTable::new();
        for (name, value) in files::fields(written) {
            table.extend(self.from.secret(value)?.map(|value| (name, value)));
        }
        Ok((!table.is_empty()).then(|| table.into()))
    }

    fn advise(&mut self, directory: &Directory) {
        let mut steps = Vec::new();
        if self.report.dry_run {
            steps.push("Run this again without --dry-run.".to_owned());
        }
        if !self.from.is_whole {
            steps.push("OpenClaw's config could not all be read. Mend it, and import again.".to_owned());
        }
        steps.extend(self.config.trouble().map(|why| format!("config.toml does not work yet: {why}.")));
        steps.extend(directory.advice_on_owners());
        steps.extend(directory.advice_on_groups());
        steps.push(match self.report.running {
            Some(process) => format!("OpenClaw is running (process {process}) and holds its bots. Stop it: {STOP_IT}."),
            None => format!("A bot can have only one listener, so keep OpenClaw off: {STOP_IT}."),
        });
        steps.push("Start with `steadyclaw run`.".into());
        self.report.next.splice(0..0, steps);
    }
}

/// A key of the config, with the quotes that its last part may need.
fn dotted(table: &str, name: &str) -> String {
    format!("{table}.{}", Key::new(name))
}

/// A table of those keys that have a value.
fn table<const N: usize>(keys: [(&str, Option<Value>); N]) -> toml_edit::InlineTable {
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// A name that can stand in a key, a path and a tool's name.
fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-")
}
