//! A transaction on its way through a database's driver, and what happens when one row makes it fail.

use anyhow::{Context, Result};
use rusqlite::ErrorCode;
use tokio::sync::oneshot;

use super::faults::{Culprit, without_panic};
use super::{Shared, Tx, announce};
use crate::sql::Connection;
use crate::sync::locked;
use crate::{Audience, Signal};

/// The most rows that are parked for one transaction, so that the others get their turn. Its caller tries again.
const MAX_PARKED: usize = 64;

/// A transaction as a database's driver sees it.
pub(crate) trait Job: Send {
    /// Runs its statements, anew if it ran before, and returns its signals.
    fn run(&mut self, db: &mut dyn Connection) -> Result<&[Signal]>;

    /// Reports whether the last run was committed.
    fn finish(self: Box<Self>, committed: Result<()>);

    fn shared(&self) -> &Shared;
}

/// Boxed, or all that handles it would be compiled once for each of some hundred closures.
pub type Work<T> = Box<dyn Fn(&mut Tx) -> Result<T> + Send>;

struct Transaction<T> {
    work: Work<T>,
    ran: Option<(T, Vec<Signal>)>,
    reply: oneshot::Sender<Result<T>>,
    shared: Shared,
}

impl<T: Send> Job for Transaction<T> {
    fn run(&mut self, db: &mut dyn Connection) -> Result<&[Signal]> {
        let mut tx = Tx::over(db, self.shared.features);
        let value = without_panic(|| (self.work)(&mut tx))?;
        Ok(&self.ran.insert((value, tx.signals)).1)
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { ran, reply, shared, .. } = *self;
        let outcome = committed.and_then(|()| ran.context("a transaction was committed without running"));
        // Signals go out from here, so that they do even if the caller has stopped waiting.
        let outcome = outcome.map(|(value, signals)| {
            signals.into_iter().for_each(|signal| announce(&shared.signals, signal));
            value
        });
        if let Err(Err(error)) = reply.send(outcome) {
            tracing::warn!("a transaction failed after its caller left: {error:#}");
        }
    }

    fn shared(&self) -> &Shared {
        &self.shared
    }
}

/// Returns the job for `work`, and where its outcome will arrive.
pub(crate) fn job<T: Send + 'static>(work: Work<T>, shared: &Shared) -> (Box<dyn Job>, oneshot::Receiver<Result<T>>) {
    let (reply, outcome) = oneshot::channel();
    (Box::new(Transaction { work, ran: None, reply, shared: shared.clone() }), outcome)
}

/// Runs a job in a commit of its own. If it keeps failing on one row, that row is parked and the job runs again.
pub(crate) fn commit_alone(mut job: Box<dyn Job>, mut commit: impl FnMut(&mut dyn Job) -> Result<()>) {
    let (mut suspect, mut parked) = (None, Vec::new());
    let committed = loop {
        let Err(error) = commit(&mut *job) else { break Ok(()) };
        let culprit = error.downcast_ref::<Culprit>().filter(|it| parked.len() < MAX_PARKED && !parked.contains(*it));
        let Some(culprit) = culprit.cloned() else { break Err(error) };
        // A row gets a second chance, since it may only have lost a race with another node.
        if suspect.replace(culprit.clone()).as_ref() != Some(&culprit) {
            continue;
        }
        if let Err(why) = park(&culprit, &format!("{error:#}"), job.shared(), &mut commit) {
            break Err(why.context(format!("could not set aside {error:#}")));
        }
        parked.push(culprit);
    };
    job.finish(committed);
}

/// The fault may lie in the very chat that should hear of it, so the row is parked even if nobody can be told.
fn park(
    culprit: &Culprit,
    cause: &str,
    shared: &Shared,
    commit: &mut impl FnMut(&mut dyn Job) -> Result<()>,
) -> Result<()> {
    let mut attempt = |audience| {
        let (culprit, cause) = (culprit.clone(), cause.to_owned());
        let (mut parking, _outcome) = job(Box::new(move |tx| tx.park(&culprit, &cause, audience)), shared);
        commit(&mut *parking).map(|()| parking.finish(Ok(())))
    };
    let mut outcome = attempt(Audience::ChatAndOwner);
    for audience in [Audience::Owner, Audience::Nobody] {
        if outcome.as_ref().is_err_and(|error| !super::is_outage(error)) {
            let is_corrupt =
                outcome.as_ref().err().and_then(super::sqlite::code_of) == Some(ErrorCode::DatabaseCorrupt);
            if is_corrupt && audience == Audience::Nobody {
                locked(&shared.health).damage = Some(
                    "cannot answer: the store is damaged; stop steadyclaw and run `steadyclaw store repair`".into(),
                );
            }
            outcome = attempt(audience);
        }
    }
    outcome.inspect(|()| tracing::error!("parked {cause}"))
}
