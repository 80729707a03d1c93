//! Fixtures for the tests that call a gate directly, on one thread.

use std::panic;
use std::sync::Arc;

use crate::gate::{Gate, GateBuilder, JobOptions, OwnedTicket, Submitted};
use crate::sys;
use crate::sys::timer::TimerCallback;

/// Starts an execution, and returns a builder whose real clock is the simulated one.
pub(crate) fn create_builder(ceiling: u32, queue_limit: u32) -> GateBuilder {
    sys::reset();
    Gate::builder(ceiling, queue_limit)
}

#[track_caller]
pub(crate) fn queue_job(gate: &Gate, cores: u32, options: JobOptions) -> OwnedTicket {
    match gate.submit_owned_with(cores, options) {
        Ok(Submitted::Queued(ticket)) => ticket,
        other => panic!("not queued: {other:?}"),
    }
}

/// Ends the simulated timer thread, so that it runs no callback for the rest of the execution.
pub(crate) fn stop_timer() {
    struct UnwindingCallback;
    impl TimerCallback for UnwindingCallback {
        fn on_deadline(&self) -> Option<u64> {
            panic::resume_unwind(Box::new(()))
        }
    }
    let callback: Arc<dyn TimerCallback> = Arc::new(UnwindingCallback);
    sys::timer::schedule(0, Arc::downgrade(&callback));
    assert!(panic::catch_unwind(|| sys::time::advance(0)).is_err());
}
