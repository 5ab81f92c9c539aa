//! A session with a server. What goes in and out is the protocol's plain JSON.

use std::path::Path;

use rmcp::model::{CallToolRequestParams, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::DynamicTransportError;
use rmcp::{RoleClient, ServiceError};
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::{McpConfig, http};
use crate::HttpBuilder;

const MAX_LIST_PAGES: usize = 100;

/// Dropping it ends the session, and the server's process.
pub(super) struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    process: Option<Process>,
    /// Once this is cancelled, running calls may finish, but no new call uses the connection.
    pub retired: CancellationToken,
}

pub(super) enum RequestError {
    /// The server answered with an error.
    Refused(String),
    Broken(String),
}

impl Connection {
    /// Tries the handshake first, because some older servers crash on an unknown request. A server on the 2026
    /// protocol, which has no handshake, refuses it, and is then opened without one.
    pub async fn open(config: &McpConfig, folder: &Path, http: HttpBuilder) -> Result<Self, String> {
        let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        match Self::open_with(ClientLifecycleMode::Initialize, config, folder, http).await {
            Ok(connection) => Ok(connection),
            Err(RequestError::Broken(cause)) => Err(cause),
            Err(RequestError::Refused(why)) => Self::open_with(stateless, config, folder, http).await.map_err(|_| why),
        }
    }

    async fn open_with(
        mode: ClientLifecycleMode,
        config: &McpConfig,
        folder: &Path,
        http: HttpBuilder,
    ) -> Result<Self, RequestError> {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("steadyclaw", env!("CARGO_PKG_VERSION"));
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let (service, process) = if let Some(url) = &config.url {
            let transport = http::transport(url.expose_secret(), config, http).map_err(RequestError::Broken)?;
            (serve_client_with_lifecycle(client, transport, mode).await, None)
        } else {
            let (process, pipes) = Process::start(config, folder).map_err(RequestError::Broken)?;
            (serve_client_with_lifecycle(client, pipes, mode).await, Some(process))
        };
        match service {
            Ok(service) => Ok(Self { service, process, retired: CancellationToken::new() }),
            Err(ClientInitializeError::JsonRpcError(error)) => Err(RequestError::Refused(error.message.into())),
            Err(ClientInitializeError::TransportError { error, .. }) => Err(broken(&cause(&error), &process).await),
            Err(error) => Err(broken(&error.to_string(), &process).await),
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.retired.is_cancelled() && !self.service.is_transport_closed()
    }

    pub async fn list(&self) -> Result<Vec<Value>, RequestError> {
        let tools = self.check_answer(self.service.list_all_tools_with_max_pages(MAX_LIST_PAGES).await).await?;
        Ok(tools.items.iter().map(|tool| json!(tool)).collect())
    }

    /// Dropping the future tells the server to stop the work.
    pub async fn call(&self, tool: String, arguments: Map<String, Value>) -> Result<Value, RequestError> {
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        Ok(json!(self.check_answer(self.service.call_tool(request).await).await?))
    }

    async fn check_answer<T>(&self, answer: Result<T, ServiceError>) -> Result<T, RequestError> {
        match answer {
            Ok(answer) => Ok(answer),
            Err(ServiceError::McpError(error)) => Err(RequestError::Refused(error.message.into())),
            Err(ServiceError::TransportSend(error)) => Err(broken(&cause(&error), &self.process).await),
            Err(ServiceError::ResponseTooLarge { max_line_length }) => {
                Err(RequestError::Broken(format!("its answer is over the limit of {} MiB.", max_line_length >> 20)))
            }
            Err(error) => Err(broken(&error.to_string(), &self.process).await),
        }
    }
}

fn cause(error: &DynamicTransportError) -> String {
    error.error.source().map_or_else(|| error.error.to_string(), ToString::to_string)
}

/// Reports a broken connection. If the process has exited, its exit report explains more than `cause` does.
async fn broken(cause: &str, process: &Option<Process>) -> RequestError {
    let exit_report = match process {
        Some(process) => process.exit_report().await,
        None => None,
    };
    RequestError::Broken(exit_report.unwrap_or_else(|| format!("{cause}.")))
}
