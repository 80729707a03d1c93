//! Load phases for a simulated fleet, and what is measured in them.

use std::ops::Range;

use super::fleet::{Counters, Millis, SimulatedFleet};
use crate::fleet::allocation::PerResource;

/// Random arrivals, spread evenly over `replicas`.
pub struct Workload {
    pub replicas: Range<usize>,
    /// The cores offered, as a multiple of the ceiling.
    pub load_factor: f64,
    pub job_sizes: Vec<u32>,
    pub mean_run_millis: Millis,
    /// The fraction of the jobs that can queue.
    pub queueable_fraction: f64,
}

impl Workload {
    pub fn with_small_jobs(replicas: Range<usize>, load_factor: f64) -> Self {
        Self {
            replicas,
            load_factor,
            job_sizes: vec![1, 2, 4],
            mean_run_millis: 500,
            queueable_fraction: 0.5,
        }
    }
}

/// The condition whose first occurrence a phase times.
#[derive(Clone, Copy)]
pub enum Goal {
    /// This fraction of the ceiling is in use.
    Utilization(f64),
    /// Every share is within the largest job, or a quarter of the mean, of the mean.
    EvenShares,
    /// The shares sum to 95% of the ceiling.
    SharesReturned,
}

#[derive(Debug, PartialEq)]
pub struct PhaseResult {
    pub goal_millis: Option<Millis>,
    /// Over the second half of the phase.
    pub utilization: f64,
    pub started: u64,
    pub mean_wait_millis: f64,
    pub share_short: u64,
    pub fleet_full: u64,
    pub writes_per_second: f64,
    pub watch_events_per_second: u64,
}

/// The queue limit is a sixth of `ceiling`, as in a SKU.
pub fn create_fleet(replica_count: usize, ceiling: u32, seed: u64) -> SimulatedFleet {
    SimulatedFleet::new(replica_count, PerResource::new(ceiling, ceiling / 6), seed)
}

pub fn run_phase(
    fleet: &mut SimulatedFleet,
    workload: &Workload,
    length: Millis,
    goal: Goal,
) -> PhaseResult {
    let (start, mut halfway, mut goal_millis) = (fleet.counters, Counters::default(), None);
    fleet.mean_run_millis = workload.mean_run_millis;
    for elapsed in 1..=length {
        submit_arrivals(fleet, workload);
        fleet.advance_time();
        if goal_millis.is_none() && is_goal_reached(fleet, goal, workload) {
            goal_millis = Some(elapsed);
        }
        if elapsed == length / 2 {
            halfway = fleet.counters;
        }
    }
    let end = fleet.counters;
    let max_core_millis = f64::from(fleet.total.cores) * (length - length / 2) as f64;
    PhaseResult {
        goal_millis,
        utilization: (end.core_millis - halfway.core_millis) as f64 / max_core_millis,
        started: end.started - start.started,
        mean_wait_millis: (end.wait_millis - start.wait_millis) as f64
            / (end.started - start.started).max(1) as f64,
        share_short: end.share_short - start.share_short,
        fleet_full: end.fleet_full - start.fleet_full,
        writes_per_second: (end.writes - start.writes) as f64 * 1000.0 / length as f64,
        watch_events_per_second: (end.watch_events - start.watch_events) * 1000 / length,
    }
}

/// Submits the arrivals of one millisecond.
fn submit_arrivals(fleet: &mut SimulatedFleet, workload: &Workload) {
    let sizes = &workload.job_sizes;
    let mean_size = f64::from(sizes.iter().sum::<u32>()) / sizes.len() as f64;
    let job_count = workload.load_factor * f64::from(fleet.total.cores)
        / mean_size
        / workload.mean_run_millis as f64;
    for _ in 0..(job_count + fleet.rng.f64()) as u32 {
        let cores = sizes[fleet.rng.usize(..sizes.len())];
        let index = fleet.rng.usize(workload.replicas.clone());
        let can_queue = fleet.rng.f64() < workload.queueable_fraction;
        fleet.submit_job(index, cores, can_queue);
    }
}

fn is_goal_reached(fleet: &SimulatedFleet, goal: Goal, workload: &Workload) -> bool {
    let ceiling = fleet.total.cores;
    match goal {
        Goal::Utilization(fraction) => {
            f64::from(fleet.cores_in_use) >= fraction * f64::from(ceiling)
        }
        Goal::EvenShares => {
            let mean = ceiling / workload.replicas.len() as u32;
            let tolerance = workload.job_sizes.iter().copied().fold(mean / 4, u32::max);
            fleet
                .list_shares()
                .all(|share| share.abs_diff(mean) <= tolerance)
        }
        Goal::SharesReturned => {
            f64::from(fleet.list_shares().sum::<u32>()) >= 0.95 * f64::from(ceiling)
        }
    }
}

/// Submits nothing for two seconds, and then until no job runs.
pub fn run_until_idle(fleet: &mut SimulatedFleet) {
    let min_end_time = fleet.now + 2000;
    while fleet.now < min_end_time || fleet.cores_in_use > 0 {
        fleet.advance_time();
    }
}

pub const PHASE_NAMES: [&str; 5] = [
    "Even load, half the ceiling",
    "One busy replica",
    "Then even overload",
    "Then a tenth crash, with the leader",
    "Queued jobs of 60% of the ceiling",
];

/// Runs the phases of [`PHASE_NAMES`] in order.
pub fn run_all_phases(replica_count: usize, ceiling: u32, seed: u64) -> [PhaseResult; 5] {
    let (fleet, small_jobs) = (
        &mut create_fleet(replica_count, ceiling, seed),
        Workload::with_small_jobs,
    );
    run_until_idle(fleet);
    let half = run_phase(
        fleet,
        &small_jobs(0..replica_count, 0.5),
        8000,
        Goal::Utilization(0.45),
    );
    run_until_idle(fleet);
    let busy = run_phase(fleet, &small_jobs(0..1, 2.0), 6000, Goal::Utilization(0.85));
    let even = run_phase(
        fleet,
        &small_jobs(0..replica_count, 3.0),
        8000,
        Goal::EvenShares,
    );

    let survivor_count = replica_count - replica_count.div_ceil(10);
    (survivor_count..replica_count).for_each(|index| fleet.crash_replica(index));
    fleet.crash_leader();
    let crash = run_phase(
        fleet,
        &small_jobs(0..survivor_count, 3.0),
        24_000,
        Goal::SharesReturned,
    );
    run_until_idle(fleet);

    let large_jobs = Workload {
        job_sizes: vec![ceiling * 3 / 5],
        queueable_fraction: 1.0,
        ..small_jobs(0..survivor_count, 2.0)
    };
    let large = run_phase(fleet, &large_jobs, 12_000, Goal::Utilization(0.5));
    [half, busy, even, crash, large]
}
