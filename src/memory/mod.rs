//! What the assistant remembers, and how it finds it again.
//!
//! ```text
//! tools, recall, /memory, the CLI
//!        │
//!     Scoped ──► catalogue ◄── transcripts, notes, edits to Markdown files
//!        │           ├──► writes ──► backend (Markdown), after the commit
//!        │           └──► index and vectors, by revision
//!        └── search: those, the backend's own search and the catalogue's latest rows ──► rank
//! ```
//!
//! Everything goes through a [`Scoped`], which is made from a session and can name no other scope.

mod backend;
mod catalogue;
mod commands;
mod dates;
mod editing;
mod episodes;
mod files;
mod forget;
#[cfg(test)]
mod fuzz;
mod index;
mod indexer;
mod items;
mod markdown;
mod neighbours;
mod prompt_facts;
mod query;
mod rank;
mod recalls;
mod record;
mod render;
mod scoped;
mod search;
#[cfg(test)]
mod tests;
mod text;
mod tool_set;
mod transcripts;
mod vectors;
mod words;
mod writes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use durable::{OWNER, Session, Store, Tx};

use self::backend::MemoryBackend;
use self::catalogue::Space;
pub use self::catalogue::{
    MemoryEntry, MemoryKind, Source, SpaceId, StoredEntry, find_space, lock_space, remove_entry,
};
pub use self::commands::{COMMAND_QUEUED, QueuedCommand};
pub use self::episodes::episodes_of;
pub use self::forget::Report;
pub use self::forget::wiping::wipe_file;
use self::indexer::Indexes;
pub use self::indexer::{Indexing, index_keywords};
pub use self::neighbours::Said;
pub use self::prompt_facts::{FactBudget, PromptFacts};
pub use self::recalls::{MemoryFeature, copy_recalls, note_shown};
pub use self::record::Record;
pub use self::render::{Recall, excerpt, line_about};
pub use self::scoped::{KEPT, MAX_FACT_BYTES, MAX_IMPORTED_BYTES, Scoped, clean, new_entry};
pub use self::search::{Depth, Found, still_there};
pub use self::tool_set::tools;
pub use self::transcripts::{conversation_of, file_all_of};
use self::vectors::Vectors;
use crate::agents::Agents;
use crate::config::{Backend, Config};
use crate::home::Home;

/// A failure that lies with a file or the config. Unlike one of the store, trying again will not mend it.
#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The words of such a failure, for whoever asked. Any other is passed on.
pub fn refusal(error: anyhow::Error) -> Result<String> {
    if error.is::<Refusal>() { Ok(format!("{error:#}")) } else { Err(error) }
}

/// Holds no file and no thread until something is searched.
#[derive(Clone)]
pub struct Memories(Arc<Shared>);

struct Shared {
    home: Home,
    store: Store,
    agents: Agents,
    chosen: Backend,
    backend: Option<Box<dyn MemoryBackend>>,
    /// By agent, the others whose memory it may read.
    reads: BTreeMap<String, Vec<String>>,
    indexes: Indexes,
    vectors: Option<Vectors>,
}

impl Memories {
    pub fn new(home: &Home, config: &Config, store: Store, indexing: Indexing) -> Result<Self> {
        let vectors = config.memory.embeddings.as_deref().map(|model| Vectors::new(model, &config.providers));
        Ok(Self(Arc::new(Shared {
            home: home.clone(),
            store,
            agents: Agents::new(home, config)?,
            chosen: config.memory.backend,
            backend: backend::open(config.memory.backend, home),
            reads: config.memory.reads.clone(),
            indexes: Indexes::new(indexing),
            vectors: vectors.transpose()?,
        })))
    }

    pub fn of_command(&self, command: &QueuedCommand) -> Scoped {
        Scoped::new(self.clone(), &command.agent, &command.scope)
    }

    pub fn of(&self, session: &Session) -> Scoped {
        Scoped::new(self.clone(), &session.agent, &session.scope)
    }

    /// For the command line and the web app, which only the owner can use.
    pub fn of_owner(&self, agent: &str) -> Scoped {
        Scoped::new(self.clone(), agent, OWNER)
    }

    pub fn is_on(&self) -> bool {
        self.0.chosen != Backend::None
    }

    /// Fails if the memories are in another backend than the chosen one, where they would seem to be gone.
    pub fn check_backend(&self, tx: &mut Tx) -> Result<()> {
        let chosen = self.0.chosen.name();
        let Some(used) = catalogue::memory_backend(tx)?.filter(|_| self.is_on()) else { return Ok(()) };
        let why = format!("memory.backend is \"{chosen}\", but your memories are in the backend \"{used}\"");
        ensure!(used == chosen, Refusal(format!("{why}; `steadyclaw memory migrate` moves them")));
        Ok(())
    }

    /// Moves every space to the chosen backend. Returns how many entries moved. After a failure it can be run again.
    pub async fn migrate(&self, config: &Config) -> Result<usize> {
        ensure!(self.is_on(), "memory.backend is \"none\"; choose \"store\" or \"markdown\" first");
        let (store, chosen) = (&self.0.store, self.0.chosen);
        let used = store.transact(catalogue::memory_backend).await?;
        if used.is_none_or(|used| used == chosen.name()) {
            return Ok(0);
        }
        let _lock =
            self.0.home.try_lock("daemon")?.context("steadyclaw is running on this home folder; stop it first")?;
        let (markdown, mut moved) = (markdown::Markdown::new(&self.0.home), 0);
        // In either direction it is the files that are brought in step with the catalogue.
        let mut config = config.clone();
        config.memory.backend = Backend::Markdown;
        let with_files = Self::new(&self.0.home, &config, store.clone(), Indexing::Here)?;
        for space in store.transact(catalogue::list_spaces).await? {
            let memory = Scoped::new(with_files.clone(), &space.agent, &space.scope);
            memory.backend_files().iter().try_for_each(|file| file.read().map(drop))?;
            if chosen == Backend::Markdown {
                store.transact(move |tx| writes::note_all(tx, space.id)).await?;
                memory.flush().await?;
            }
            memory.read_all_files().await?;
            moved += store.transact(move |tx| catalogue::kept_keys(tx, space.id)).await?.len();
        }
        store.transact(move |tx| catalogue::set_memory_backend(tx, chosen.name())).await?;
        if chosen != Backend::Markdown {
            markdown.retire()?;
        }
        Ok(moved)
    }

    /// A space's derived files. Its time is in the name, so that another store's space of that id does not get them.
    fn folder(&self, space: &Space) -> PathBuf {
        indexer::folder(&self.0.home, space)
    }
}
