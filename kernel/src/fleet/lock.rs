//! Locking that ignores poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under one of the fleet's locks leaves no state that could exceed a limit.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
