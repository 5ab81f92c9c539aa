//! The command line. A command is one file, one variant of [`Command`] and one arm of [`dispatch`].

mod approvals;
mod audit;
mod backup;
mod chat;
mod completions;
mod config;
mod cron;
mod devices;
mod doctor;
mod editor;
mod grants;
mod import;
mod in_command;
mod init;
mod memory;
mod missions;
mod models;
mod output;
mod pairing;
mod queue;
mod service;
mod sessions;
mod skills;
mod status;
mod store;
mod tasks;
mod usage;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::output::{Output, note};
use crate::config::{Config, ConfigError};
use crate::home::Home;
use crate::storage::StoreLost;
use crate::{daemon, threads};

/// `EX_CONFIG` of sysexits.h. A service that is told not to restart on it does not loop on a typing error, or a lost store.
const EXIT_BAD_CONFIG: u8 = 78;

/// A personal AI assistant that never drops a message.
///
/// With no command it sets itself up if it has to, and starts a chat.
///
/// Its config, workspace and data are in $STEADYCLAW_HOME, by default ~/.steadyclaw.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Print results as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Choose a model, connect a chat bot and pair your account
    Init(init::Flags),
    /// Answer on every channel until stopped
    Run,
    /// Talk in this terminal, with or without a running daemon
    Chat(chat::Flags),
    /// Show what is running, connected, waiting and stuck
    Status,
    /// Try the models, channels, tools and store, and say how to mend what fails
    Doctor(doctor::Flags),
    /// Keep it running, under systemd or launchd
    #[command(subcommand)]
    Service(service::Command),
    /// Show tokens and their cost, by day, person, model and job
    Usage(usage::Flags),
    /// List the models that the configured providers offer
    Models(models::Flags),
    /// Schedule reminders, prompts and commands
    #[command(subcommand)]
    Cron(cron::Command),
    /// Start, follow and steer long work that goes on by itself
    #[command(subcommand, alias = "mission")]
    Missions(missions::Command),
    /// Search, save, forget, import or export what it remembers of you
    Memory(memory::Flags),
    /// List, read, export or delete conversations
    #[command(subcommand)]
    Sessions(sessions::Command),
    /// Let people in, or shut them out
    #[command(subcommand)]
    Pairing(pairing::Command),
    /// Pair a browser or a program, or shut one out
    #[command(subcommand)]
    Devices(devices::Command),
    /// See, retry or drop what is waiting or stuck
    #[command(subcommand)]
    Queue(queue::Command),
    /// Check, read or change config.toml
    #[command(subcommand)]
    Config(config::Command),
    /// Move in from another assistant
    #[command(subcommand)]
    Import(import::Command),
    /// Write the config, the store and the files to one archive, also while it runs
    Backup(backup::BackupFlags),
    /// Bring a backup back, without repeating what was done since
    Restore(backup::RestoreFlags),
    /// Repair a damaged store, or move from SQLite to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// List, approve or deny the tool calls that are waiting
    Approvals {
        #[command(subcommand)]
        command: Option<approvals::Command>,
    },
    /// List or revoke what lasting approvals have allowed
    Grants {
        #[command(subcommand)]
        command: Option<grants::Command>,
    },
    /// List, add or remove skills
    Skills {
        #[command(subcommand)]
        command: Option<skills::Command>,
    },
    /// Show the latest tool calls, and the rule that decided each
    Audit(audit::Command),
    /// Print the script that makes Tab complete these commands
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

/// Ends the process with this code. The command has already said why.
#[derive(Debug)]
struct Exit(u8);

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "exit code {}", self.0)
    }
}

async fn dispatch(command: Option<Command>, home: &Home, out: Output) -> Result<()> {
    if command.is_none() && !home.config_file().exists() {
        init::first_run(home).await?;
    }
    match command.unwrap_or(Command::Chat(chat::Flags::default())) {
        Command::Init(flags) => init::run(&flags, home, out).await,
        Command::Run => daemon::run(home, &Config::load(home)?).await,
        Command::Chat(flags) => chat::run(flags, home, out).await,
        Command::Status => status::run(home, out).await,
        Command::Doctor(flags) => doctor::run(&flags, home, out).await,
        Command::Service(command) => service::run(command, home, out).await,
        Command::Usage(flags) => usage::run(&flags, home, out).await,
        Command::Models(flags) => models::run(&flags, home, out).await,
        Command::Cron(command) => cron::run(command, home, out).await,
        Command::Missions(command) => missions::run(command, home, out).await,
        Command::Memory(flags) => memory::run(flags, home, out).await,
        Command::Sessions(command) => sessions::run(command, home, out).await,
        Command::Pairing(command) => pairing::run(command, home, out).await,
        Command::Devices(command) => devices::run(command, home, out).await,
        Command::Queue(command) => queue::run(command, home, out).await,
        Command::Config(command) => config::run(command, home, out),
        Command::Import(command) => import::run(command, home, out).await,
        Command::Backup(flags) => backup::back_up(&flags, home, out).await,
        Command::Restore(flags) => backup::restore(flags, home, out).await,
        Command::Store(command) => store::run(command, home, out).await,
        Command::Approvals { command } => approvals::run(command, home, out).await,
        Command::Grants { command } => grants::run(command.unwrap_or_default(), home, out).await,
        Command::Skills { command } => skills::run(command.unwrap_or_default(), home, out).await,
        Command::Audit(command) => audit::run(command, home, out).await,
        Command::Completions { shell } => completions::run(shell),
    }
}

pub fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse()) else { return ExitCode::SUCCESS };
    if let Some(Exit(code)) = error.downcast_ref() {
        return (*code).into();
    }
    note(format_args!("error: {error:#}"));
    if error.is::<ConfigError>() || error.is::<StoreLost>() { EXIT_BAD_CONFIG.into() } else { ExitCode::FAILURE }
}

fn execute(cli: Cli) -> Result<()> {
    let is_daemon = matches!(cli.command, Some(Command::Run | Command::Service(service::Command::Run { .. })));
    start_log(if is_daemon { LevelFilter::INFO } else { LevelFilter::ERROR })?;
    in_command::refuse_in_sandbox()?;
    let home = Home::locate()?;
    in_command::explain_missing_variables(&home);
    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_keep_alive(threads::KEEP_ALIVE).enable_all().build()?;
    let result = runtime.block_on(dispatch(cli.command, &home, Output { json: cli.json }));
    // A thread that waits for a line of input would otherwise hold up the exit.
    runtime.shutdown_background();
    crate::storage::close_all();
    result
}

/// Only our own crates log: libraries put addresses, and with them tokens, in their lines.
fn start_log(default: LevelFilter) -> Result<()> {
    let level = match std::env::var("STEADYCLAW_LOG").unwrap_or_default().trim() {
        "" => default,
        level => level.parse().ok().context("STEADYCLAW_LOG must be off, error, warn, info or debug")?,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // Reporting a failed write to stderr on stderr would panic.
    let lines = lines.log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(Targets::new().with_target("steadyclaw", level)).with(lines).try_init()?)
}
