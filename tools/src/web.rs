//! `web_fetch` and `web_search`. Everything that they return is untrusted.

mod fetch;
mod guard;
mod search;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use self::guard::AllowedHost;
use self::search::SearchConfig;
use crate::text::clip;
use crate::{Action, HttpBuilder, Intent, MAX_OUTPUT_BYTES, Output, Tool};

/// Longer URLs are not fetched, so they are not shown as links either.
pub(crate) const MAX_URL_BYTES: usize = 8192;

/// The `[web]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    allow_hosts: Vec<AllowedHost>,
    search: SearchConfig,
}

impl WebConfig {
    /// The values to mask in every output.
    pub fn secrets(&self) -> impl Iterator<Item = &secrecy::SecretString> {
        self.search.api_key().into_iter()
    }
}

pub fn web_tools(config: &WebConfig, http: HttpBuilder) -> Vec<Arc<dyn Tool>> {
    vec![Arc::new(fetch::Fetch::new(&config.allow_hosts, http)), Arc::new(search::Search::new(&config.search, http))]
}

/// Builds an action that only reads from the web. `failure` starts the sentence that reports an error of `work`.
fn read_only_action(
    intent: Intent,
    failure: &'static str,
    deadline: Duration,
    work: impl Future<Output = Result<Output, String>> + Send + 'static,
) -> Action {
    let run = async move {
        let too_slow = |_| Err(format!("it took more than {} s.", deadline.as_secs()));
        let output = match tokio::time::timeout(deadline, work).await.unwrap_or_else(too_slow) {
            Ok(output) => output,
            Err(cause) => Output::failed(format!("{failure}: {cause}")),
        };
        // An error is untrusted too, because it may quote the server.
        Output { text: clip(output.text, MAX_OUTPUT_BYTES), untrusted: true, ..output }
    };
    Action { intent: Intent { read_only: true, repeatable: true, ..intent }, run: Box::pin(run) }
}
