//! The command line. A command is one file, one variant of [`Command`] and one arm of [`dispatch`].

mod config;
mod output;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::output::{Output, note};
use crate::config::ConfigError;
use crate::home::Home;

/// `EX_CONFIG` of sysexits.h. A service that is told not to restart on it does not loop on a typing error.
const EXIT_BAD_CONFIG: u8 = 78;

/// A personal AI assistant that never drops a message.
///
/// Its config, workspace and data are in $STEADYCLAW_HOME, by default ~/.steadyclaw.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Print results as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the assistant until it is stopped
    Run,
    /// Check, read or change config.toml
    #[command(subcommand)]
    Config(config::Command),
}

async fn dispatch(command: Command, home: &Home, out: Output) -> Result<()> {
    match command {
        Command::Run => crate::daemon::run(home, &crate::config::Config::load(home)?).await,
        Command::Config(command) => config::run(command, home, out),
    }
}

pub fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse()) else { return ExitCode::SUCCESS };
    // Whoever read our output has seen enough, as with `| head`.
    if error.is::<output::Closed>() {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {error:#}"));
    if error.is::<ConfigError>() { EXIT_BAD_CONFIG.into() } else { ExitCode::FAILURE }
}

fn execute(cli: Cli) -> Result<()> {
    start_log(if matches!(cli.command, Command::Run) { LevelFilter::INFO } else { LevelFilter::ERROR })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(dispatch(cli.command, &Home::locate()?, Output { json: cli.json }));
    // A thread that waits for a line of input would otherwise hold up the exit.
    runtime.shutdown_background();
    result
}

/// Only our own crates log: libraries put addresses, and with them tokens, in their lines.
fn start_log(default: LevelFilter) -> Result<()> {
    let level = match std::env::var("STEADYCLAW_LOG").unwrap_or_default().trim() {
        "" => default,
        level => level.parse().ok().context("STEADYCLAW_LOG must be off, error, warn, info, debug or trace")?,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // Reporting a failed write to stderr on stderr would panic.
    let lines = lines.log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(Targets::new().with_target("steadyclaw", level)).with(lines).try_init()?)
}
