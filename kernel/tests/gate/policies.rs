//! Per-job expiry, priorities, fair share and newest-first, by example. `loom-tests` compares
//! random operations under each policy with the sequential model.

use std::time::Duration;

use vcore::{
    Admission, Cause, Gate, JobOptions, ManualClock, OwnedTicket, Priority, QueuePolicy, Refused,
};

use crate::support::{
    WakeCounter, expect_granted, expect_refused, get_cause, queue_with, read_load,
};

const SECOND: Duration = Duration::from_secs(1);

/// Returns a gate on which no job starts until its share is raised.
fn build_blocked_gate(ceiling: u32, queue_limit: u32, policy: QueuePolicy) -> (Gate, ManualClock) {
    let clock = ManualClock::new();
    let builder = Gate::builder(ceiling, queue_limit)
        .queue_policy(policy)
        .clock(&clock);
    let gate = builder.expiry(60 * SECOND).build().unwrap();
    gate.set_share(0);
    (gate, clock)
}

fn with_priority(priority: Priority) -> JobOptions {
    JobOptions::new().priority(priority)
}

fn with_tenant(tenant: u64, weight: u32) -> JobOptions {
    JobOptions::new().tenant(tenant, weight)
}

/// Raises the share one core at a time, and returns the indexes of `tickets` in order of grant.
fn list_grant_order(gate: &Gate, tickets: &[OwnedTicket], max_cores: u32) -> Vec<usize> {
    let mut order = Vec::new();
    for share in 1..=max_cores {
        gate.set_share(share);
        for (index, ticket) in tickets.iter().enumerate() {
            if !order.contains(&index) && !gate.is_waiting(ticket.id()) {
                order.push(index);
            }
        }
    }
    order
}

#[test]
fn job_expiry_applies_behind_head() {
    let (gate, clock) = build_blocked_gate(1, 3, QueuePolicy::Fifo);
    let _head = queue_with(&gate, 1, JobOptions::new());
    let mut ticket = queue_with(&gate, 1, JobOptions::new().expiry(SECOND));
    let wakes = WakeCounter::register(&mut ticket);
    assert_eq!(gate.next_deadline(), Some(SECOND));
    clock.advance(SECOND - Duration::from_nanos(1));
    assert_eq!(wakes.get_count(), 0);
    clock.advance(Duration::from_nanos(1));
    assert_eq!(
        (wakes.get_count(), expect_refused(&mut ticket)),
        (1, Refused::Expired)
    );
    assert_eq!(read_load(&gate), (0, 1));
}

#[test]
fn job_expiry_is_capped_by_gate_expiry() {
    let (gate, clock) = build_blocked_gate(1, 1, QueuePolicy::Fifo);
    let mut ticket = queue_with(&gate, 1, JobOptions::new().expiry(Duration::MAX));
    clock.advance(60 * SECOND);
    assert_eq!(expect_refused(&mut ticket), Refused::Expired);
}

#[test]
fn job_expiry_on_real_clock_preempts_later_timer() {
    for builder in [Gate::builder(1, 2), Gate::builder(1, 2).no_expiry()] {
        let gate = builder.build().unwrap();
        gate.set_share(0);
        let head = queue_with(&gate, 1, JobOptions::new());
        let admission = gate.submit_with(1, JobOptions::new().expiry(SECOND / 50));
        assert_eq!(
            get_cause(admission.and_then(Admission::wait)),
            Cause::Expired
        );
        assert!(gate.is_waiting(head.id()));
    }
}

#[test]
fn priorities_are_granted_highest_first_then_fifo() {
    use Priority::*;
    let (gate, _clock) = build_blocked_gate(6, 6, QueuePolicy::Fifo);
    let priorities = [Low, Normal, High, Normal, Critical, High];
    let tickets = priorities.map(|priority| queue_with(&gate, 1, with_priority(priority)));
    assert_eq!(list_grant_order(&gate, &tickets, 6), [4, 2, 5, 1, 3, 0]);
}

#[test]
fn higher_priority_that_fits_passes_blocked_job() {
    let (gate, _clock) = build_blocked_gate(4, 2, QueuePolicy::Fifo);
    gate.set_share(1);
    let _blocked = queue_with(&gate, 4, JobOptions::new());
    let admission = gate.submit_with(1, with_priority(Priority::High));
    std::assert_matches!(admission, Ok(Admission::Running(_)));
}

#[test]
fn full_queue_evicts_newest_job_of_lowest_priority() {
    use Priority::*;
    let (gate, _clock) = build_blocked_gate(1, 3, QueuePolicy::Fifo);
    let mut tickets = [Low, Low, Normal].map(|it| queue_with(&gate, 1, with_priority(it)));
    assert_eq!(
        get_cause(gate.submit_with(1, with_priority(Low))),
        Cause::QueueFull
    );
    let wakes = WakeCounter::register(&mut tickets[1]);
    let mut urgent = queue_with(&gate, 1, with_priority(High));
    assert_eq!(
        (wakes.get_count(), expect_refused(&mut tickets[1])),
        (1, Refused::Evicted)
    );
    assert_eq!(read_load(&gate), (0, 3));
    gate.set_share(1);
    assert_eq!(expect_granted(&mut urgent).cores(), 1);
}

/// The queue is longer than its first ring.
#[test]
fn evictions_replace_every_job_of_long_queue() {
    let (gate, _clock) = build_blocked_gate(40, 40, QueuePolicy::Fifo);
    let [mut evicted, urgent] = [Priority::Low, Priority::High]
        .map(|priority| [(); 40].map(|()| queue_with(&gate, 1, with_priority(priority))));
    assert_eq!(
        evicted.each_mut().map(expect_refused),
        [Refused::Evicted; 40]
    );
    assert_eq!(list_grant_order(&gate, &urgent, 40), Vec::from_iter(0..40));
}

#[test]
fn fair_policy_divides_cores_by_weight_whatever_job_sizes() {
    let (gate, _clock) = build_blocked_gate(600, 1_000, QueuePolicy::Fair);
    let tenants = [(1, 2, 100), (2, 7, 200), (3, 3, 300)];
    let tickets = tenants.map(|(weight, cores, _)| {
        let queue_job = |_| queue_with(&gate, cores, with_tenant(weight.into(), weight));
        (0..200).map(queue_job).collect::<Vec<_>>()
    });
    gate.set_share(600);
    for ((_, cores, expected_cores), tickets) in tenants.into_iter().zip(&tickets) {
        let granted_count = tickets
            .iter()
            .filter(|it| !gate.is_waiting(it.id()))
            .count();
        let granted_cores = granted_count as u32 * cores;
        assert!(
            granted_cores.abs_diff(expected_cores) <= 7,
            "{granted_cores} of {expected_cores}"
        );
    }
}

#[test]
fn fair_policy_does_not_starve_large_job() {
    let (gate, _clock) = build_blocked_gate(8, 10, QueuePolicy::Fair);
    let large = queue_with(&gate, 8, with_tenant(1, 1));
    let mut small_jobs: std::collections::VecDeque<_> = (0..9)
        .map(|_| gate.submit_with(1, with_tenant(2, 1)).unwrap())
        .collect();
    gate.set_share(8);
    let mut completed_count = 0;
    while gate.is_waiting(large.id()) {
        small_jobs.pop_front();
        small_jobs.push_back(gate.submit_with(1, with_tenant(2, 1)).unwrap());
        completed_count += 1;
        assert!(completed_count <= 8);
    }
}

#[test]
fn fair_policy_evicts_from_longest_tenant() {
    for options in Priority::ALL.map(with_priority) {
        let (gate, _clock) = build_blocked_gate(1, 4, QueuePolicy::Fair);
        let mut flood = [(); 4].map(|()| queue_with(&gate, 1, options.tenant(1, 1)));
        let _quiet = [(); 2].map(|()| queue_with(&gate, 1, options.tenant(2, 1)));
        assert_eq!(
            get_cause(gate.submit_with(1, options.tenant(2, 1))),
            Cause::QueueFull
        );
        let outcomes = flood
            .each_mut()
            .map(|ticket| ticket.try_wait().map(get_cause));
        assert_eq!(
            outcomes,
            [None, None, Some(Cause::Evicted), Some(Cause::Evicted)]
        );
    }
}

#[test]
fn lifo_policy_serves_newest_first_only_when_congested() {
    for (wait_millis, expected) in [(99, [0, 1, 2]), (100, [2, 1, 0])] {
        let (gate, clock) = build_blocked_gate(3, 3, QueuePolicy::Lifo);
        let tickets = [(); 3].map(|()| queue_with(&gate, 1, JobOptions::new()));
        clock.advance(Duration::from_millis(wait_millis));
        assert_eq!(list_grant_order(&gate, &tickets, 3), expected);
    }
}

/// Work that grew with the square of the number of tenants would not end.
#[test]
fn fair_policy_with_many_tenants_takes_near_linear_time() {
    const JOB_COUNT: u32 = 50_000;
    let (gate, _clock) = build_blocked_gate(JOB_COUNT, JOB_COUNT, QueuePolicy::Fair);
    let queue_job = |job: u32| queue_with(&gate, 1, with_tenant(job.into(), 1));
    let _tickets: Vec<_> = (0..JOB_COUNT).map(queue_job).collect();
    (1..=JOB_COUNT).for_each(|share| gate.set_share(share));
    assert_eq!(read_load(&gate), (JOB_COUNT, 0));
}
