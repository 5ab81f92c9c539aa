//! The contract of a place, other than our store, that holds facts, episodes, reflections and imported entries.

use std::collections::HashSet;

use anyhow::Result;
use async_trait::async_trait;

use super::catalogue::{MemoryEntry, Space};
use super::files::Mirror;
use super::markdown::{Leftovers, Markdown};
use crate::config::Backend;
use crate::home::Home;

/// A change commits in the catalogue first, together with whatever caused it, and reaches the backend afterwards. No
/// method runs in a transaction, so each may be slow, or fail.
#[async_trait]
pub trait MemoryBackend: Send + Sync {
    /// Removes the entries with these `keys`, and stores `entries`, whose keys are among them. It is called again after
    /// a failure or a crash, so doing it twice must be the same as doing it once.
    async fn write(&self, space: &Space, keys: HashSet<String>, entries: Vec<MemoryEntry>) -> Result<()>;

    /// The keys of the entries that bear on `query`, each with a nearness from 0 (unrelated) to 1 (the same). They are
    /// ranked together with the keyword matches. Their text comes from the catalogue, so a stale key shows nothing.
    async fn search(&self, _space: &Space, _query: &str, _limit: usize) -> Result<Vec<(String, f32)>> {
        Ok(Vec::new())
    }

    /// The files in which a person may have changed this scope's entries.
    fn files(&self, _agent: &str, _scope: &str) -> Vec<Mirror> {
        Vec::new()
    }
}

/// Returns `None` if nothing but the catalogue holds the entries.
pub fn open(backend: Backend, home: &Home) -> Option<Box<dyn MemoryBackend>> {
    let markdown = Markdown::new(home);
    match backend {
        Backend::Markdown => Some(Box::new(markdown)),
        Backend::Store if markdown.exists() => Some(Box::new(Leftovers(markdown))),
        Backend::Store | Backend::None => None,
    }
}
