//! Lets whoever has just saved the config or a secret wait until the daemon has taken it up.

use tokio::sync::watch;

/// Requests are numbered, so that a reload which began before a request does not count as its answer.
#[derive(Clone, Default)]
pub struct Reloads {
    requested: watch::Sender<u64>,
    /// The last request that has been served, and why the files are not in force, if they are not.
    served: watch::Sender<(u64, Option<String>)>,
}

impl Reloads {
    /// Returns after the next reload. The error says why the daemon is not running on what the files say.
    pub async fn request(&self) -> Result<(), String> {
        self.requested.send_modify(|number| *number += 1);
        let (number, mut served) = (self.latest_request(), self.served.subscribe());
        let outcome = served.wait_for(|(served, _)| *served >= number).await.map_err(|error| error.to_string())?;
        outcome.1.clone().map_or(Ok(()), Err)
    }

    pub fn latest_request(&self) -> u64 {
        *self.requested.borrow()
    }

    /// Returns once there is a request after this one.
    pub async fn request_after(&self, number: u64) {
        // The channel cannot close, because `self` holds its sender.
        drop(self.requested.subscribe().wait_for(|requested| *requested > number).await);
    }

    pub fn mark_served(&self, number: u64, trouble: Option<String>) {
        self.served.send_replace((number, trouble));
    }
}
