//! Locks that outlive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The hub's values are whole after each step, so a poisoned lock is as good as any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
