//! One server's life: started when it is needed, again after it fails, and stopped when it has rested.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::McpConfig;
use super::connection::{Connection, Fault};
use crate::HttpBuilder;
use crate::servers::{Catalog, Entry};

/// A first start may download the server.
const START_DEADLINE: Duration = Duration::from_secs(120);
const STOP_AFTER_REST: Duration = Duration::from_secs(30 * 60);

pub struct McpServer {
    pub(super) catalog: Catalog,
    config: McpConfig,
    folder: PathBuf,
    http: HttpBuilder,
    /// Locked while one starts, so that calls which come together share it.
    connection: tokio::sync::Mutex<Weak<Connection>>,
    /// Holds the connection between calls. It closes when this and the last call have let go.
    keeper: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl McpServer {
    pub(super) fn new(name: &str, config: &McpConfig, cache: &Path, folder: &Path, http: HttpBuilder) -> Self {
        Self {
            catalog: Catalog::new::<Self>(name, config.description.as_deref(), config.identity(), cache),
            config: config.clone(),
            folder: folder.into(),
            http,
            connection: tokio::sync::Mutex::default(),
            keeper: Mutex::default(),
        }
    }

    pub(super) async fn list_tools(&self) -> Result<Arc<[Entry]>, String> {
        let (connection, is_new) = self.connect().await?;
        if !is_new {
            self.refresh(&connection).await?;
        }
        Ok(self.catalog.known_tools())
    }

    pub(super) async fn call_tool(&self, tool: String, arguments: Map<String, Value>) -> Result<Value, String> {
        let (connection, _) = self.connect().await?;
        self.ask(&connection, connection.call(tool, arguments), " The call may have taken effect.").await
    }

    /// Also says whether it is new.
    async fn connect(&self) -> Result<(Arc<Connection>, bool), String> {
        let failed = |cause: String| format!("The MCP server {} could not be started: {cause}", self.catalog.server);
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
        tracing::info!(server = self.catalog.server, "connected to an MCP server");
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
        *self.keeper.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(AbortOnDropHandle::new(tokio::spawn(keeper)));
    }

    /// A request is never sent twice. After anything but an answer, the next one gets a new connection.
    async fn ask<T>(
        &self,
        connection: &Connection,
        request: impl Future<Output = Result<T, Fault>>,
        doubt: &str,
    ) -> Result<T, String> {
        let (name, deadline) = (&self.catalog.server, self.config.timeout());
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
        self.catalog.renew(tools, "readOnlyHint").await;
        Ok(())
    }
}
