//! Runs the workers through a round, on threads or as tasks.

#[cfg(feature = "tokio")]
mod tasks;
mod threads;

use std::sync::Arc;

use super::round::Round;
use super::worker::{SharedLoad, Worker};
use crate::Limiter;
use crate::audit::options::AuditOptions;
use crate::audit::report::AuditError;

pub enum Executor {
    Threads(threads::ThreadExecutor),
    #[cfg(feature = "tokio")]
    Tasks(tasks::TaskExecutor),
}

impl Executor {
    pub fn new(options: &AuditOptions) -> Result<Self, AuditError> {
        match options.task_count {
            None => Ok(Self::Threads(threads::ThreadExecutor::new(options))),
            #[cfg(feature = "tokio")]
            Some(_) => Ok(Self::Tasks(tasks::TaskExecutor::new(options)?)),
            #[cfg(not(feature = "tokio"))]
            Some(_) => Err(AuditError::InvalidOptions(
                "task_count needs the `tokio` feature",
            )),
        }
    }

    /// Returns when the round has ended and no worker is in a call.
    #[allow(clippy::ptr_arg, reason = "tasks take the workers out of the vector")]
    pub fn run_round<L: Limiter>(
        &self,
        workers: &mut Vec<Worker<L>>,
        shared: &Arc<SharedLoad>,
        round: Round,
    ) -> Result<(), AuditError> {
        match self {
            Self::Threads(executor) => executor.run_round(workers, shared, &round)?,
            #[cfg(feature = "tokio")]
            Self::Tasks(executor) => executor.run_round(workers, shared, round),
        }
        Ok(())
    }
}
