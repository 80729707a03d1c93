//! One replay and its result.

use serde::Serialize;
use vcore::fabric::{Capacity, CapacityBuilder, Limits, VCORES_PER_CU};

use super::capacity::VirtualCapacity;
use super::contention::{ContentionStats, WeekGrid};
use super::cost::{BilledUsage, Cost, ThrottledHours, get_billed_cu};
use super::error::ReplayError;
use super::observer::{JobOutcome, Load, Observer};
use super::simulator::Simulator;
use super::stats::{JobStats, OutcomeCounts, Outcomes, ServiceLevel};
use crate::history::{History, Job, Note, Skipped};
use crate::time::Micros;

/// How a history was read.
#[derive(Clone, Debug, Serialize)]
pub struct InputSummary {
    /// The number of skipped rows.
    pub skipped: u64,
    /// The skipped rows by reason.
    pub skipped_by_reason: Vec<Skipped>,
    /// The number of rows that repeat another row's job.
    pub duplicates: u64,
    /// The time from the first submission to the last end, if no job waits.
    pub span_s: f64,
    /// Remarks on the input.
    pub notes: Vec<Note>,
}

impl From<&History> for InputSummary {
    fn from(history: &History) -> Self {
        Self {
            skipped: history.iter_skipped().map(|entry| entry.row_count).sum(),
            skipped_by_reason: history.iter_skipped().cloned().collect(),
            duplicates: history.get_duplicate_count(),
            span_s: history.compute_span().as_secs_f64(),
            notes: history.notes().to_vec(),
        }
    }
}

/// The result of a replay.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The capacity's display name.
    pub capacity: String,
    /// Its maximum VCores.
    pub ceiling: u32,
    /// Its maximum queue length.
    pub queue_limit: u32,
    /// The service level of all jobs.
    #[serde(flatten)]
    pub all: ServiceLevel,
    /// The maximum VCores in use.
    pub peak_cores: u32,
    /// The maximum queue length.
    pub peak_queue: u32,
    /// The metered usage.
    pub vcore_hours: f64,
    /// `vcore_hours` if every job with dynamic allocation uses its maximum size.
    pub vcore_hours_max: f64,
    /// The metered usage in CU-hours.
    pub cu_hours: f64,
    /// The price of a CU-hour.
    pub price: f64,
    /// The bill.
    #[serde(flatten)]
    pub bill: Cost,
    /// The throttling of other workloads, until the last job ends.
    pub throttled_hours: ThrottledHours,
    /// The service level of the interactive jobs.
    pub interactive: ServiceLevel,
    /// The service level of the other jobs.
    pub background: ServiceLevel,
    /// The workspaces, in descending order of usage.
    pub workspaces: Vec<WorkspaceSummary>,
    /// The rejected and expired jobs by local time, if the history has dates.
    pub refusals_by_weekday_and_hour: Option<WeekGrid>,
    /// How the history was read.
    #[serde(flatten)]
    pub input: InputSummary,
}

/// One workspace's part of a replay.
#[derive(Clone, Debug, Serialize)]
pub struct WorkspaceSummary {
    /// Its name.
    pub name: String,
    /// The outcomes of its jobs.
    #[serde(flatten)]
    pub outcomes: Outcomes,
    /// Its metered usage.
    pub vcore_hours: f64,
    /// Its metered usage in CU-hours.
    pub cu_hours: f64,
    /// The mean VCores that it held when a job of any workspace was rejected or expired.
    pub mean_cores_at_refusals: f64,
}

/// Replays `history` on the capacity that `builder` describes, at `price` per CU-hour.
///
/// # Errors
///
/// Returns an error if the capacity's settings are invalid, or the replay exceeds 500 years.
pub fn replay_history(
    history: &History,
    builder: CapacityBuilder,
    price: f64,
    observer: &mut impl Observer,
) -> Result<Summary, ReplayError> {
    let mut target = VirtualCapacity::new(builder)?;
    target.bind_workspaces(history.workspaces())?;
    let collector = StatsCollector {
        interactive: JobStats::default(),
        background: JobStats::default(),
        workspaces: vec![OutcomeCounts::default(); history.workspaces().len()],
        contention: ContentionStats::new(history),
        peak: Load::default(),
        extra_vcore_hours: 0.0,
    };
    let mut simulator = Simulator::new(&target, history, (collector, observer));
    history
        .jobs()
        .iter()
        .for_each(|job| simulator.submit_job(job));
    simulator.drain_jobs()?;
    Ok(simulator.observer.0.build_summary(history, &target, price))
}

struct StatsCollector<'a> {
    interactive: JobStats,
    background: JobStats,
    workspaces: Vec<OutcomeCounts>,
    contention: ContentionStats<'a>,
    peak: Load,
    extra_vcore_hours: f64,
}

impl Observer for StatsCollector<'_> {
    fn on_outcome(&mut self, now: Micros, job: &Job, outcome: JobOutcome) {
        let stats = match job.is_interactive() {
            true => &mut self.interactive,
            false => &mut self.background,
        };
        stats.counts.record_outcome(job, outcome);
        self.workspaces[usize::from(job.workspace_index)].record_outcome(job, outcome);
        if let JobOutcome::Completed { wait, .. } = outcome {
            stats.record_wait(wait);
            self.extra_vcore_hours += job.compute_extra_vcore_hours();
        } else if outcome.is_contention() {
            self.contention.record_refusal(now);
        }
    }

    fn on_cores_changed(&mut self, job: &Job, delta: i64) {
        self.contention.record_cores(job.workspace_index, delta);
    }

    fn on_load(&mut self, _now: Micros, load: Load, _capacity: &Capacity) {
        self.peak = self.peak.max(load);
    }
}

impl StatsCollector<'_> {
    fn build_summary(&self, history: &History, target: &VirtualCapacity, price: f64) -> Summary {
        let mut all = self.interactive.clone();
        all.merge_stats(&self.background);
        let mut input = InputSummary::from(history);
        let unmatched = target.unmatched_workspaces.iter().cloned();
        input.notes.extend(unmatched.map(Note::UnmatchedWorkspace));

        let capacity = &target.capacity;
        let (limits, usage) = (capacity.settings().limits, capacity.usage().total());
        let billed_usage = match limits {
            Limits::Sku(_) => BilledUsage {
                overage_cu_hours: capacity.get_throttling().overage.cu_hours(),
                ..BilledUsage::default()
            },
            _ => BilledUsage {
                usage_cu_hours: usage.cu_hours(),
                extra_cu_hours: self.extra_vcore_hours / f64::from(VCORES_PER_CU),
                overage_cu_hours: 0.0,
            },
        };
        let fixed_cost = limits.sku().map_or(0.0, get_billed_cu) * (input.span_s / 3600.0) * price;
        Summary {
            capacity: limits.to_string(),
            ceiling: limits.ceiling(),
            queue_limit: limits.queue_limit(),
            all: all.to_service_level(),
            peak_cores: self.peak.cores,
            peak_queue: self.peak.queue_length,
            vcore_hours: usage.vcore_hours(),
            vcore_hours_max: usage.vcore_hours() + self.extra_vcore_hours,
            cu_hours: usage.cu_hours(),
            price,
            bill: billed_usage.compute_cost(fixed_cost, price),
            throttled_hours: ThrottledHours::read_capacity(capacity),
            interactive: self.interactive.to_service_level(),
            background: self.background.to_service_level(),
            workspaces: self.summarize_workspaces(history, target),
            refusals_by_weekday_and_hour: self.contention.get_week_grid(),
            input,
        }
    }

    fn summarize_workspaces(
        &self,
        history: &History,
        target: &VirtualCapacity,
    ) -> Vec<WorkspaceSummary> {
        let rows = history
            .workspaces()
            .iter()
            .zip(&self.workspaces)
            .zip(0..=u16::MAX);
        let summaries = rows.map(|((name, counts), index)| {
            let usage = target.get_workspace(index).usage().total();
            WorkspaceSummary {
                name: name.clone(),
                outcomes: counts.to_outcomes(),
                vcore_hours: usage.vcore_hours(),
                cu_hours: usage.cu_hours(),
                mean_cores_at_refusals: self.contention.compute_mean_cores(index),
            }
        });
        let mut summaries: Vec<_> = summaries
            .filter(|summary| summary.outcomes.jobs > 0)
            .collect();
        summaries.sort_by(|a, b| {
            b.cu_hours
                .total_cmp(&a.cu_hours)
                .then_with(|| a.name.cmp(&b.name))
        });
        summaries
    }
}
