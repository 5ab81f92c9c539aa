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
    /// Calls that have it may finish, and no other is to use it.
    pub retired: CancellationToken,
}

pub(super) enum Fault {
    /// The server answered with an error.
    Refused(String),
    Broken(String),
}

impl Connection {
    /// The handshake comes first, because some older servers die of a request that they do not know. One that has
    /// dropped the handshake, as the 2026 protocol does, refuses it.
    pub async fn open(config: &McpConfig, folder: &Path, http: HttpBuilder) -> Result<Self, String> {
        let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        match Self::open_by(ClientLifecycleMode::Initialize, config, folder, http).await {
            Ok(connection) => Ok(connection),
            Err(Fault::Broken(cause)) => Err(cause),
            Err(Fault::Refused(why)) => Self::open_by(stateless, config, folder, http).await.map_err(|_| why),
        }
    }

    async fn open_by(
        mode: ClientLifecycleMode,
        config: &McpConfig,
        folder: &Path,
        http: HttpBuilder,
    ) -> Result<Self, Fault> {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("steadyclaw", env!("CARGO_PKG_VERSION"));
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let (service, process) = if let Some(url) = &config.url {
            let transport = http::transport(url.expose_secret(), config, http).map_err(Fault::Broken)?;
            (serve_client_with_lifecycle(client, transport, mode).await, None)
        } else {
            let (process, pipes) = Process::start(config, folder).map_err(Fault::Broken)?;
            (serve_client_with_lifecycle(client, pipes, mode).await, Some(process))
        };
        match service {
            Ok(service) => Ok(Self { service, process, retired: CancellationToken::new() }),
            Err(ClientInitializeError::JsonRpcError(error)) => Err(Fault::Refused(error.message.into())),
            Err(ClientInitializeError::TransportError { error, .. }) => Err(broken(&cause(&error), &process).await),
            Err(error) => Err(broken(&error.to_string(), &process).await),
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.retired.is_cancelled() && !self.service.is_transport_closed()
    }

    pub async fn list(&self) -> Result<Vec<Value>, Fault> {
        let tools = self.settle(self.service.list_all_tools_with_max_pages(MAX_LIST_PAGES).await).await?;
        Ok(tools.items.iter().map(|tool| json!(tool)).collect())
    }

    /// Dropping the future tells the server to stop the work.
    pub async fn call(&self, tool: String, arguments: Map<String, Value>) -> Result<Value, Fault> {
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        Ok(json!(self.settle(self.service.call_tool(request).await).await?))
    }

    async fn settle<T>(&self, answer: Result<T, ServiceError>) -> Result<T, Fault> {
        match answer {
            Ok(answer) => Ok(answer),
            Err(ServiceError::McpError(error)) => Err(Fault::Refused(error.message.into())),
            Err(ServiceError::TransportSend(error)) => Err(broken(&cause(&error), &self.process).await),
            Err(ServiceError::ResponseTooLarge { max_line_length }) => {
                Err(Fault::Broken(format!("its answer is over the limit of {} MiB.", max_line_length >> 20)))
            }
            Err(error) => Err(broken(&error.to_string(), &self.process).await),
        }
    }
}

fn cause(error: &DynamicTransportError) -> String {
    error.error.source().map_or_else(|| error.error.to_string(), ToString::to_string)
}

/// If the process has ended, that is the better explanation.
async fn broken(cause: &str, process: &Option<Process>) -> Fault {
    let last_words = match process {
        Some(process) => process.last_words().await,
        None => None,
    };
    Fault::Broken(last_words.unwrap_or_else(|| format!("{cause}.")))
}
