//! `memory add|edit|pin|unpin|search|list|forget|import|export|reindex|migrate`, which act as the owner.

mod exchange;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use durable::Tx;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;
use serde_json::json;

use super::output::{Output, listing, note};
use crate::config::{Config, MAIN_AGENT};
use crate::control::Admin;
use crate::home::Home;
use crate::memory::{
    Indexing, KEPT, MAX_FACT_BYTES, Memories, MemoryEntry, MemoryKind, Record, Report, Said, Scoped, SpaceId,
};
use crate::{clock, memory};

/// For an index that has to be made first.
const PATIENCE: Duration = Duration::from_secs(3600);
const SHOWN_BYTES: usize = 160;

#[derive(clap::Args)]
pub struct Flags {
    /// Whose memory of you
    #[arg(long, global = true, default_value = MAIN_AGENT, value_name = "NAME")]
    agent: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save a fact
    Add {
        /// Such as "Rex is the dog"
        #[arg(required = true)]
        text: Vec<String>,
        /// A fact that this one contradicts
        #[arg(long, value_name = "ID")]
        replaces: Vec<String>,
        /// Keep it in every prompt, however many facts there are
        #[arg(long)]
        pin: bool,
    },
    /// Change a fact's words. It keeps its pin, and gets a new id
    Edit {
        /// As `memory list` shows it
        id: String,
        /// The new words
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Keep facts in every prompt, however many others there are
    Pin {
        /// As `memory list` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Make pinned facts ordinary ones again
    Unpin {
        /// As `memory list --pinned` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Search memories, notes and your conversations
    Search {
        /// Any words; there is no syntax
        #[arg(required = true, allow_negative_numbers = true)]
        query: Vec<String>,
        /// How many to show
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Show entries, the newest first
    List {
        /// Default: facts, episodes, reflections and imported entries
        #[arg(long, value_enum)]
        kind: Option<MemoryKind>,
        /// How many to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
        /// Go on from this entry
        #[arg(long, value_name = "ID")]
        before: Option<String>,
        /// Only the pinned facts
        #[arg(long, conflicts_with_all = ["kind", "before"])]
        pinned: bool,
    },
    /// Erase entries and what repeats them, and list the doubtful places
    Forget {
        /// As `memory list`, `memory search` or an earlier `memory forget` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Read lines of JSON: {"text": ..., "id": ..., "conversation": ..., "at": ...}. Only the text is required
    Import {
        /// Or - for stdin
        file: PathBuf,
    },
    /// Print what `import` reads
    Export,
    /// Make the search indexes anew
    Reindex {
        /// Only bring this one up to date. The daemon runs this.
        #[arg(long, hide = true)]
        space: Option<SpaceId>,
    },
    /// Move every scope's memories to the backend that the config names
    Migrate,
}

pub async fn run(Flags { agent, command }: Flags, home: &Home, out: Output) -> Result<()> {
    let only_reads = matches!(command, Command::Search { .. } | Command::List { .. } | Command::Export);
    let admin = if only_reads { Admin::visit(home).await? } else { Admin::open(home).await? };
    if let Command::Reindex { space: Some(space) } = command {
        // It runs beside the daemon, whose replies go first.
        rustix::process::nice(10)?;
        return memory::index_keywords(home, admin.store(), space, |_, _| {}).await;
    }
    let config = Config::load_for_memory(home)?;
    config.unknown_agent(&agent).map_or(Ok(()), |why| Err(anyhow!(why)))?;
    let memories = Memories::new(home, &config, admin.store().clone(), Indexing::Here)?;
    let memory = Owned { admin, memory: memories.of_owner(&agent), zone: config.agent.zone(), out };
    if !matches!(command, Command::Migrate) {
        memory.transact(|tx, memory| memory.require(tx)).await?;
        memory.memory.refresh().await?;
    }
    match command {
        Command::Add { text, replaces, pin } => memory.add(&text.join(" "), replaces, pin).await,
        Command::Edit { id, text } => memory.edit(id, text.join(" ")).await,
        Command::Pin { ids } => memory.pin(ids, true).await,
        Command::Unpin { ids } => memory.pin(ids, false).await,
        Command::Search { query, limit } => memory.search(&query.join(" "), limit as usize).await,
        Command::List { pinned: true, limit, .. } => memory.list_pinned(limit as usize).await,
        Command::List { kind, limit, before, .. } => memory.list(kind, limit as usize, before).await,
        Command::Forget { ids } => {
            let remarks = memories.remarks_on_copies()?;
            let report = memory.forget(ids).await?.with_remarks(&remarks);
            memories.finish_erasing().await?;
            let pick = "`steadyclaw memory forget ID...` forgets those that you pick.";
            // A terminal needs no fences around the list.
            let text = report.describe(pick);
            out.result(&report, Vec::from_iter(text.lines().filter(|line| !line.starts_with("```"))).join("\n"))
        }
        Command::Import { file } => memory.import(&file).await,
        Command::Export => memory.export().await,
        Command::Reindex { .. } => {
            memories.discard_indexes()?;
            memory.index().await?;
            out.result(&json!({ "reindexed": true }), "Your index is new. Others' are made when they are next needed.")
        }
        Command::Migrate => {
            let (moved, backend) = (memories.migrate(&config).await?, config.memory.backend.name());
            let text = format_args!("Your memories are in the backend \"{backend}\". Entries moved: {moved}.");
            out.result(&json!({ "backend": backend, "moved": moved }), text)
        }
    }
}

/// The owner's memory, and where results go.
struct Owned {
    admin: Admin,
    memory: Scoped,
    zone: TimeZone,
    out: Output,
}

impl Owned {
    async fn transact<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Tx, &Scoped) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = self.memory.clone();
        self.admin.transact(move |tx| work(tx, &memory)).await
    }

    async fn add(&self, text: &str, replaces: Vec<String>, pinned: bool) -> Result<()> {
        let text = memory::clean(text, MAX_FACT_BYTES).map_err(anyhow::Error::msg)?;
        let fact = MemoryEntry { pinned, ..memory::new_entry(MemoryKind::Fact, text, String::new(), clock::now()) };
        let fact = self.change(move |tx, memory| memory.save_and_get(tx, &fact, &replaces)).await?;
        self.out.result(&Record::from(fact.clone()), format_args!("Saved as {}.", fact.key))
    }

    async fn edit(&self, id: String, text: String) -> Result<()> {
        let fact = self.change(move |tx, memory| memory.edit(tx, &id, &text)).await?;
        self.out.result(&Record::from(fact.clone()), format_args!("Changed. Its id is now {}.", fact.key))
    }

    async fn pin(&self, ids: Vec<String>, pinned: bool) -> Result<()> {
        self.show(self.change(move |tx, memory| memory.set_pinned(tx, &ids, pinned)).await?, "")
    }

    /// Returns once the backend has the change. The inner error of `work` is the command's.
    async fn change<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Tx, &Scoped) -> Result<Result<T, String>> + Send + 'static,
    ) -> Result<T> {
        let changed = self.transact(move |tx, memory| work(tx, memory)?.map_err(anyhow::Error::msg)).await?;
        self.memory.flush().await.map(|()| changed)
    }

    async fn search(&self, query: &str, limit: usize) -> Result<()> {
        let found = self.memory.search(query, limit, PATIENCE).await?;
        self.memory.embeddings_trouble().iter().for_each(|why| note(format_args!("By keywords alone: {why}")));
        let table = self.table(found.iter().map(|found| (&found.entry, found.said.as_ref())), query);
        self.out.result(
            &Vec::from_iter(found.into_iter().map(Record::from)),
            table.as_deref().unwrap_or("Nothing was found."),
        )
    }

    async fn list(&self, kind: Option<MemoryKind>, limit: usize, before: Option<String>) -> Result<()> {
        let kinds = kind.map_or(KEPT.to_vec(), |kind| vec![kind]);
        let mut entries =
            self.transact(move |tx, memory| memory.latest(tx, &kinds, before.as_deref(), limit + 1)).await?;
        if entries.len() > limit {
            entries.truncate(limit);
            note(format_args!("There are more: add --before {}", entries[limit - 1].key));
        }
        self.show(entries, "Nothing is saved yet.")
    }

    async fn list_pinned(&self, limit: usize) -> Result<()> {
        let mut facts = self.transact(move |tx, memory| memory.pinned(tx, limit + 1)).await?;
        if facts.len() > limit {
            facts.truncate(limit);
            note("There are more: raise --limit");
        }
        self.show(facts, "No fact is pinned.")
    }

    fn show(&self, entries: Vec<MemoryEntry>, if_none: &str) -> Result<()> {
        let table = self.table(entries.iter().map(|entry| (entry, None)), "");
        self.out.result(&Vec::from_iter(entries.into_iter().map(Record::from)), table.as_deref().unwrap_or(if_none))
    }

    fn table<'a>(
        &self,
        entries: impl Iterator<Item = (&'a MemoryEntry, Option<&'a Said>)>,
        query: &str,
    ) -> Option<String> {
        let row = |(entry, said): (&MemoryEntry, Option<&Said>)| {
            let kind = format!("{}{:?}", if entry.pinned { "pinned " } else { "" }, entry.kind).to_lowercase();
            let text = memory::excerpt(&entry.text, query, SHOWN_BYTES);
            let (time, text) = match said {
                Some(said) => (clock::readable(entry.at, &self.zone), format!("({said}) {text}")),
                None => (clock::day(entry.at, &self.zone), text),
            };
            [entry.key.clone(), kind, time, text]
        };
        listing(["ID", "KIND", "DATE", "TEXT"], entries.map(row))
    }

    /// All of them, or none.
    async fn forget(&self, ids: Vec<String>) -> Result<Report> {
        self.transact(move |tx, memory| memory.forget(tx, &ids, None)?.map_err(anyhow::Error::msg)).await
    }

    async fn index(&self) -> Result<()> {
        let bar = progress_bar("Indexing", 0)?;
        let trouble = self.memory.catch_up(|done, all| {
            bar.set_length(all);
            bar.set_position(done);
        });
        let trouble = trouble.await?;
        bar.finish_and_clear();
        trouble.iter().for_each(|why| note(format_args!("Keywords work, and the vectors will follow later: {why:#}")));
        Ok(())
    }
}

/// On stderr, if that is a terminal.
fn progress_bar(doing: &'static str, length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}%, {eta} left")?;
    Ok(ProgressBar::new(length).with_style(style).with_prefix(doing))
}
