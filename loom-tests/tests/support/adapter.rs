//! The kit's gate adapter, on the including test's `gate` and `sys`.

#[path = "../../../verify/src/gate/limiter.rs"]
#[allow(dead_code, reason = "parts serve the stress auditor")]
mod limiter;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use kit::{Config, ThreadEvent};
pub(crate) use limiter::GateLimiter;
use vcore_verify as kit;

use crate::{gate as kernel, sys};

/// The simulated timer and thread indexes.
#[derive(Default)]
struct Backend {
    /// The thread-local state of each suspended script thread.
    suspended_contexts: Mutex<BTreeMap<usize, sys::ThreadContext>>,
}

impl Backend {
    fn advance_timer(&self, duration: Duration) {
        sys::time::advance(duration.as_nanos() as u64);
    }

    fn handle_thread_event(&self, event: ThreadEvent) {
        let lock_contexts = || self.suspended_contexts.lock().unwrap();
        match event {
            ThreadEvent::Enter(thread) => _ = lock_contexts().remove(&thread).map(sys::swap_thread_context),
            ThreadEvent::Leave(thread) => {
                lock_contexts().insert(thread, sys::swap_thread_context(Default::default()));
            }
            ThreadEvent::Restart => sys::restart_thread(),
        }
    }
}

/// Whether the gate may distribute its cores over shards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharding {
    Disabled,
    Enabled,
}

pub(crate) fn build_limiter(config: &Config, sharding: Sharding) -> GateLimiter {
    let is_sharded = sharding == Sharding::Enabled;
    GateLimiter::with_builder(config, |builder| {
        builder.max_queue_limit(5).lanes(is_sharded)
    })
    .unwrap()
}
