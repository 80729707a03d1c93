//! Turns the replicas' reports into transactions of grants.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use super::fair_share::AllocationInput;
use super::limits::{FairnessState, allocate_resource};
use super::messages::{Grant, PerResource, ReplicaId, Report, Totals, get_report_interval};

/// etcd allows 128 operations in a transaction by default.
const MAX_GRANTS_PER_TRANSACTION: usize = 120;

/// Grants that are committed atomically.
pub type Transaction = Vec<(ReplicaId, Grant)>;

/// The leader's copy of the committed reports and grants. It can be rebuilt from etcd at any time.
#[derive(Debug, Default)]
pub struct ShareAllocator {
    replicas: BTreeMap<ReplicaId, ReplicaEntry>,
}

#[derive(Debug, Default)]
struct ReplicaEntry {
    /// `None` if the report is missing or unreadable. The grant then stays unchanged, and all of it
    /// counts as in use.
    report: Option<Report>,
    grant: Grant,
    fairness: PerResource<FairnessState>,
}

struct GrantChange {
    id: ReplicaId,
    old: Grant,
    new: Grant,
}

impl ShareAllocator {
    pub fn set_report(&mut self, id: ReplicaId, report: Option<Report>) {
        self.replicas.entry(id).or_default().report = report;
    }

    pub fn set_grant(&mut self, id: ReplicaId, grant: Grant) {
        self.replicas.entry(id).or_default().grant = grant;
    }

    /// Returns `None` for a replica that is not in the fleet.
    pub fn get_grant(&self, id: ReplicaId) -> Option<Grant> {
        self.replicas.get(&id).map(|replica| replica.grant)
    }

    /// Frees the share of a replica whose lease has ended.
    pub fn remove_replica(&mut self, id: ReplicaId) {
        self.replicas.remove(&id);
    }

    /// Handles a deleted report. The share stays reserved until the grant is deleted too.
    pub fn remove_report(&mut self, id: ReplicaId) {
        match self.get_grant(id) {
            Some(grant) if grant != Grant::default() => self.set_report(id, None),
            _ => self.remove_replica(id),
        }
    }

    pub fn compute_totals(&self) -> Totals {
        let mut totals = Totals {
            replica_count: self.replicas.len() as u32,
            used: self.sum_unreported_shares(),
            waiting: PerResource::default(),
        };
        for report in self.replicas.values().filter_map(|replica| replica.report) {
            totals.used = totals.used.saturating_add(report.map(|demand| demand.used));
            totals.waiting = totals
                .waiting
                .saturating_add(report.map(|demand| demand.waiting));
        }
        totals
    }

    fn sum_unreported_shares(&self) -> PerResource<u32> {
        self.replicas
            .values()
            .filter(|replica| replica.report.is_none())
            .map(|replica| replica.grant.map(|allocation| allocation.reserved))
            .fold(PerResource::default(), PerResource::saturating_add)
    }

    /// The minimum time between two calls of [`allocate_shares`](Self::allocate_shares).
    pub fn get_allocation_interval(&self) -> Duration {
        get_report_interval(self.replicas.len() as u32) / 10
    }

    /// Returns the changed grants, as transactions to commit in order. None increases the sum of
    /// the shares above `total`, so the caller may stop after any.
    pub fn allocate_shares(&mut self, total: PerResource<u32>, now: Duration) -> Vec<Transaction> {
        let total = total.saturating_sub(self.sum_unreported_shares());
        let (mut old_grants, mut core_inputs, mut slot_inputs) = (vec![], vec![], vec![]);
        for (id, replica) in &mut self.replicas {
            if let Some(inputs) = replica.prepare_inputs(now) {
                old_grants.push((*id, replica.grant));
                core_inputs.push(inputs.cores);
                slot_inputs.push(inputs.queue_slots);
            }
        }
        let new_grants = (allocate_resource(total.cores, &core_inputs).into_iter())
            .zip(allocate_resource(total.queue_slots, &slot_inputs))
            .map(|(cores, queue_slots)| Grant { cores, queue_slots });
        let changes: Vec<_> = (old_grants.into_iter().zip(new_grants))
            .map(|((id, old), new)| GrantChange { id, old, new })
            .filter(|change| change.old != change.new)
            .collect();
        split_into_transactions(&changes)
    }
}

impl ReplicaEntry {
    /// Releases the reservation that the report shows to have drained, and updates `fairness`.
    fn prepare_inputs(
        &mut self,
        now: Duration,
    ) -> Option<PerResource<(FairnessState, AllocationInput)>> {
        let inputs = self.grant.zip_with(self.report?, |mut allocation, demand| {
            // A report from before the last increase of `limit` does not bound the current usage.
            if demand.increase_count == allocation.increase_count {
                let required = demand.usage_bound.max(allocation.limit);
                allocation.reserved = allocation.reserved.min(required);
            }
            AllocationInput { allocation, demand }
        });
        self.fairness.cores.update(inputs.cores, now);
        self.fairness.queue_slots.update(inputs.queue_slots, now);
        Some(
            self.fairness
                .zip_with(inputs, |fairness, input| (fairness, input)),
        )
    }
}

/// Splits `changes` so that every decrease of `reserved` commits no later than any increase.
fn split_into_transactions(changes: &[GrantChange]) -> Vec<Transaction> {
    let (mut decreases, mut increases) = (Vec::new(), Vec::new());
    for &GrantChange { id, old, new } in changes {
        let decreased = old.zip_with(new, |old, new| match new.reserved > old.reserved {
            true => old,
            false => new,
        });
        if changes.len() > MAX_GRANTS_PER_TRANSACTION && decreased != old {
            decreases.push((id, decreased));
            if decreased == new {
                continue;
            }
        }
        increases.push((id, new));
    }
    // The lists are chunked separately, because etcd rejects a transaction that puts a key twice.
    (decreases.chunks(MAX_GRANTS_PER_TRANSACTION))
        .chain(increases.chunks(MAX_GRANTS_PER_TRANSACTION))
        .map(<[_]>::to_vec)
        .collect()
}
