//! A small cache for look-ups on a platform, such as people's names.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Error;

const MAX_ENTRIES: usize = 1024;

/// A full cache is emptied, which costs only a few calls.
pub(crate) struct Cache<V>(Mutex<HashMap<String, V>>);

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone> Cache<V> {
    pub fn get(&self, key: &str) -> Option<V> {
        self.entries().get(key).cloned()
    }

    pub fn put(&self, key: &str, value: V) {
        let mut entries = self.entries();
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(key) {
            entries.clear();
        }
        entries.insert(key.to_owned(), value);
    }

    pub fn remove(&self, key: &str) {
        self.entries().remove(key);
    }

    /// Runs `fetch` unless the value is cached. If the platform refuses, the default value is cached.
    pub async fn get_or_fetch(&self, key: &str, fetch: impl Future<Output = Result<V, Error>>) -> Result<V, Error>
    where
        V: Default,
    {
        if let Some(known) = self.get(key) {
            return Ok(known);
        }
        let answer = default_if_refused(fetch.await)?;
        self.put(key, answer.clone());
        Ok(answer)
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cache<String> {
    /// Falls back on the id if the name cannot be fetched, since a name is not worth delaying a message for.
    pub async fn name_or_id(&self, id: &str, fetch: impl Future<Output = Result<String, Error>>) -> String {
        if let Err(error) = self.get_or_fetch(id, fetch).await {
            tracing::debug!("cannot look up a name: {error}");
        }
        self.known_name(id)
    }

    pub fn known_name(&self, id: &str) -> String {
        self.get(id).filter(|name| !name.is_empty()).unwrap_or_else(|| id.to_owned())
    }
}

/// Turns a refusal into the default value, for a look-up that we can do without.
pub(crate) fn default_if_refused<T: Default>(outcome: Result<T, Error>) -> Result<T, Error> {
    match outcome {
        Err(Error::Refused(why)) => {
            tracing::debug!("going on without a look-up: {why}");
            Ok(T::default())
        }
        outcome => outcome,
    }
}
