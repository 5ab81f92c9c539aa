//! `doctor`: tries everything that the daemon depends on, all at once, and gives the fix for what fails.
//!
//! No check takes an event or sends a message, so it can run beside the daemon.

mod finding;
mod host;
mod remote;
mod state;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use providers::Router;
use serde_json::json;

use self::finding::{Finding, Level};
use self::state::Stored;
use super::output::{Output, note};
use super::service::variables;
use super::{EXIT_BAD_CONFIG, Exit};
use crate::config::Config;
use crate::home::Home;
use crate::http;
use crate::mask::Mask;

#[derive(clap::Args)]
pub struct Flags {
    /// How long each check may take
    #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

/// One thing that is tried.
struct Check<'a> {
    subject: String,
    findings: LocalBoxFuture<'a, Result<Vec<Finding>>>,
    /// For a failure that names no fix, or no answer in time.
    fix: String,
}

impl<'a> Check<'a> {
    fn new(
        subject: impl Into<String>,
        fix: impl Into<String>,
        findings: impl Future<Output = Result<Vec<Finding>>> + 'a,
    ) -> Self {
        Self { subject: subject.into(), findings: findings.boxed_local(), fix: fix.into() }
    }

    /// Also says whether it ended in time.
    async fn run(self, seconds: u64) -> (Vec<Finding>, bool) {
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), self.findings).await;
        let is_in_time = outcome.is_ok();
        let mut findings = match outcome {
            Ok(Ok(findings)) => findings,
            Ok(Err(error)) => vec![Finding::explained(Level::Failure, &format!("{error:#}"), &self.fix)],
            Err(_) => {
                let fix = format!("{}, or wait longer with --timeout", self.fix);
                vec![Finding::failure(format!("there was no answer within {seconds} s"), fix)]
            }
        };
        findings.iter_mut().for_each(|finding| finding.check.clone_from(&self.subject));
        (findings, is_in_time)
    }
}

pub async fn run(flags: &Flags, home: &Home, out: Output) -> Result<()> {
    variables::see_as_the_service(home)?;
    let loaded = Config::load(home);
    let config = loaded.as_ref().ok();
    let router = config.map(|config| Router::new(&config.providers, &http::client)).transpose()?;
    let stored = Stored::new(home, config);

    let mut checks = vec![Check::new("config", "correct that in the file", async {
        loaded.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(vec![Finding::ok(home.config_file().display().to_string())])
    })];
    if let Some((config, router)) = config.zip(router.as_ref()) {
        checks.extend(remote::models(config, router));
        checks.extend(remote::channels(config));
        checks.extend(remote::tool_servers(config, home));
    }
    checks.push(host::sandbox(home));
    // Before the store is opened, which makes the folder private.
    checks.extend([host::disk(home), host::files(home)].into_iter().filter(|_| home.root().exists()));
    checks.extend(stored.checks().into_iter().filter(|_| home.root().is_dir()));
    checks.push(host::service(home));
    let outcomes = join_all(checks.into_iter().map(|check| check.run(flags.timeout))).await;
    let were_in_time = outcomes.iter().all(|(_, is_in_time)| *is_in_time);

    let known = config.map(Config::secrets).into_iter().chain(router.as_ref().map(Router::secrets)).flatten();
    let mask = Mask::new(known.chain(Config::secret_variables(home)));
    let findings = outcomes.into_iter().flat_map(|(findings, _)| findings);
    let findings = Vec::from_iter(findings.map(|finding| finding.masked(&mask)));
    let is_healthy = findings.iter().all(|finding| finding.level != Level::Failure);
    out.result(&json!({ "ok": is_healthy, "checks": findings }), finding::report(&findings))?;
    if config.is_none() && !out.json {
        note("Models, channels and tool servers are tried once the config loads.");
    }
    if !were_in_time && config.is_some_and(|config| !config.mcp.is_empty()) {
        tokio::time::sleep(tools::Mcp::STOPS_WITHIN).await;
    }
    ensure!(is_healthy, Exit(if config.is_some() { 1 } else { EXIT_BAD_CONFIG }));
    Ok(())
}
