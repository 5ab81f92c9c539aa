//! The tools of Reactive Agent Protocol servers, which acknowledge a call at once and post its result later.
//!
//! This module only speaks the protocol. The daemon, not this crate, stores the calls that wait for a result.

mod callback;
mod config;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::callback::{Callback, Choice};
pub use self::config::RapConfig;
pub use self::server::{Dispatch, RapServer};
use crate::servers::{Catalog, CatalogEntry, Server, Servers};
use crate::{Caller, Capability, HttpBuilder, Output, PolicyConfig};

pub type Rap = Servers<RapServer>;

impl Rap {
    /// No server is contacted yet. Tool lists are cached in `cache`.
    pub fn new(configs: &BTreeMap<String, RapConfig>, policy: &PolicyConfig, cache: &Path, http: HttpBuilder) -> Self {
        Self::of(configs.iter().map(|(name, config)| RapServer::new(name, config, cache, http)), policy)
    }
}

pub enum RapRun {
    /// A search returns its result directly, with no callback.
    Now(BoxFuture<'static, Output>),
    Later(Invocation),
}

impl From<BoxFuture<'static, Output>> for RapRun {
    fn from(run: BoxFuture<'static, Output>) -> Self {
        Self::Now(run)
    }
}

/// A call that is ready to be sent.
pub struct Invocation {
    server: Arc<RapServer>,
    operation: String,
    arguments: Map<String, Value>,
}

/// The ids by which a server identifies a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallName {
    /// The conversation.
    pub thread: String,
    pub id: String,
}

/// A message that is sent to a server once, and never retried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notification {
    Cancel(CallName),
    CloseThread(String),
    /// The answer to a [`Choice`].
    Chosen {
        call: String,
        response_url: String,
        selected: usize,
    },
}

impl Invocation {
    pub fn server(&self) -> &str {
        &self.server.catalog.server
    }

    /// Sends the call at most once.
    pub async fn send(self, name: &CallName, user: &str, callback_url: &str) -> Dispatch {
        let Self { server, operation, arguments } = self;
        let body = serde_json::json!({
            "operation": operation,
            "arguments": arguments,
            "id": name.id,
            "call_id": null,
            "callback_url": callback_url,
            "group_id": name.thread,
            "user_id": user,
        });
        server.invoke(&operation, &body).await
    }
}

impl Server for RapServer {
    const PROTOCOL: &str = "RAP";
    const PREFIX: &str = "rap__";
    const SEARCH: &str = "rap_search";
    const CALL: &str = "rap_call";
    /// The server may still be working on the first call, and a repeated subscription would exist twice.
    const REPEATS_READS: bool = false;
    type Run = RapRun;

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn capability(&self) -> Capability {
        Capability::RapServer(self.catalog.server.clone())
    }

    async fn list(&self) -> Result<Arc<[CatalogEntry]>, String> {
        self.discover().await.map(|_| self.catalog.known_tools())
    }

    fn call(self: Arc<Self>, operation: String, arguments: Map<String, Value>, _: &Caller) -> RapRun {
        RapRun::Later(Invocation { server: self, operation, arguments })
    }
}
