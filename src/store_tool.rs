//! What a feature implements to give the model a tool.

use anyhow::Result;
use durable::{ClaimedCall, Tx};
use futures_util::future::BoxFuture;
use tools::{Caller, Intent, Invocation, Output, Spec};

/// A tool that commits together with its result, and so never has an unknown outcome.
pub trait StoreTool: Send + Sync {
    fn spec(&self) -> &Spec;

    /// As [`tools::Tool::offered_to`].
    fn is_offered_to(&self, _caller: &Caller) -> bool {
        true
    }

    /// As [`tools::Tool::prepare`].
    fn prepare(&self, arguments: &str, caller: &Caller) -> Result<Prepared, String>;
}

pub struct Prepared {
    pub intent: Intent,
    pub work: Work,
}

pub enum Work {
    Outside(BoxFuture<'static, Output>),
    /// A server takes it over, and calls back.
    AtServer(Invocation),
    InStore(StoreWork),
    /// The same, after a reading that the store must not wait for. The reading precedes the policy.
    InStoreAfter(Reading),
    /// It puts a question to the person, and the call waits as a row until their answer ends it.
    Asking(Asking),
    /// What it needs depends on what the store holds. One transaction plans it, has the policy judge it, and does it.
    InStoreAsPlanned(Planning),
}

pub type Reading = Box<dyn FnOnce(&ClaimedCall) -> BoxFuture<'static, StoreWork> + Send>;

/// Gives the whole intent and the work, or else tells the model why there is none. It changes nothing.
pub type Planning = Box<dyn Fn(&mut Tx, &ClaimedCall) -> Result<Result<(Intent, StoreWork), String>> + Send + Sync>;

pub type StoreWork = Box<dyn Fn(&mut Tx, &ClaimedCall) -> Result<Output> + Send + Sync>;

pub type Asking = Box<dyn Fn(&mut Tx, &ClaimedCall) -> Result<()> + Send + Sync>;
