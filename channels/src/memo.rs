//! What a platform has told us once, and need not be asked again.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Error;

const MAX_ENTRIES: usize = 1024;

/// When it is full it starts anew, which costs only a few calls.
pub(crate) struct Memo<V>(Mutex<HashMap<String, V>>);

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone> Memo<V> {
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

    /// Runs `ask` unless the answer is known. A refusal is an answer too, and is kept as the default.
    pub async fn get_or(&self, key: &str, ask: impl Future<Output = Result<V, Error>>) -> Result<V, Error>
    where
        V: Default,
    {
        if let Some(known) = self.get(key) {
            return Ok(known);
        }
        let answer = unless_refused(ask.await)?;
        self.put(key, answer.clone());
        Ok(answer)
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Memo<String> {
    /// A name is not worth holding a message up, so the id stands in for one that cannot be had.
    pub async fn name_or_id(&self, id: &str, ask: impl Future<Output = Result<String, Error>>) -> String {
        if let Err(error) = self.get_or(id, ask).await {
            tracing::debug!("cannot look up a name: {error}");
        }
        self.known_name(id)
    }

    pub fn known_name(&self, id: &str) -> String {
        self.get(id).filter(|name| !name.is_empty()).unwrap_or_else(|| id.to_owned())
    }
}

/// For a look-up that we can do without.
pub(crate) fn unless_refused<T: Default>(outcome: Result<T, Error>) -> Result<T, Error> {
    match outcome {
        Err(Error::Refused(why)) => {
            tracing::debug!("going on without a look-up: {why}");
            Ok(T::default())
        }
        outcome => outcome,
    }
}
