//! Runs scripts under a scheduler, checks their histories, and minimizes a failure.

use std::any::Any;
use std::env;
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::config::{Config, QueuePolicy};
use crate::history::History;
use crate::limiter::{Capabilities, Limiter};
use crate::linearizability::{Consistency, check_history};
use crate::report::{Failure, FailureKind, Report, SEED_VARIABLE};
use crate::scheduler::{Scheduler, Trial};
use crate::script::{Script, catalog};

/// How many more executions a sampling scheduler gets to reproduce a failure in a reduced script.
const MINIMIZATION_REPEATS: usize = 16;
/// How often a check on real threads is repeated while no two calls have overlapped.
const MAX_PASSES: usize = 100;

/// Checks a [`Limiter`] against the sequential [`Model`](crate::Model).
///
/// See the [crate documentation](crate) for an example.
pub struct Verifier<L> {
    create_limiter: Arc<dyn Fn(&Config) -> L + Send + Sync>,
    capabilities: Capabilities,
    consistency: Consistency,
    overtaking: bool,
    queue_policy: QueuePolicy,
    background_timer: bool,
    #[cfg(feature = "loom")]
    requires_serial_histories: bool,
}

impl<L: Limiter> Verifier<L> {
    /// Creates a verifier that calls `create_limiter` for each execution.
    pub fn new(create_limiter: impl Fn(&Config) -> L + Send + Sync + 'static) -> Self {
        const { L::CAPABILITIES.assert_consistent() };
        Self {
            create_limiter: Arc::new(create_limiter),
            capabilities: L::CAPABILITIES,
            consistency: Consistency::Relaxed,
            overtaking: false,
            queue_policy: QueuePolicy::Fifo,
            background_timer: false,
            #[cfg(feature = "loom")]
            requires_serial_histories: false,
        }
    }

    /// Leaves out operations, such as those whose contract differs from the model's. Excluding
    /// `SIZE_VALIDATION` also excludes `SET_CEILING`.
    #[must_use]
    pub fn exclude_capabilities(mut self, capabilities: Capabilities) -> Self {
        self.capabilities -= capabilities;
        if capabilities.contains(Capabilities::SIZE_VALIDATION) {
            self.capabilities -= Capabilities::SET_CEILING;
        }
        self
    }

    /// Sets the consistency that every history must have. The default is
    /// [`Consistency::Relaxed`].
    #[must_use]
    pub fn require_consistency(mut self, consistency: Consistency) -> Self {
        self.consistency = consistency;
        self
    }

    /// Fails a script unless loom reaches each history in which whole threads run in turn. This
    /// detects schedules that loom skips.
    #[cfg(feature = "loom")]
    #[must_use]
    pub fn require_serial_histories(mut self) -> Self {
        self.requires_serial_histories = true;
        self
    }

    /// Sets [`Config::overtaking`] in every script.
    #[must_use]
    pub fn with_overtaking(mut self, overtaking: bool) -> Self {
        self.overtaking = overtaking;
        self
    }

    /// Sets [`Config::queue_policy`] in every script.
    #[must_use]
    pub fn with_queue_policy(mut self, queue_policy: QueuePolicy) -> Self {
        self.queue_policy = queue_policy;
        self
    }

    /// Sets [`Config::background_timer`] in every script.
    #[must_use]
    pub fn with_background_timer(mut self, background_timer: bool) -> Self {
        self.background_timer = background_timer;
        self
    }

    /// Checks one random script for each of `seeds`, or only the seed in `VCORE_SEED`.
    ///
    /// # Errors
    /// The first failure, minimized.
    ///
    /// # Panics
    /// If `VCORE_SEED` is set and is not an integer.
    pub fn check_random(
        &self,
        scheduler: Scheduler,
        seeds: Range<u64>,
    ) -> Result<Report, Box<Failure>> {
        let generate_script = |seed| {
            (
                Script::generate(seed, self.capabilities, scheduler.get_shape()),
                Some(seed),
            )
        };
        let seeds = read_seed_variable().map_or(seeds, |seed| seed..seed + 1);
        self.check_all(scheduler, seeds.map(generate_script))
    }

    /// Checks every pair of operations on two threads, in each state of the [`catalog`].
    ///
    /// # Errors
    /// The first failure, minimized.
    pub fn check_pairs(&self, scheduler: Scheduler) -> Result<Report, Box<Failure>> {
        let states = catalog::list_states(self.capabilities);
        let scripts = states
            .iter()
            .flat_map(|it| catalog::list_pairs(it, self.capabilities, false));
        self.check_scripts(scheduler, &scripts.collect::<Vec<_>>())
    }

    /// Checks each of `scripts`.
    ///
    /// # Errors
    /// The first failure, minimized.
    pub fn check_scripts(
        &self,
        scheduler: Scheduler,
        scripts: &[Script],
    ) -> Result<Report, Box<Failure>> {
        self.check_all(
            scheduler,
            scripts.iter().map(|script| (script.clone(), None)),
        )
    }

    /// Checks `script`, adds its counts to `report`, and returns its distinct histories.
    ///
    /// # Errors
    /// The failure, minimized.
    pub fn collect_histories(
        &self,
        scheduler: Scheduler,
        script: Script,
        report: &mut Report,
    ) -> Result<Vec<History>, Box<Failure>> {
        self.check_script(scheduler, script, None, report)
    }

    fn check_all(
        &self,
        scheduler: Scheduler,
        scripts: impl Iterator<Item = (Script, Option<u64>)> + Clone,
    ) -> Result<Report, Box<Failure>> {
        let mut report = Report::default();
        let pass_count = if scheduler == Scheduler::Threads {
            MAX_PASSES
        } else {
            1
        };
        for _ in 0..pass_count {
            for (script, seed) in scripts.clone() {
                self.check_script(scheduler, script, seed, &mut report)?;
            }
            if report.overlapping_count > 0 || scheduler == Scheduler::Sequential {
                return Ok(report);
            }
        }
        Err(Box::new(Failure {
            kind: FailureKind::NoOverlap,
            script: Script::new(0, 0),
            scheduler,
            seed: None,
        }))
    }

    fn check_script(
        &self,
        scheduler: Scheduler,
        script: Script,
        seed: Option<u64>,
        report: &mut Report,
    ) -> Result<Vec<History>, Box<Failure>> {
        let mut script = script.restrict_to(self.capabilities);
        script.config.overtaking |= self.overtaking;
        script.config.background_timer |= self.background_timer;
        if self.queue_policy != QueuePolicy::Fifo {
            script.config.queue_policy = self.queue_policy;
        }
        let result = self.run_script(scheduler, &script, seed, 1, report);
        result.map_err(|kind| {
            let failure = Failure {
                kind,
                script,
                scheduler,
                seed,
            };
            Box::new(self.minimize_failure(failure))
        })
    }

    /// Applies one reduction at a time, for as long as the script fails in the same way.
    fn minimize_failure(&self, mut failure: Failure) -> Failure {
        let Failure {
            scheduler, seed, ..
        } = failure;
        let expected_kind = discriminant(&failure.kind);
        let find_failure = |script: Script| {
            let report = &mut Report::default();
            let kind = self
                .run_script(scheduler, &script, seed, MINIMIZATION_REPEATS, report)
                .err()?;
            (discriminant(&kind) == expected_kind).then_some((script, kind))
        };
        while let Some(reduced) = failure
            .script
            .list_reductions()
            .into_iter()
            .find_map(find_failure)
        {
            (failure.script, failure.kind) = reduced;
        }
        failure
    }

    fn run_script(
        &self,
        scheduler: Scheduler,
        script: &Script,
        seed: Option<u64>,
        repeat_count: usize,
        report: &mut Report,
    ) -> Result<Vec<History>, FailureKind> {
        let create_trial = || Trial {
            create_limiter: Arc::clone(&self.create_limiter),
            capabilities: self.capabilities,
            script: script.clone(),
            seed: seed.unwrap_or_default(),
            repeat_count,
        };
        let exploration = catch_unwind(AssertUnwindSafe(|| scheduler.run_trial(create_trial())))
            .map_err(|payload| FailureKind::Panic(format_panic(&*payload)))?;
        report.script_count += 1;
        report.execution_count += exploration.execution_count;
        // A set's order differs between processes, and a seed must reproduce the same failure.
        let mut histories = Vec::from_iter(exploration.results);
        histories.sort_by_cached_key(|history| FixedState::default().hash_one(history));
        for history in &histories {
            let consistency =
                check_history(history, self.consistency).map_err(FailureKind::Violation)?;
            report.history_count += 1;
            report.overlapping_count += usize::from(history.has_overlap());
            report.relaxed_count += usize::from(consistency == Consistency::Relaxed);
        }
        #[cfg(feature = "loom")]
        if self.requires_serial_histories && matches!(scheduler, Scheduler::Loom { .. }) {
            let mut expected =
                crate::scheduler::loom::list_serial_histories(create_trial()).into_iter();
            if let Some(history) = expected.find(|it| !histories.contains(it)) {
                return Err(FailureKind::UnreachedHistory(Box::new(history)));
            }
        }
        Ok(histories)
    }
}

fn read_seed_variable() -> Option<u64> {
    let value = env::var(SEED_VARIABLE).ok()?;
    let seed = value.parse();
    Some(seed.unwrap_or_else(|error| panic!("invalid {SEED_VARIABLE} {value:?}: {error}")))
}

fn format_panic(payload: &(dyn Any + Send)) -> String {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message.or_else(|| payload.downcast_ref::<&str>().copied());
    message
        .unwrap_or("a payload that is not a string")
        .to_owned()
}
