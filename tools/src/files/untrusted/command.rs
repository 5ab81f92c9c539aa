//! Tracks one shell command. It is untrusted if it has network access, was requested with untrusted text in view, or
//! touches an untrusted file, which the kernel reports. Every file that changed while it ran is then marked.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use super::list::Stamp;
use super::run_record::{RunRecord, Time, has_changed};
use super::watch::AccessWatcher;
use super::{Marks, assume_untrusted, folder_of, lock, own_folders};
use crate::{Caller, Capability, Output};

/// A stopped command gets this long to exit before its files are checked.
const EXIT_GRACE: Duration = Duration::from_secs(1);

/// A running command. A separate task tracks it, so that its files are marked even if the call is cancelled.
pub struct TrackedCommand {
    output: oneshot::Sender<String>,
    task: JoinHandle<io::Result<(String, bool)>>,
}

struct Tracker {
    caller: Caller,
    /// The paths beyond its scope that the command may read or write.
    paths: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    is_untrusted: bool,
    /// The watched untrusted files, as they were when the command started.
    known: HashMap<PathBuf, Stamp>,
    watch: Option<AccessWatcher>,
    began: Time,
    record: Option<RunRecord>,
}

impl TrackedCommand {
    /// The command must not start unless this succeeds.
    pub async fn begin(caller: Caller, needs: Vec<Capability>) -> io::Result<Self> {
        let tracker = spawn_blocking(move || Tracker::begin(caller, &needs)).await??;
        let (output, ended) = oneshot::channel();
        Ok(Self { output, task: tokio::spawn(tracker.follow(ended)) })
    }

    /// Returns the command's output, and whether the files that it used make that output untrusted.
    pub async fn end(self, output: String) -> io::Result<(String, bool)> {
        match self.output.send(output) {
            Ok(()) => self.task.await?,
            Err(output) => Ok((output, true)),
        }
    }
}

impl Caller {
    /// Runs a call to a program that is outside our sandbox and speaks for others, such as an MCP server, and marks
    /// the scope's files that changed meanwhile.
    pub async fn marking_changes(self, call: impl Future<Output = Output>) -> Output {
        let tracked = match TrackedCommand::begin(self, vec![Capability::Network]).await {
            Ok(tracked) => tracked,
            Err(error) => return Output::failed(format!("Not run, because I cannot track what it writes: {error}.")),
        };
        let output = call.await;
        // The record of the run then stays, and the next call marks the files.
        if let Err(error) = tracked.end(String::new()).await {
            tracing::warn!("could not mark the files that a server wrote: {error}");
        }
        output
    }
}

impl Tracker {
    fn begin(caller: Caller, needs: &[Capability]) -> io::Result<Self> {
        let (mut paths, mut writable) = (Vec::new(), Vec::from(own_folders(&caller)));
        for need in needs {
            if let Capability::Read(path) | Capability::Write(path) = need {
                paths.push(path.clone());
                writable.extend(matches!(need, Capability::Write(_)).then(|| path.clone()));
            }
        }
        let mut is_untrusted = caller.untrusted || needs.iter().any(|need| need.covers(&Capability::Network));
        let (mut known, mut watch) = (HashMap::new(), None);
        let watched = Marks::open(&caller, &paths).and_then(|mut marks| {
            marks.mark_received()?;
            if !is_untrusted {
                marks.mark_changes(None, &[])?;
                known = marks.reachable().collect();
                watch = (!known.is_empty()).then(|| AccessWatcher::new(known.keys())).transpose()?;
            }
            Ok(())
        });
        // The command runs even if the list is unusable, because it may be deleting the files that overfilled the list.
        is_untrusted |= watched.map_or_else(assume_untrusted, |()| false);
        let keys = writable.iter().map(|path| path.strip_prefix(&caller.home).unwrap_or(path).to_owned());
        let record = match lock(&caller)
            .and_then(|_lock| RunRecord::create(&folder_of(&caller), keys.collect(), is_untrusted))
        {
            // A command must be able to free a full disk.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => None,
            record => Some(record?),
        };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        let began = record.as_ref().map_or((now - 1, 0), |record| record.began);
        Ok(Self { caller, paths, writable, is_untrusted, known, watch, began, record })
    }

    async fn follow(mut self, mut ended: oneshot::Receiver<String>) -> io::Result<(String, bool)> {
        let output = tokio::select! {
            output = &mut ended => output,
            () = self.until_touched() => {
                // Other calls must learn at once that the files which this command writes are untrusted.
                self = spawn_blocking(|| self.become_untrusted()).await?;
                ended.await
            }
        };
        if output.is_err() {
            tokio::time::sleep(EXIT_GRACE).await;
        }
        let output = output.unwrap_or_default();
        let finish = move || {
            // See `read_is_untrusted` for why an untrusted context gets no answer.
            let wants_answer = !self.caller.untrusted;
            let is_untrusted = self.finish(&output).unwrap_or_else(assume_untrusted);
            (output, is_untrusted && wants_answer)
        };
        Ok(spawn_blocking(finish).await?)
    }

    /// Waits until the command touches an untrusted file, or until the watcher fails and we can no longer tell.
    async fn until_touched(&self) {
        let Some(watch) = &self.watch else { return std::future::pending().await };
        let touched = watch.until_touched(|file| self.known.contains_key(file)).await;
        touched.unwrap_or_else(|error| tracing::warn!("could not watch the untrusted files: {error}"));
    }

    fn become_untrusted(mut self) -> Self {
        (self.is_untrusted, self.watch) = (true, None);
        let renamed =
            lock(&self.caller).and_then(|_lock| self.record.iter_mut().try_for_each(RunRecord::make_untrusted));
        renamed
            .unwrap_or_else(|error| tracing::warn!("could not record that a command read an untrusted file: {error}"));
        self
    }

    /// If this fails, the run record stays, and the next call recovers it.
    fn finish(mut self, output: &str) -> io::Result<bool> {
        if let Some(watch) = self.watch.take() {
            // The watcher misses files that are read through a new hard link, and files in an unreadable folder.
            let is_unseen = |metadata: Metadata| metadata.is_dir() || has_changed(&metadata, self.began);
            self.is_untrusted |= watch.has_touched(|file| self.known.contains_key(file))?
                || self.known.keys().any(|file| file.symlink_metadata().is_ok_and(is_unseen));
        }
        let mut marks = Marks::open(&self.caller, &self.paths)?;
        if !self.is_untrusted {
            // Nobody watched the files that became untrusted while it ran, so it may have read them.
            if let Some(since) = marks.running_since {
                marks.mark_changes(Some(since), &self.writable)?;
            }
            self.is_untrusted = marks.reachable().any(|(path, stamp)| self.known.get(&path) != Some(&stamp));
        }
        let is_named = marks.are_named_in(output);
        marks.mark_changes(self.is_untrusted.then_some(self.began), &self.writable)?;
        self.record.map(RunRecord::remove).transpose()?;
        Ok(self.is_untrusted || is_named)
    }
}
