//! What `cron` and `missions` share. Both act as the owner, on everyone's tasks.

use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use durable::{Sender, SessionId, Tx};
use jiff::tz::TimeZone;
use tools::{Capability, PolicyConfig};

use super::output::{Output, listing, note, span};
use crate::chat_name::ChatName;
use crate::config::Config;
use crate::control::Admin;
use crate::home::Home;
use crate::quoting::visible;
use crate::tasks::{
    JobEdit, KEPT_RUNS, Origin, RunView, Task, TaskActor, TaskCommand, TaskId, TaskKind, TaskView, parse_rights,
    zone_named,
};
use crate::{conversations, tasks};

#[derive(clap::Args)]
pub struct Id {
    /// As `list` shows it
    pub id: TaskId,
}

#[derive(clap::Args)]
pub struct Listing {
    /// Show those that ended in the last 30 days instead
    #[arg(long)]
    ended: bool,
    /// How many to show
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
}

#[derive(clap::Args)]
pub struct Placement {
    /// The chat that it writes to, as ACCOUNT:CHAT or ACCOUNT:CHAT/THREAD [default: where you last spoke in private]
    #[arg(long, value_name = "CHAT")]
    to: Option<String>,
    /// Let it see your private memory, notes and files, though others read the chat of --to
    #[arg(long, requires = "to")]
    share_private: bool,
    /// network, host:HOST, read:PATH, write:PATH, secret:NAME, mcp:SERVER, rap:SERVER, chat:CHAT, share:CHAT, persona or unsandboxed
    #[arg(long, value_name = "RIGHT")]
    allow: Vec<String>,
}

impl Placement {
    pub fn chat(&self) -> Result<Option<ChatName>> {
        let parse = |name: &String| ChatName::parse(name).with_context(|| format!("{name:?} is not ACCOUNT:CHAT"));
        self.to.as_ref().map(parse).transpose()
    }

    pub fn rights(&self) -> Result<Vec<Capability>> {
        let share = self.to.iter().filter(|_| self.share_private).map(|chat| format!("share:{chat}"));
        parse_rights(&Vec::from_iter(self.allow.iter().cloned().chain(share)), ".".as_ref()).map_err(Error::msg)
    }
}

/// The tasks of one kind.
pub struct Tasks {
    admin: Admin,
    kind: TaskKind,
    zone: Arc<TimeZone>,
    out: Output,
}

/// The agent's, or the system's if there is no config.
pub fn zone(home: &Home) -> Result<TimeZone> {
    let name = Config::load_tables(home, |table| table == "agent")?.agent.timezone;
    name.map_or_else(|| Ok(TimeZone::system()), |name| zone_named(&name).map_err(Error::msg))
}

impl Tasks {
    pub async fn open(home: &Home, kind: TaskKind, to_add: bool, out: Output) -> Result<Self> {
        let admin = if to_add { Admin::open(home).await? } else { Admin::visit(home).await? };
        Ok(Self { admin, kind, zone: zone(home)?.into(), out })
    }

    /// `make` is given the owner's chat, and the chat that the task is to write to.
    pub async fn add(
        &self,
        placement: &Placement,
        make: impl Fn(&mut Tx, &Origin, Option<SessionId>, &TimeZone) -> Result<Task> + Send + 'static,
    ) -> Result<()> {
        let (to, zone) = (placement.to.clone(), self.zone.clone());
        let added = self.admin.transact(move |tx| {
            let audience = to.as_deref().map(|name| known_chat(tx, name)).transpose()?;
            let home = conversations::reach_owner(tx)?;
            let (sender, session) = (&Sender::owner(), &tx.session(home)?);
            let task = make(tx, &Origin { sender, session, untrusted: false }, audience, &zone)?;
            TaskView::of(tx, &task, &zone)
        });
        let task = added.await?;
        let place = task.scope_in_words.is_none().then(|| format!("\nIt writes to {}.", task.chat));
        self.out.result(&task, plain(&task.outline()) + &place.unwrap_or_default())?;
        self.mention_daemon().await
    }

    pub async fn edit(&self, id: TaskId, edit: JobEdit) -> Result<()> {
        let (kind, zone) = (self.kind, self.zone.clone());
        let edited = self.admin.transact(move |tx| {
            find(tx, kind, id)?;
            edit.to.iter().try_for_each(|chat| known_chat(tx, &chat.to_string()).map(drop))?;
            let owner = TaskActor { sender: &Sender::owner(), scope: None, zone: &zone };
            let done = edit.apply(tx, &owner, id, &PolicyConfig::default())?.map_err(|why| Error::msg(plain(&why)))?;
            let task = find(tx, kind, id)?;
            Ok((done, TaskView::of(tx, &task, &zone)?))
        });
        let (done, task) = edited.await?;
        self.out.result(&task, plain(&done))?;
        self.mention_daemon().await
    }

    pub async fn list(&self, Listing { ended, limit }: Listing) -> Result<()> {
        let (kind, zone, limit) = (self.kind, self.zone.clone(), limit as usize);
        let listed = self.admin.transact(move |tx| {
            let tasks = tasks::tasks_before(tx, kind, ended, TaskId(i64::MAX), limit + 1)?;
            tasks.iter().map(|task| TaskView::with_runs(tx, task, &zone, 1)).collect::<Result<Vec<_>>>()
        });
        let mut tasks = listed.await?;
        if tasks.len() > limit {
            tasks.truncate(limit);
            note(format_args!("These are the newest {limit}; --limit shows more."));
        }
        let rows = tasks.iter().map(|task| {
            let used = task.mission.as_ref().map(|it| format!("{} of {}", it.tokens_used, it.token_budget));
            let last = task.runs.first().map(|run| format!("{} {}", run.outcome_in_words(), run.delivery_in_words()));
            let [plan, next, last] =
                [task.schedule.clone().or(used), task.next_in_words.clone(), last].map(Option::unwrap_or_default);
            [task.id.to_string(), task.name.clone(), task.state.clone(), plan, next, last, task.chat.clone()]
        });
        let plan = if kind == TaskKind::Job { "SCHEDULE" } else { "TOKENS" };
        let text = listing(["ID", "NAME", "STATE", plan, "NEXT", "LAST RUN", "CHAT"], rows);
        self.out.result(&tasks, text.unwrap_or_else(|| format!("There are no {kind}s.")))
    }

    pub async fn report(&self, id: TaskId) -> Result<()> {
        let task = self.view(id, 5).await?;
        self.out.result(&task, plain(&task.report()))
    }

    pub async fn runs(&self, id: TaskId) -> Result<()> {
        let runs = self.view(id, KEPT_RUNS).await?.runs;
        let row = |run: &RunView| {
            let (took, tokens) = (run.took_ms.map(span).unwrap_or_default(), run.tokens.to_string());
            [run.due_in_words.clone(), run.outcome_in_words(), run.delivery_in_words(), took, tokens, run.gist()]
        };
        let text = listing(["DUE", "OUTCOME", "DELIVERY", "TOOK", "TOKENS", "DETAIL"], runs.iter().map(row));
        let mut text = text.unwrap_or_else(|| "It has not been due yet.".into());
        for run in runs.iter().filter(|run| !run.troubles().is_empty()) {
            let calls = visible(&run.troubles().join("\n  "));
            text = format!("{}\n\nCalls of the run due {}:\n  {calls}", text.trim_end(), run.due_in_words);
        }
        self.out.result(&runs, text)
    }

    pub async fn order(&self, id: TaskId, order: TaskCommand) -> Result<()> {
        let (kind, zone, sets_going) =
            (self.kind, self.zone.clone(), !matches!(order, TaskCommand::Pause | TaskCommand::Cancel));
        let ordered = self.admin.transact(move |tx| {
            if order == TaskCommand::Cancel && tasks::delete_parked_task(tx, id, None)? {
                return Ok(None);
            }
            find(tx, kind, id)?;
            let done = TaskActor { sender: &Sender::owner(), scope: None, zone: &zone }.apply(tx, id, &order)?;
            let (done, task) = (done.map_err(|why| Error::msg(plain(&why)))?, find(tx, kind, id)?);
            Ok(Some((done, TaskView::of(tx, &task, &zone)?)))
        });
        let Some((done, task)) = ordered.await? else {
            let deleted = format!("Task {id}, which had been set aside, is deleted.");
            return self.out.result(&serde_json::json!({ "deleted": id }), deleted);
        };
        self.out.result(&task, plain(&done))?;
        if sets_going { self.mention_daemon().await } else { Ok(()) }
    }

    async fn view(&self, id: TaskId, runs: usize) -> Result<TaskView> {
        let (kind, zone) = (self.kind, self.zone.clone());
        self.admin
            .transact(move |tx| find(tx, kind, id).and_then(|task| TaskView::with_runs(tx, &task, &zone, runs)))
            .await
    }

    async fn mention_daemon(&self) -> Result<()> {
        if !self.admin.is_shared() && !self.admin.is_served().await? {
            note("steadyclaw is not running, so nothing happens until `steadyclaw run`.");
        }
        Ok(())
    }
}

fn find(tx: &mut Tx, kind: TaskKind, id: TaskId) -> Result<Task> {
    let task = tasks::lock_task(tx, id)?.filter(|task| task.kind() == kind);
    task.with_context(|| format!("there is no {kind} {id}; `list` shows those that there are"))
}

fn known_chat(tx: &mut Tx, name: &str) -> Result<SessionId> {
    if let Some(chat) = ChatName::parse(name).map(|name| conversations::known_chat(tx, &name)).transpose()?.flatten() {
        return Ok(chat.id);
    }
    let known: Vec<_> =
        conversations::known_chats(tx, 20)?.iter().map(|(name, who)| format!("\n  {name} ({who})")).collect();
    ensure!(!known.is_empty(), "nobody has talked to steadyclaw yet; say something in the chat {name} first");
    anyhow::bail!("nobody has talked to steadyclaw in the chat {name}; the latest chats are:{}", known.concat())
}

/// Our own Markdown as a terminal shows it: what is fenced is indented, and the rest loses its backticks.
fn plain(markdown: &str) -> String {
    let mut fence = None;
    let line = |line: &'_ str| match &fence {
        Some(open) if open == line => fence.take().and(None),
        Some(_) => Some(format!("  {line}")),
        None if line.starts_with("```") => fence.replace(line.to_owned()).and(None),
        None => Some(line.replace('`', "")),
    };
    markdown.lines().filter_map(line).collect::<Vec<_>>().join("\n")
}
