//! `backup` and `restore`

use std::path::PathBuf;

use anyhow::Result;

use super::output::{Output, listing, note, span};
use super::service::variables::see_as_the_service;
use crate::assistant::size;
use crate::backup::{Destination, Restored};
use crate::home::Home;
use crate::queue::QueueCounts;
use crate::{backup, clock};

#[derive(clap::Args)]
pub struct BackupFlags {
    /// The file to write, or a folder for it
    #[arg(default_value = ".")]
    path: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreFlags {
    /// A file that `backup` wrote
    file: PathBuf,
    /// Put the store in this empty PostgreSQL database
    #[arg(long, value_name = "URL")]
    store_url: Option<String>,
    /// Put the store in the home folder, though it was on PostgreSQL
    #[arg(long, conflicts_with = "store_url")]
    sqlite: bool,
}

pub async fn back_up(flags: &BackupFlags, home: &Home, out: Output) -> Result<()> {
    // Under cron there is no shell to have the variable that names the store.
    see_as_the_service(home)?;
    let backup = backup::back_up(home, &flags.path).await?;
    backup.left_out.iter().for_each(|what| note(format_args!("warning: left out {what}")));
    let (file, files, size) = (backup.file.display(), backup.files, size(backup.bytes));
    out.result(&backup, format!("Wrote {file}: {files} files, {size}.\nIt holds your keys and every conversation."))
}

pub async fn restore(flags: RestoreFlags, home: &Home, out: Output) -> Result<()> {
    let unnamed = if flags.sqlite { Destination::Sqlite } else { Destination::AsBefore };
    let restored = backup::restore(home, &flags.file, &flags.store_url.map_or(unnamed, Destination::Postgres)).await?;
    out.result(&restored, report(&restored))
}

/// A paragraph for the queues and one for the tasks, if there is anything in them.
pub fn what_was_set_aside(queue: &QueueCounts, paused: &[String]) -> Vec<String> {
    let mut parts = Vec::new();
    let QueueCounts { parked_messages, unknown_calls, parked_deliveries, .. } = *queue;
    if parked_messages + unknown_calls + parked_deliveries > 0 {
        parts.push(format!(
            "Set aside, since they may have been dealt with: {parked_messages} to answer, {unknown_calls} to run, \
             {parked_deliveries} to send. See `steadyclaw queue list`."
        ));
    }
    if !paused.is_empty() {
        parts.push(format!("Paused, until `cron resume` or `missions resume`:\n  {}", paused.join("\n  ")));
    }
    parts
}

fn report(Restored { taken_at, kept, queue, paused, people, devices, grants, admitted }: &Restored) -> String {
    let mut parts =
        vec![format!("Restored a backup that was taken {} ago.", span(clock::now().saturating_sub(*taken_at)))];
    parts.extend(kept.iter().map(|kept| format!("What the home folder held is now in {}.", kept.display())));
    parts.extend(what_was_set_aside(queue, paused));
    let people = people.iter().map(|it| [it.name.clone(), format!("pairing revoke {} {}", it.channel, it.id)]);
    let listed =
        admitted.iter().flat_map(|(key, ids)| ids.iter().map(move |id| [id.clone(), format!("take it out of {key}")]));
    let devices = devices.iter().map(|it| [it.name.clone(), format!("devices revoke {}", it.id)]);
    let grants = grants.iter().map(|it| [it.capability.to_string(), format!("grants revoke {}", it.id)]);
    let rights = listing(["PERSON, DEVICE OR GRANT", "TO END IT"], listed.chain(people).chain(devices).chain(grants));
    parts.extend(rights.map(|rights| format!("Check these again. Any that you revoked since are back:\n{rights}")));
    parts.push(
        "The config is the backup's too, with its keys. Stop any other daemon that has the same bots, and \
         then start this one."
            .into(),
    );
    parts.join("\n\n")
}
