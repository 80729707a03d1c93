//! [`Limiter`](crate::Limiter) for vcore's own gate.

mod limiter;

use std::time::Duration;

pub use limiter::{GateLimiter, GateTicket};
// vcore's model checks include `limiter.rs` with their own `kernel` and `Backend`.
use {crate as kit, vcore as kernel};

/// The operating system's clock and threads.
#[derive(Default)]
struct Backend {}

impl Backend {
    fn advance_timer(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn handle_thread_event(&self, _: kit::ThreadEvent) {}
}
