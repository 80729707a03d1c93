//! Moves the allocations of one resource towards their targets, changing as few as possible.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fair_share::{AllocationInput, AllocationTarget, compute_targets};
use super::messages::Allocation;

/// How long a previously starved replica keeps its precedence once its blocked job fits.
const TIME_SLICE: Duration = Duration::from_millis(250);

/// Orders the replicas when their blocked jobs do not all fit at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FairnessState {
    /// Since when the limit has been too small for the largest blocked job.
    starved_since: Option<Duration>,
    /// Since when it has been large enough.
    served_since: Option<Duration>,
}

impl FairnessState {
    pub fn update(&mut self, input: AllocationInput, now: Duration) {
        let job_size = input.demand.largest_blocked_job;
        if job_size == 0 {
            *self = Self::default();
        } else if input.allocation.limit < job_size {
            self.served_since = None;
            self.starved_since.get_or_insert(now);
        } else if now >= *self.served_since.get_or_insert(now) + TIME_SLICE {
            self.starved_since = None;
        }
    }

    /// The longest starved replica sorts first, and the longest served last.
    fn get_sort_key(self) -> impl Ord {
        let starved_since = self.starved_since.unwrap_or(Duration::MAX);
        (starved_since, Reverse(self.served_since))
    }
}

/// Returns the next allocation of each of `replicas`, in the same order. The sum of `reserved`
/// never increases above `total`.
pub fn allocate_resource(
    total: u32,
    replicas: &[(FairnessState, AllocationInput)],
) -> Vec<Allocation> {
    let mut indexes: Vec<usize> = (0..replicas.len()).collect();
    indexes.sort_by_key(|index| replicas[*index].0.get_sort_key());
    let mut inputs: Vec<_> = indexes.iter().map(|index| replicas[*index].1).collect();
    let targets = compute_targets(total, &inputs);
    decrease_limits(total, &mut inputs, &targets);
    increase_limits(total, &mut inputs, &targets);

    let mut allocations = vec![Allocation::default(); replicas.len()];
    for (index, input) in indexes.into_iter().zip(inputs) {
        allocations[index] = input.allocation;
    }
    allocations
}

/// Whether `limit` is below the usable share, or has lost most of its headroom. A smaller
/// difference is not worth a write.
fn needs_increase(limit: u32, target: &AllocationTarget) -> bool {
    let headroom = target.share_with_headroom - target.usable_share;
    limit < (target.usable_share + headroom.div_ceil(8)).max(target.share_with_headroom / 2)
}

/// Decreases `limit`, starting with the replica that has the most unused, until the target of every
/// under-allocated replica fits in `total`, both now and after running jobs finish.
fn decrease_limits(total: u32, inputs: &mut [AllocationInput], targets: &[AllocationTarget]) {
    // One replica's part of `total`: now, and after running jobs finish.
    let compute_required = |input: &AllocationInput, target: &AllocationTarget| {
        let limit = match needs_increase(input.allocation.limit, target) {
            true => target.share_with_headroom,
            false => input.allocation.limit,
        };
        [input.demand.used, target.fair_share].map(|minimum| u64::from(limit.max(minimum)))
    };
    let mut required_sums = (inputs.iter().zip(targets))
        .map(|(input, target)| compute_required(input, target))
        .fold([0; 2], |sums, [now, later]| {
            [sums[0] + now, sums[1] + later]
        });
    let mut over_allocated: Vec<_> = (inputs.iter_mut().zip(targets))
        .filter(|(input, target)| input.allocation.limit > target.share_with_headroom)
        .collect();
    over_allocated.sort_by_key(|(input, target)| {
        let (limit, target_limit) = (input.allocation.limit, target.share_with_headroom);
        let unused = limit.saturating_sub(target_limit.max(input.demand.used));
        Reverse((unused, limit - target_limit))
    });
    for (input, target) in over_allocated {
        if required_sums.iter().all(|sum| *sum <= u64::from(total)) {
            break;
        }
        let before = compute_required(input, target);
        input.allocation.limit = target.share_with_headroom;
        let after = compute_required(input, target);
        required_sums = [0, 1].map(|index| required_sums[index] + after[index] - before[index]);
    }
}

/// Increases `limit` of the under-allocated replicas from the unreserved part of `total`. All reach
/// their usable share before any receives headroom.
fn increase_limits(total: u32, inputs: &mut [AllocationInput], targets: &[AllocationTarget]) {
    let mut unreserved = (inputs.iter()).fold(total, |rest, input| {
        rest.saturating_sub(input.allocation.reserved)
    });
    let mut under_allocated: Vec<_> = (inputs.iter_mut().zip(targets))
        .filter(|(input, target)| needs_increase(input.allocation.limit, target))
        .map(|(input, target)| (input.allocation.increase_count + 1, input, target))
        .collect();
    // Jobs that wait for a transfer time out soonest, so their replicas go first.
    under_allocated.sort_by_key(|(_, input, _)| input.demand.waiting == 0);
    for with_headroom in [false, true] {
        for (increase_count, AllocationInput { allocation, .. }, target) in &mut under_allocated {
            let target_limit = match with_headroom {
                true => target.share_with_headroom,
                false => target.usable_share,
            };
            let limit = target_limit.min(allocation.reserved.saturating_add(unreserved));
            if limit > allocation.limit {
                unreserved -= limit.saturating_sub(allocation.reserved);
                *allocation = Allocation {
                    reserved: allocation.reserved.max(limit),
                    limit,
                    increase_count: *increase_count,
                };
            }
        }
    }
}
