//! One server's life: started when it is needed, again after it fails, and stopped when it has rested.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fs, io};

use serde_json::{Map, Value};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Entry;
use super::connection::{Connection, Fault};
use super::{McpConfig, PREFIX};
use crate::HttpBuilder;

/// A first start may download the server.
const START_DEADLINE: Duration = Duration::from_secs(120);
const STOP_AFTER_REST: Duration = Duration::from_secs(30 * 60);
/// A longer list fits no prompt, so it is not worth memory before the server is used.
const MAX_CACHED_BYTES: u64 = 64 << 10;

pub(super) struct Server {
    pub name: String,
    /// What its tools' names start with, and a `*`.
    pub pattern: String,
    config: McpConfig,
    cache: PathBuf,
    folder: PathBuf,
    http: HttpBuilder,
    /// Locked while one starts, so that calls which come together share it.
    connection: tokio::sync::Mutex<Weak<Connection>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until the cache has been read.
    tools: Option<Arc<[Entry]>>,
    /// Holds the connection between calls. It closes when this and the last call have let go.
    keeper: Option<AbortOnDropHandle<()>>,
}

impl Server {
    pub fn new(name: &str, config: &McpConfig, cache: &Path, folder: &Path, http: HttpBuilder) -> Self {
        Self {
            name: name.into(),
            pattern: format!("{PREFIX}{name}__*"),
            config: config.clone(),
            cache: cache.join(format!("{name}.json")),
            folder: folder.into(),
            http,
            connection: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        }
    }

    pub fn prefix(&self) -> &str {
        self.pattern.trim_end_matches('*')
    }

    pub fn introduction(&self) -> String {
        self.config.description.as_ref().map_or_else(|| self.name.clone(), |what| format!("{} ({what})", self.name))
    }

    /// As it last listed them, without starting it.
    pub fn known_tools(&self) -> Arc<[Entry]> {
        let cached = || {
            self.read_cache().unwrap_or_else(|error| {
                tracing::debug!(server = self.name, "its tools are not known yet: {error}");
                Arc::default()
            })
        };
        self.state().tools.get_or_insert_with(cached).clone()
    }

    pub async fn list(&self) -> Result<Arc<[Entry]>, String> {
        let (connection, is_new) = self.connect().await?;
        if !is_new {
            self.refresh(&connection).await?;
        }
        Ok(self.known_tools())
    }

    pub async fn call(&self, tool: String, arguments: Map<String, Value>) -> Result<Value, String> {
        let (connection, _) = self.connect().await?;
        self.ask(&connection, connection.call(tool, arguments), " The call may have taken effect.").await
    }

    /// Also says whether it is new.
    async fn connect(&self) -> Result<(Arc<Connection>, bool), String> {
        let failed = |cause: String| format!("The MCP server {} could not be started: {cause}", self.name);
        // The wait for another call's attempt counts too.
        let deadline = tokio::time::Instant::now() + START_DEADLINE;
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.upgrade().filter(|connection| connection.is_usable()) {
            self.keep(&connection);
            return Ok((connection, false));
        }
        let opened = tokio::time::timeout_at(deadline, Connection::open(&self.config, &self.folder, self.http)).await;
        let too_slow = |_| Err(format!("it did not answer within {} s.", START_DEADLINE.as_secs()));
        let connection = Arc::new(opened.unwrap_or_else(too_slow).map_err(failed)?);
        tracing::info!(server = self.name, "connected to an MCP server");
        self.refresh(&connection).await?;
        *slot = Arc::downgrade(&connection);
        self.keep(&connection);
        Ok((connection, true))
    }

    fn keep(&self, connection: &Arc<Connection>) {
        let connection = connection.clone();
        let keeper = async move {
            tokio::select! {
                () = tokio::time::sleep(STOP_AFTER_REST) => {}
                () = connection.retired.cancelled() => {}
            }
        };
        self.state().keeper = Some(AbortOnDropHandle::new(tokio::spawn(keeper)));
    }

    /// A request is never sent twice. After anything but an answer, the next one gets a new connection.
    async fn ask<T>(
        &self,
        connection: &Connection,
        request: impl Future<Output = Result<T, Fault>>,
        doubt: &str,
    ) -> Result<T, String> {
        let (name, deadline) = (&self.name, self.config.timeout());
        let cause = match timeout(deadline, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Fault::Refused(why))) => return Err(format!("The MCP server {name} refused: {why}")),
            Ok(Err(Fault::Broken(cause))) => cause,
            Err(_) => format!("it did not answer within {} s (mcp.{name}.timeout_seconds).", deadline.as_secs()),
        };
        connection.retired.cancel();
        Err(format!("The MCP server {name} failed, and starts afresh at the next call.{doubt} The cause: {cause}"))
    }

    async fn refresh(&self, connection: &Connection) -> Result<(), String> {
        let tools = self.ask(connection, connection.list(), "").await?;
        let mut entries: Vec<_> = tools.into_iter().map(|tool| Entry::new(self.prefix(), tool)).collect();
        // In one order and each once, whatever the server does: providers cache by prefix, and refuse twins.
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        if *self.known_tools() != *entries {
            if let Err(error) = self.write_cache(&entries).await {
                tracing::warn!(server = self.name, "could not keep the list of its tools: {error}");
            }
            self.state().tools = Some(entries.into());
        }
        Ok(())
    }

    fn read_cache(&self) -> io::Result<Arc<[Entry]>> {
        if self.cache.metadata()?.len() > MAX_CACHED_BYTES {
            return Ok(Arc::default());
        }
        let (fingerprint, entries): (u64, _) = serde_json::from_slice(&fs::read(&self.cache)?)?;
        Ok(if fingerprint == self.config.fingerprint() { entries } else { Arc::default() })
    }

    /// A file that a crash cuts short reads as none.
    async fn write_cache(&self, entries: &[Entry]) -> io::Result<()> {
        tokio::fs::create_dir_all(self.cache.with_file_name("")).await?;
        tokio::fs::write(&self.cache, serde_json::to_vec(&(self.config.fingerprint(), entries))?).await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
