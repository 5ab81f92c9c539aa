//! `cron add|edit|list|show|next|run|runs|pause|resume|allow|share|rm`

use anyhow::{Error, Result};
use clap::ArgGroup;
use tools::Caller;

use super::output::Output;
use super::tasks;
use super::tasks::{Id, Listing, Placement, Tasks};
use crate::clock;
use crate::home::Home;
use crate::tasks::{JobAction, JobEdit, NewJob, TaskCommand, TaskId, TaskKind, Timing, moment, rfc3339, zone_named};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Schedule a text, a prompt or a command
    Add(Box<Add>),
    /// Change a job. It keeps its rights, its runs, and all that you do not name
    Edit(Box<Edit>),
    /// Show the jobs, the newest first
    List(Listing),
    /// Show what a job does, and what it may do
    Show(Id),
    /// Print the next times of a cron expression
    Next(Next),
    /// Run a job now, besides its schedule
    Run(Id),
    /// Show a job's latest runs, and whether their messages arrived
    Runs(Id),
    /// Stop a job from running until it is resumed
    Pause(Id),
    /// Let a job go on from its next time
    Resume(Id),
    /// Let a job do from now on what it was last refused
    Allow(Id),
    /// Let a job that writes to another chat see your private memory, notes and files
    Share(Id),
    /// Cancel a job
    #[command(aliases = ["remove", "cancel"])]
    Rm(Id),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true)), group(ArgGroup::new("when").required(true).multiple(true)))]
pub struct Add {
    /// Send this as it is, with no model call
    #[arg(long, group = "what", allow_hyphen_values = true)]
    text: Option<String>,
    /// Have the model do this, and send its answer
    #[arg(long, group = "what", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Run this in the sandbox, and send what it prints
    #[arg(long, group = "what")]
    command: Option<String>,
    /// Once, at "2031-03-04 09:00", "tomorrow noon" or in 20m; with --every, the first time
    #[arg(long, group = "when", value_name = "TIME")]
    at: Option<String>,
    /// Such as 30m, 2h, 1d or "weekdays at 9am"
    #[arg(long, group = "when", value_name = "INTERVAL")]
    every: Option<String>,
    /// Such as "0 9 * * 1-5"
    #[arg(long, group = "when", value_name = "EXPR", conflicts_with_all = ["at", "every"])]
    cron: Option<String>,
    /// At no time: only a webhook or `cron run` starts it
    #[arg(long, group = "when", conflicts_with_all = ["at", "every", "cron", "skip_missed"])]
    on_demand: bool,
    /// Such as Europe/Berlin [default: agent.timezone]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// What lists call it [default: the start of its text]
    #[arg(long)]
    name: Option<String>,
    /// Let the prompt see the conversation in its chat
    #[arg(long, conflicts_with_all = ["text", "command"])]
    context: bool,
    /// After downtime, do not catch up
    #[arg(long)]
    skip_missed: bool,
    /// Write during quiet hours too
    #[arg(long)]
    urgent: bool,
    #[command(flatten)]
    placement: Placement,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what")))]
#[command(mut_arg("to", |to| to.help("The chat that it writes to, as ACCOUNT:CHAT or ACCOUNT:CHAT/THREAD")))]
pub struct Edit {
    /// As `list` shows it
    id: TaskId,
    /// Send this as it is, with no model call
    #[arg(long, group = "what", allow_hyphen_values = true)]
    text: Option<String>,
    /// Have the model do this, and send its answer
    #[arg(long, group = "what", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Run this in the sandbox, and send what it prints
    #[arg(long, group = "what")]
    command: Option<String>,
    /// A time of day such as 8am, which keeps its days; or one time, such as "tomorrow noon"
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Such as 30m, 1d or "weekdays at 9am"; days alone keep its time of day
    #[arg(long, value_name = "INTERVAL")]
    every: Option<String>,
    /// Such as "0 9 * * 1-5"
    #[arg(long, value_name = "EXPR", conflicts_with_all = ["at", "every"])]
    cron: Option<String>,
    /// At no time: only a webhook or `cron run` starts it
    #[arg(long, conflicts_with_all = ["at", "every", "cron"])]
    on_demand: bool,
    /// Such as Europe/Berlin; it keeps its local times
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// What lists call it
    #[arg(long)]
    name: Option<String>,
    /// Let the prompt see the conversation in its chat
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    context: Option<bool>,
    /// After downtime, do not catch up
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_missed: Option<bool>,
    /// Write during quiet hours too
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    urgent: Option<bool>,
    #[command(flatten)]
    placement: Placement,
}

#[derive(clap::Args)]
pub struct Next {
    /// Minute, hour, day, month and weekday, such as "0 9 * * 1-5"
    #[arg(value_name = "EXPR")]
    expression: String,
    /// Such as Europe/Berlin [default: agent.timezone]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// In RFC 3339, or as a local time
    #[arg(long, value_name = "TIME", default_value = "now")]
    after: String,
    /// How many to show
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
}

pub async fn run(command: Command, home: &Home, out: Output) -> Result<()> {
    let jobs = Tasks::open(home, TaskKind::Job, matches!(command, Command::Add(_)), out);
    match command {
        Command::Next(flags) => next(flags, home, out),
        Command::Add(flags) => add(*flags, home, &jobs.await?).await,
        Command::Edit(flags) => edit(*flags, home, &jobs.await?).await,
        Command::List(listing) => jobs.await?.list(listing).await,
        Command::Show(Id { id }) => jobs.await?.report(id).await,
        Command::Runs(Id { id }) => jobs.await?.runs(id).await,
        Command::Run(Id { id }) => jobs.await?.order(id, TaskCommand::Run).await,
        Command::Pause(Id { id }) => jobs.await?.order(id, TaskCommand::Pause).await,
        Command::Resume(Id { id }) => jobs.await?.order(id, TaskCommand::Resume { tokens: None }).await,
        Command::Allow(Id { id }) => jobs.await?.order(id, TaskCommand::Allow { run: None }).await,
        Command::Share(Id { id }) => jobs.await?.order(id, TaskCommand::Share).await,
        Command::Rm(Id { id }) => jobs.await?.order(id, TaskCommand::Cancel).await,
    }
}

async fn add(flags: Add, home: &Home, jobs: &Tasks) -> Result<()> {
    let Add { text, prompt, command, at, every, cron, on_demand, tz, name, context, skip_missed, urgent, placement } =
        flags;
    let action = action(text, prompt, command, context).unwrap_or(JobAction::Text(String::new()));
    let (timing, rights) = (Timing { at, every, cron, zone: tz, on_demand }, placement.rights()?);
    let job =
        NewJob { name, action, timing, rights, skips_missed: skip_missed, urgent }.checked().map_err(Error::msg)?;
    let owner = Caller::owner(home.root(), &home.workspace());
    job.check_reach(home.root(), &owner).map_err(Error::msg)?;
    jobs.add(&placement, move |tx, origin, to, zone| job.create(tx, origin, to, zone)?.map_err(Error::msg)).await
}

async fn edit(flags: Edit, home: &Home, jobs: &Tasks) -> Result<()> {
    let edit = JobEdit {
        name: flags.name,
        action: action(flags.text, flags.prompt, flags.command, false),
        sees_chat: flags.context,
        timing: Timing {
            at: flags.at,
            every: flags.every,
            cron: flags.cron,
            zone: flags.tz,
            on_demand: flags.on_demand,
        },
        to: flags.placement.chat()?,
        rights: flags.placement.rights()?,
        skips_missed: flags.skip_missed,
        urgent: flags.urgent,
        ..JobEdit::default()
    };
    jobs.edit(flags.id, edit.with_reach_checked(home.root(), &Caller::owner(home.root(), &home.workspace()))).await
}

fn action(text: Option<String>, prompt: Option<String>, command: Option<String>, sees_chat: bool) -> Option<JobAction> {
    let prompt = prompt.map(|text| JobAction::Prompt { text, sees_chat });
    text.map(JobAction::Text).or(prompt).or(command.map(JobAction::Command))
}

fn next(Next { expression, tz, after, count }: Next, home: &Home, out: Output) -> Result<()> {
    let zone = tz.map_or_else(|| tasks::zone(home), |name| zone_named(&name).map_err(Error::msg))?;
    let after = moment(&after, clock::now(), &zone).map_err(Error::msg)?;
    let times = Timing { cron: Some(expression), ..Timing::default() }.times(after, &zone).map_err(Error::msg)?;
    let times: Vec<_> = times.take(count as usize).map(|at| rfc3339(at, &zone)).collect();
    out.result(&times, times.join("\n"))
}
