//! Limits how many readers convert at once, since each may take much memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Semaphore;

const IN_ALL: usize = 6;
/// This is fewer, so that one person's slow documents do not hold up everybody else's.
const FOR_ONE_SCOPE: usize = 2;

static ALL: Semaphore = Semaphore::const_new(IN_ALL);
static SCOPES: Mutex<BTreeMap<PathBuf, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());

/// Waits for a slot, which is free again when the result is dropped.
pub async fn take(scope: Option<&Path>) -> impl Sized {
    let own = match scope {
        Some(scope) => Some(slots_of(scope).acquire_owned().await),
        None => None,
    };
    (own, ALL.acquire().await)
}

fn slots_of(scope: &Path) -> Arc<Semaphore> {
    let mut scopes = SCOPES.lock().unwrap_or_else(PoisonError::into_inner);
    scopes.retain(|_, slots| slots.strong_count() > 0);
    let slots = scopes.get(scope).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(FOR_ONE_SCOPE)));
    scopes.insert(scope.to_owned(), Arc::downgrade(&slots));
    slots
}

#[tokio::test(start_paused = true)]
async fn one_scope_waits_for_its_own_readers_and_another_does_not() {
    let soon =
        |scope: &'static str| tokio::time::timeout(std::time::Duration::from_secs(1), take(Some(scope.as_ref())));
    let held = (take(Some("ann".as_ref())).await, take(Some("ann".as_ref())).await);
    assert!(soon("ann").await.is_err());
    take(Some("bob".as_ref())).await;
    drop(held);
    take(Some("ann".as_ref())).await;
}
