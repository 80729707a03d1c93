//! The results of a check.

use std::fmt;

use crate::history::History;
use crate::linearizability::Violation;
use crate::scheduler::Scheduler;
use crate::script::Script;

/// The environment variable that restricts random checks to one seed.
pub(crate) const SEED_VARIABLE: &str = "VCORE_SEED";

/// What a successful check covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The number of scripts.
    pub script_count: usize,
    /// The number of times that a script ran.
    pub execution_count: usize,
    /// The number of distinct histories.
    pub history_count: usize,
    /// The number of those histories in which calls overlapped.
    pub overlapping_count: usize,
    /// The number of those histories that were only [relaxed](crate::Consistency::Relaxed).
    pub relaxed_count: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} scripts, {} executions, {} histories ({} overlapping, {} relaxed)",
            self.script_count,
            self.execution_count,
            self.history_count,
            self.overlapping_count,
            self.relaxed_count,
        )
    }
}

/// Why a check failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FailureKind {
    /// The limiter produced a history that the contract does not allow.
    Violation(Box<Violation>),
    /// The limiter or the model checker panicked with this message. loom and shuttle report a
    /// deadlock as a panic.
    Panic(String),
    /// loom never produced this history, in which the threads run one after another.
    UnreachedHistory(Box<History>),
    /// No two calls overlapped in any execution, so concurrency was not tested.
    NoOverlap,
}

/// A failed check, with a script that no longer fails if any one operation is removed.
///
/// `Debug` prints the same text as `Display`, so `unwrap` and `?` in a test show the history.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// Why the check failed.
    pub kind: FailureKind,
    /// The minimized script.
    pub script: Script,
    /// The scheduler.
    pub scheduler: Scheduler,
    /// The seed of the original script, if it was random.
    pub seed: Option<u64>,
}

impl Failure {
    /// Returns the violation, if that is the [kind](Self::kind) of failure.
    pub fn get_violation(&self) -> Option<&Violation> {
        match &self.kind {
            FailureKind::Violation(violation) => Some(violation),
            _ => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "check failed under {:?}", self.scheduler)?;
        if let Some(seed) = self.seed {
            write!(f, "; reproduce with {SEED_VARIABLE}={seed}")?;
        }
        let script = &self.script;
        match &self.kind {
            FailureKind::Violation(violation) => write!(f, "\n{violation}"),
            FailureKind::Panic(message) => write!(f, "\n{script}\npanicked: {message}"),
            FailureKind::UnreachedHistory(history) => {
                write!(f, "\n{history}\nloom did not reach this serial history")
            }
            FailureKind::NoOverlap => {
                write!(
                    f,
                    "\nno two calls overlapped, so concurrency was not tested"
                )
            }
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
