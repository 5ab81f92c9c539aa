//! Starts an MCP server when it is needed, restarts it after a failure, and stops it when it has been idle.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::McpConfig;
use super::connection::{Connection, RequestError};
use crate::HttpBuilder;
use crate::servers::{Catalog, CatalogEntry};

/// A first start may download the server.
const START_DEADLINE: Duration = Duration::from_secs(120);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct McpServer {
    pub(super) catalog: Catalog,
    config: McpConfig,
    folder: PathBuf,
    http: HttpBuilder,
    /// This is locked while a connection starts, so that concurrent calls share that connection.
    connection: tokio::sync::Mutex<Weak<Connection>>,
    /// This task keeps the connection open between calls. It closes once the task and the last call have dropped it.
    keep_alive_task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl McpServer {
    pub(super) fn new(name: &str, config: &McpConfig, cache: &Path, folder: &Path, http: HttpBuilder) -> Self {
        Self {
            catalog: Catalog::new::<Self>(name, config.description.as_deref(), config.identity(), cache),
            config: config.clone(),
            folder: folder.into(),
            http,
            connection: tokio::sync::Mutex::default(),
            keep_alive_task: Mutex::default(),
        }
    }

    pub(super) async fn list_tools(&self) -> Result<Arc<[CatalogEntry]>, String> {
        let (connection, is_new) = self.connect().await?;
        if !is_new {
            self.refresh(&connection).await?;
        }
        Ok(self.catalog.known_tools())
    }

    pub(super) async fn call_tool(&self, tool: String, arguments: Map<String, Value>) -> Result<Value, String> {
        let (connection, _) = self.connect().await?;
        self.with_timeout(&connection, connection.call(tool, arguments), " The call may have taken effect.").await
    }

    /// Returns a usable connection, and whether it has just been opened.
    async fn connect(&self) -> Result<(Arc<Connection>, bool), String> {
        let failed = |cause: String| format!("The MCP server {} could not be started: {cause}", self.catalog.server);
        // The wait for another call's attempt counts too.
        let deadline = tokio::time::Instant::now() + START_DEADLINE;
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.upgrade().filter(|connection| connection.is_usable()) {
            self.keep_alive(&connection);
            return Ok((connection, false));
        }
        let opened = tokio::time::timeout_at(deadline, Connection::open(&self.config, &self.folder, self.http)).await;
        let too_slow = |_| Err(format!("it did not answer within {} s.", START_DEADLINE.as_secs()));
        let connection = Arc::new(opened.unwrap_or_else(too_slow).map_err(failed)?);
        tracing::info!(server = self.catalog.server, "connected to an MCP server");
        self.refresh(&connection).await?;
        *slot = Arc::downgrade(&connection);
        self.keep_alive(&connection);
        Ok((connection, true))
    }

    fn keep_alive(&self, connection: &Arc<Connection>) {
        let connection = connection.clone();
        let keep_alive_task = async move {
            tokio::select! {
                () = tokio::time::sleep(IDLE_TIMEOUT) => {}
                () = connection.retired.cancelled() => {}
            }
        };
        *self.keep_alive_task.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(AbortOnDropHandle::new(tokio::spawn(keep_alive_task)));
    }

    /// A request is never sent twice. After a timeout or a broken connection, the next request gets a new connection.
    async fn with_timeout<T>(
        &self,
        connection: &Connection,
        request: impl Future<Output = Result<T, RequestError>>,
        warning: &str,
    ) -> Result<T, String> {
        let (name, deadline) = (&self.catalog.server, self.config.timeout());
        let cause = match timeout(deadline, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(RequestError::Refused(why))) => return Err(format!("The MCP server {name} refused: {why}")),
            Ok(Err(RequestError::Broken(cause))) => cause,
            Err(_) => format!("it did not answer within {} s (mcp.{name}.timeout_seconds).", deadline.as_secs()),
        };
        connection.retired.cancel();
        Err(format!(
            "The MCP server {name} failed, and will be restarted for the next call.{warning} The cause: {cause}"
        ))
    }

    async fn refresh(&self, connection: &Connection) -> Result<(), String> {
        let tools = self.with_timeout(connection, connection.list(), "").await?;
        self.catalog.update(tools, "readOnlyHint").await;
        Ok(())
    }
}
