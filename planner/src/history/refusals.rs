//! Recorded refusals: demand that the capacity did not serve, and that has no run time.

use foldhash::HashMap;
use vcore::fabric::{Cause, Trigger};

use super::job::Job;
use crate::memory::{OutOfMemory, try_push};
use crate::time::Micros;

const ERROR_MARKERS: [&str; 3] = [
    "TooManyRequestsForCapacity",
    "CapacityLimitExceeded",
    "code 430",
];

/// Returns `true` if a Livy session's `cancellationReason` is a capacity refusal.
pub fn is_refusal_reason(reason: &str) -> bool {
    !reason.is_empty() && ERROR_MARKERS.iter().any(|marker| reason.contains(marker))
}

/// Returns `true` if an `outcome` cell says that the capacity did not run the job.
pub fn is_refusal_outcome(outcome: &str) -> bool {
    let outcome = outcome.to_ascii_lowercase();
    let is_cause = |cause: &Cause| *cause != Cause::Cancelled && cause.name() == outcome;
    let prefixes = ["refused", "rejected", "throttled", "430"];
    prefixes.iter().any(|prefix| outcome.starts_with(prefix)) || Cause::ALL.iter().any(is_cause)
}

/// Gives each recorded refusal the median duration, and the median cores if it has none, of the
/// jobs with its workspace and trigger, else with its trigger, else of all jobs.
///
/// At least one of `jobs` must not be a recorded refusal.
pub fn estimate_refused_jobs(jobs: &mut [Job]) -> Result<(), OutOfMemory> {
    type Group = (Option<u16>, Option<Trigger>);
    let list_groups = |job: &Job| -> [Group; 3] {
        let trigger = Some(job.trigger);
        [
            (Some(job.workspace_index), trigger),
            (None, trigger),
            (None, None),
        ]
    };
    let mut samples: HashMap<Group, Vec<(Micros, u32)>> = HashMap::default();
    for job in jobs.iter().filter(|job| !job.is_recorded_refusal) {
        for group in list_groups(job) {
            try_push(samples.entry(group).or_default(), (job.duration, job.cores))?;
        }
    }
    let compute_medians = |(group, mut sample): (Group, Vec<(Micros, u32)>)| {
        let middle = sample.len() / 2;
        let duration = sample.select_nth_unstable_by_key(middle, |job| job.0).1.0;
        let cores = sample.select_nth_unstable_by_key(middle, |job| job.1).1.1;
        (group, (duration, cores))
    };
    let medians: HashMap<_, _> = samples.into_iter().map(compute_medians).collect();
    for job in jobs.iter_mut().filter(|job| job.is_recorded_refusal) {
        let estimate = list_groups(job).iter().find_map(|group| medians.get(group));
        let &(duration, cores) = estimate.expect("the last group has every job that ran");
        job.duration = duration;
        if job.cores == 0 {
            (job.cores, job.min_cores, job.max_cores) = (cores, cores, cores);
        }
    }
    Ok(())
}
