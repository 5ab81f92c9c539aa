//! Locks that a panic does not spread through.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after a holder has panicked: what we guard is whole between any two statements.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
