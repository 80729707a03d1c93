//! What a benchmark is asked to run.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vcore::QueuePolicy;
use vcore::fabric::{self, Expiry, Limits};
use vcore_verify::Config;
use vcore_verify::audit::{AuditOptions, Check};

use super::scenario::Scenario;

/// The expiry on a manual clock is arbitrary. A short one keeps a long run free of smoothing debt.
const MANUAL_CLOCK_EXPIRY: Duration = Duration::from_micros(4);
/// LIFO needs jobs that wait for longer than its congestion delay of 100 ms.
const LIFO_EXPIRY: Duration = Duration::from_millis(400);
const REAL_CLOCK_EXPIRY: Duration = Duration::from_millis(1);

/// A limiter that can be run. The variants' comments are the command's help.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum LimiterKind {
    /// A Capacity, with Fabric's rules, job table and meter; with --bare, a Gate
    Vcore,
    /// A Gate, which is what a semaphore compares to
    Gate,
    /// tokio's Semaphore
    Tokio,
    /// asyncband's Semaphore
    Asyncband,
    /// maitake-sync's Semaphore
    MaitakeSync,
    /// futures-intrusive's fair SharedSemaphore
    FuturesIntrusive,
    /// async-weighted-semaphore's Semaphore
    AsyncWeightedSemaphore,
    /// A VecDeque behind a parking_lot mutex
    #[strum(serialize = "parking_lot")]
    ParkingLot,
}

/// Every combination of a limiter and a thread count, and what they have in common.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The load.
    pub scenario: Scenario,
    /// The capacity. Other limiters take their limits and queue policy from it.
    pub capacity: fabric::Config,
    /// The limits of `capacity`.
    pub limits: Limits,
    /// Whether [`LimiterKind::Vcore`] is a gate.
    pub is_bare: bool,
    /// The limiters to run.
    pub limiters: Vec<LimiterKind>,
    /// The thread counts to run each limiter with.
    pub thread_counts: Vec<usize>,
    /// The number of runs of each combination.
    pub repeat_count: usize,
    /// The options of every run, except for the thread count.
    pub options: AuditOptions,
}

/// What identifies a combination in results. The defaults are those of results without the field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSettings {
    pub subject: String,
    pub scenario: Scenario,
    pub ceiling: u32,
    pub queue_limit: u32,
    #[serde(default)]
    pub queue_policy: QueuePolicy,
    pub threads: usize,
    pub tasks: Option<usize>,
    pub rate: Option<f64>,
    pub load: Option<f64>,
    #[serde(default)]
    pub no_audit: bool,
}

impl Plan {
    /// Returns each limiter with each thread count.
    pub(super) fn list_combinations(&self) -> Vec<(LimiterKind, usize)> {
        let pair_with_limiters =
            |&thread_count| self.limiters.iter().map(move |&kind| (kind, thread_count));
        self.thread_counts
            .iter()
            .flat_map(pair_with_limiters)
            .collect()
    }

    /// Returns `true` if `kind` is run as a `Capacity`.
    pub(super) fn is_capacity(&self, kind: LimiterKind) -> bool {
        kind == LimiterKind::Vcore && !self.is_bare
    }

    pub(super) fn create_settings(&self, kind: LimiterKind, thread_count: usize) -> RunSettings {
        let subject = match (kind, self.limits) {
            (_, Limits::Custom { .. }) if self.is_capacity(kind) => "custom capacity".to_owned(),
            (_, limits) if self.is_capacity(kind) => limits.to_string(),
            (LimiterKind::Vcore | LimiterKind::Gate, _) => "bare gate".to_owned(),
            _ => kind.to_string(),
        };
        RunSettings {
            subject,
            scenario: self.scenario,
            ceiling: self.limits.ceiling(),
            queue_limit: self.limits.queue_limit(),
            queue_policy: self.get_queue_policy(kind),
            threads: thread_count,
            tasks: self.options.task_count,
            rate: self.options.rate,
            load: self.options.load,
            no_audit: !self.options.check_outcomes,
        }
    }

    /// Returns the settings that the limiter `kind` is built with and audited against.
    pub(super) fn create_config(&self, kind: LimiterKind) -> Config {
        let policy = self.get_queue_policy(kind);
        let mut config = Config::new(self.limits.ceiling(), self.limits.queue_limit());
        config.overtaking = self.is_capacity(kind)
            && self
                .capacity
                .overtaking
                .unwrap_or(policy != QueuePolicy::Fair);
        config.background_timer = self.scenario == Scenario::RealClock && is_vcore(kind);
        config.queue_policy = match policy {
            QueuePolicy::Fair => vcore_verify::QueuePolicy::Fair,
            QueuePolicy::Lifo => vcore_verify::QueuePolicy::Lifo,
            _ => vcore_verify::QueuePolicy::Fifo,
        };
        config.expiry = match self.capacity.expiry {
            Some(Expiry::Never) => Duration::from_hours(24 * 365),
            Some(Expiry::After(expiry)) if config.background_timer => expiry,
            _ if config.background_timer => REAL_CLOCK_EXPIRY,
            _ if policy == QueuePolicy::Lifo => LIFO_EXPIRY,
            _ => MANUAL_CLOCK_EXPIRY,
        };
        config
    }

    /// Returns the checks that are not made on the limiter `kind`, and the reason.
    pub(super) fn find_skipped_checks(
        &self,
        kind: LimiterKind,
    ) -> Option<(&'static [Check], &'static str)> {
        use Check::{Eviction, OneOutcome, Order, QueueLimit, StateAtRest, WakeUp};
        let mut rules = self
            .capacity
            .workspaces
            .values()
            .chain(&self.capacity.default_workspace_rules);
        match kind {
            LimiterKind::FuturesIntrusive => Some((
                &[WakeUp],
                "version 0.5.0 fails it, as cancelling the head does not wake the next job",
            )),
            _ if self.is_capacity(kind) && rules.any(|rules| rules.max_running_cores.is_some()) => {
                Some((
                    &[QueueLimit, Order, OneOutcome, WakeUp, StateAtRest, Eviction],
                    "they assume one queue, and a workspace with max_running_cores has its own",
                ))
            }
            _ => None,
        }
    }

    fn get_queue_policy(&self, kind: LimiterKind) -> QueuePolicy {
        self.capacity
            .queue_policy
            .filter(|_| is_vcore(kind))
            .unwrap_or_default()
    }
}

/// Returns `true` unless `kind` is a peer.
pub(super) fn is_vcore(kind: LimiterKind) -> bool {
    matches!(kind, LimiterKind::Vcore | LimiterKind::Gate)
}
