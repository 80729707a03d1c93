//! Computes the target share of each replica: max-min fair, in multiples of its job size.
//!
//! Every slice here has one element for each replica, the longest starved first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::messages::{Allocation, ResourceDemand};

/// One replica's allocation of one resource, and its demand for it.
#[derive(Clone, Copy, Debug)]
pub struct AllocationInput {
    pub allocation: Allocation,
    pub demand: ResourceDemand,
}

impl AllocationInput {
    /// Whether the limit is, or recently was, large enough for the largest blocked job.
    fn fits_blocked_job(&self) -> bool {
        self.allocation.limit.max(self.demand.used) >= self.demand.largest_blocked_job
    }
}

/// The share that one replica should have.
#[derive(Clone, Copy, Debug)]
pub struct AllocationTarget {
    /// Its share once the running jobs of other replicas have finished.
    pub fair_share: u32,
    /// The share that it can receive and use now.
    pub usable_share: u32,
    /// `usable_share` plus a part of the amount that no replica demands.
    pub share_with_headroom: u32,
}

pub fn compute_targets(total: u32, inputs: &[AllocationInput]) -> Vec<AllocationTarget> {
    let demands = || inputs.iter().map(|input| input.demand);
    let peak_demands: Vec<u32> = demands().map(|demand| demand.peak_demand).collect();
    let mut fair_shares = reserve_one_job_each(total, inputs);
    fill_max_min(total, inputs, &mut fair_shares, &peak_demands);

    // Running jobs cannot move, so a second pass starts from the amounts in use.
    let mut reachable_shares: Vec<u32> = demands().map(|demand| demand.used).collect();
    let mut unassigned = fill_max_min(total, inputs, &mut reachable_shares, &fair_shares);
    let mut targets: Vec<_> = (fair_shares.into_iter().zip(reachable_shares))
        .map(|(fair_share, reachable_share)| AllocationTarget {
            fair_share,
            usable_share: fair_share.min(reachable_share),
            share_with_headroom: fair_share.min(reachable_share),
        })
        .collect();
    let awaits_drain = (targets.iter()).any(|target| target.usable_share < target.fair_share);

    assign_to_waiters(&mut unassigned, inputs, &mut targets);
    // During a drain, headroom would let other replicas reuse the cores as they are released.
    if !awaits_drain {
        distribute_headroom(unassigned, &mut targets);
    }
    targets
}

/// Reserves each replica's largest blocked job, in order, while `total` lasts. Otherwise two jobs
/// larger than half of `total` would each get half, and neither would start.
fn reserve_one_job_each(total: u32, inputs: &[AllocationInput]) -> Vec<u32> {
    // A rejected job no longer waits, so it gets a reservation only if another replica is running
    // jobs at least as large.
    let largest_served_job = (inputs.iter().filter(|input| input.fits_blocked_job()))
        .map(|input| input.demand.largest_blocked_job)
        .max()
        .unwrap_or(0);
    let mut remaining = total;
    let reserve_job = |AllocationInput { demand, .. }: &AllocationInput| {
        let job_size = demand.largest_blocked_job;
        let is_eligible = demand.has_waiters || job_size <= largest_served_job;
        let fits = is_eligible && job_size <= remaining;
        let reserved = if fits { job_size } else { 0 };
        remaining -= reserved;
        reserved
    };
    inputs.iter().map(reserve_job).collect()
}

/// Progressive filling: repeatedly adds one job to the smallest of `shares` that is below its
/// element of `caps`. Returns the unassigned part of `total`.
fn fill_max_min(total: u32, inputs: &[AllocationInput], shares: &mut [u32], caps: &[u32]) -> u32 {
    let mut remaining = (shares.iter()).fold(total, |rest, share| rest.saturating_sub(*share));
    let get_job_size = |index: usize| inputs[index].demand.largest_blocked_job.max(1);
    // The larger current limit wins a tie, so that a remainder does not move between replicas.
    let make_candidate = |index: usize, share: u32| {
        let next_share = share.saturating_add(get_job_size(index)).min(caps[index]);
        let current_limit = inputs[index].allocation.limit;
        (next_share > share).then_some((Reverse(next_share), current_limit, Reverse(index)))
    };
    let mut candidates: BinaryHeap<_> = (shares.iter().enumerate())
        .filter_map(|(index, share)| make_candidate(index, *share))
        .collect();
    while let Some((Reverse(next_share), _, Reverse(index))) = candidates.pop() {
        let (share, job_size) = (shares[index], get_job_size(index));
        if next_share - share > remaining {
            continue;
        }
        // Adds many jobs in one step while every other candidate could still receive as much.
        let step = remaining / (candidates.len() as u32 + 1) / 2 / job_size * job_size;
        shares[index] = share.saturating_add(step).clamp(next_share, caps[index]);
        remaining -= shares[index] - share;
        candidates.extend(make_candidate(index, shares[index]));
    }
    remaining
}

/// Assigns `unassigned` to jobs that wait for a transfer. The first pass serves only the replicas
/// whose waiting jobs all fit.
fn assign_to_waiters(
    unassigned: &mut u32,
    inputs: &[AllocationInput],
    targets: &mut [AllocationTarget],
) {
    for allow_partial in [false, true] {
        for (AllocationInput { demand, .. }, target) in inputs.iter().zip(&mut *targets) {
            let share = target.usable_share.max(demand.used);
            let deficit = (demand.used.saturating_add(demand.waiting)).saturating_sub(share);
            let extra = deficit.min(*unassigned);
            if extra > 0 && (allow_partial || extra == deficit) {
                *unassigned -= extra;
                target.usable_share = share + extra;
                target.share_with_headroom = target.usable_share;
            }
        }
    }
}

/// Distributes `unassigned`: about half evenly, and half in proportion to `usable_share`.
fn distribute_headroom(unassigned: u32, targets: &mut [AllocationTarget]) {
    let replica_count = targets.len() as u64;
    let usable_sum: u64 = targets
        .iter()
        .map(|target| u64::from(target.usable_share))
        .sum();
    let base_weight = usable_sum / replica_count.max(1) + 1;
    let weight_sum = usable_sum + base_weight * replica_count;
    for target in targets {
        let weight = u64::from(target.usable_share) + base_weight;
        target.share_with_headroom += (u64::from(unassigned) * weight / weight_sum) as u32;
    }
}
