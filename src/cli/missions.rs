//! `missions start|list|report|runs|tell|pause|resume|allow|share|cancel`

use anyhow::{Error, Result};

use super::output::Output;
use super::tasks::{Id, Listing, Placement, Tasks};
use crate::home::Home;
use crate::tasks::{DEFAULT_BUDGET, NewMission, TaskCommand, TaskId, TaskKind};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set the model to work on a goal, unasked, within a budget and rights
    Start {
        /// What it is to achieve, in your own words
        goal: String,
        /// For all its runs together
        #[arg(long, default_value_t = DEFAULT_BUDGET)]
        tokens: u64,
        #[command(flatten)]
        placement: Placement,
    },
    /// Show the missions, the newest first
    List(Listing),
    /// Show a mission's goal, strategy and learnings
    Report(Id),
    /// Show a mission's latest runs
    Runs(Id),
    /// Give a mission news or advice, which ends its wait
    Tell {
        /// As `list` shows it
        id: TaskId,
        /// It reads this at its next step
        text: String,
    },
    /// Stop a mission after its present step
    Pause(Id),
    /// Let a mission go on that is paused, stuck or out of budget
    Resume {
        /// As `list` shows it
        id: TaskId,
        /// How many to add to its budget [default: as many as it has had, if it is out of them]
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..1 << 40))]
        tokens: Option<u64>,
    },
    /// Let a mission do from now on what it was last refused
    Allow(Id),
    /// Let a mission that writes to another chat see your private memory, notes and files
    Share(Id),
    /// End a mission, with its running calls and its sub-agents
    Cancel(Id),
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let missions = Tasks::open(home, TaskKind::Mission, matches!(command, Command::Start { .. }), out).await?;
    match command {
        Command::Start { goal, tokens, placement } => {
            let mission = NewMission { goal, strategy: String::new(), budget: tokens, rights: placement.rights()? };
            let mission = mission.checked().map_err(Error::msg)?;
            missions.add(&placement, move |tx, origin, to, _| mission.create(tx, origin, to)).await
        }
        Command::List(listing) => missions.list(listing).await,
        Command::Report(Id { id }) => missions.report(id).await,
        Command::Runs(Id { id }) => missions.runs(id).await,
        Command::Tell { id, text } => missions.order(id, TaskCommand::Tell { text, untrusted: false }).await,
        Command::Pause(Id { id }) => missions.order(id, TaskCommand::Pause).await,
        Command::Resume { id, tokens } => missions.order(id, TaskCommand::Resume { tokens }).await,
        Command::Allow(Id { id }) => missions.order(id, TaskCommand::Allow { run: None }).await,
        Command::Share(Id { id }) => missions.order(id, TaskCommand::Share).await,
        Command::Cancel(Id { id }) => missions.order(id, TaskCommand::Cancel).await,
    }
}
