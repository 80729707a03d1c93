//! The checks behind `GET /readyz`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Check = Box<dyn Fn() -> Result<(), String> + Send>;

/// A registry of checks. Clones share it.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, Check>>>);

impl Readiness {
    /// Adds or replaces the check of `component`. `check` returns the reason while no request
    /// could be served, and must not block.
    pub fn register_check(
        &self,
        component: &'static str,
        check: impl Fn() -> Result<(), String> + Send + 'static,
    ) {
        self.lock_checks().insert(component, Box::new(check));
    }

    /// Returns `component: reason` for each check that fails.
    pub fn list_failures(&self) -> Vec<String> {
        let checks = self.lock_checks();
        let failures = checks.iter().filter_map(|(component, check)| {
            check().err().map(|reason| format!("{component}: {reason}"))
        });
        failures.collect()
    }

    fn lock_checks(&self) -> MutexGuard<'_, BTreeMap<&'static str, Check>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
