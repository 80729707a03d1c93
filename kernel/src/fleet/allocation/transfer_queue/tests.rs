//! Which jobs may wait for a transfer, in what order and for how long.

use super::*;

const FLEET_FULL: Rejection = Rejection::FleetFull(PerResource::new(0, 0));

/// A fleet of 16 cores and no queue, with this load on the other replicas.
fn estimate_free(used: u32, waiting: u32) -> FreeCapacity {
    let [total, used, waiting] = [16, used, waiting].map(|cores| PerResource::new(cores, 0));
    FreeCapacity::new(
        total,
        PerResource::default(),
        Totals {
            replica_count: 1,
            used,
            waiting,
        },
    )
}

fn build_request(cores: u32, millis: u64) -> TransferRequest {
    TransferRequest::new(cores, false, Duration::from_millis(millis))
}

/// A queue whose jobs are numbered in order of arrival.
#[derive(Default)]
struct Fixture {
    queue: TransferQueue<u32>,
    policy: QueuePolicy,
    arrival_count: u32,
}

impl Fixture {
    fn push(&mut self, request: TransferRequest, free: FreeCapacity) -> Result<(), Rejection> {
        self.arrival_count += 1;
        let position =
            self.queue
                .check_request(&request, self.policy, free, request.submit_time)?;
        self.queue
            .push_waiter(self.arrival_count - 1, request, position);
        Ok(())
    }

    fn evict(&mut self, free: FreeCapacity, millis: u64) -> Vec<(u32, Rejection)> {
        let evicted = self
            .queue
            .evict_waiters(free, Duration::from_millis(millis));
        evicted
            .into_iter()
            .map(|(job, _, rejection)| (job, rejection))
            .collect()
    }
}

fn compute_order(
    policy: QueuePolicy,
    requests: impl IntoIterator<Item = TransferRequest>,
) -> Vec<u32> {
    let mut fixture = Fixture {
        policy,
        ..Fixture::default()
    };
    for request in requests {
        fixture.push(request, estimate_free(0, 0)).unwrap();
    }
    fixture
        .queue
        .waiters
        .iter()
        .map(|waiter| waiter.job)
        .collect()
}

#[test]
fn stale_totals_of_full_fleet_reject_no_job() {
    let (mut fixture, full) = (Fixture::default(), estimate_free(16, 0));
    assert_eq!(fixture.push(build_request(8, 0), full), Ok(()));
    assert_eq!(fixture.push(build_request(8, 0), full), Ok(()));
    assert_eq!(fixture.push(build_request(1, 0), full), Err(FLEET_FULL));
    assert_eq!(fixture.evict(full, 249), []);
    assert_eq!(fixture.evict(estimate_free(0, 0), 1999), []);
    assert_eq!(
        fixture.evict(estimate_free(0, 0), 2000),
        [0, 1].map(|job| (job, Rejection::ShareShort))
    );
}

#[test]
fn confirmed_full_fleet_lets_only_first_job_wait() {
    let (mut fixture, full) = (Fixture::default(), estimate_free(16, 0));
    assert_eq!(fixture.push(build_request(1, 0), full), Ok(()));
    assert_eq!(fixture.evict(full, 250), [(0, FLEET_FULL)]);
    assert_eq!(fixture.push(build_request(1, 300), full), Ok(()));
    assert_eq!(fixture.push(build_request(1, 300), full), Err(FLEET_FULL));
    let urgent = TransferRequest {
        priority: Priority::High,
        ..build_request(1, 300)
    };
    assert_eq!(fixture.push(urgent, full), Ok(()));
}

#[test]
fn cores_requested_by_other_replicas_are_awaited_only_by_first_job() {
    let (mut fixture, requested) = (Fixture::default(), estimate_free(8, 8));
    assert_eq!(fixture.push(build_request(3, 0), requested), Ok(()));
    assert_eq!(fixture.push(build_request(2, 0), requested), Ok(()));
    assert_eq!(fixture.evict(requested, 250), [(1, FLEET_FULL)]);
}

#[test]
fn waiter_with_expiry_is_evicted_on_time() {
    let (mut fixture, free) = (Fixture::default(), estimate_free(0, 0));
    let expiry = Some(Duration::from_millis(100));
    fixture.push(build_request(1, 0), free).unwrap();
    fixture
        .push(
            TransferRequest {
                expiry,
                ..build_request(1, 0)
            },
            free,
        )
        .unwrap();
    assert_eq!(fixture.evict(free, 99), []);
    assert_eq!(fixture.evict(free, 100), [(1, Rejection::Expired)]);
}

#[test]
fn full_queue_evicts_newest_job_for_higher_priority() {
    let mut fixture = Fixture::default();
    let free = FreeCapacity::new(
        PerResource::new(5000, 0),
        PerResource::default(),
        Totals::default(),
    );
    for _ in 0..MAX_WAITERS {
        fixture.push(build_request(1, 0), free).unwrap();
    }
    assert_eq!(
        fixture.push(build_request(1, 0), free),
        Err(Rejection::ShareShort)
    );
    let urgent = TransferRequest {
        priority: Priority::High,
        ..build_request(1, 0)
    };
    assert_eq!(fixture.push(urgent, free), Ok(()));
    assert_eq!(
        fixture.evict(free, 0),
        [(MAX_WAITERS as u32 - 1, Rejection::ShareShort)]
    );
}

#[test]
fn fifo_orders_by_priority_then_arrival() {
    let priorities = [
        Priority::Low,
        Priority::Normal,
        Priority::Critical,
        Priority::Normal,
        Priority::High,
    ];
    let requests = priorities.map(|priority| TransferRequest {
        priority,
        ..build_request(1, 0)
    });
    assert_eq!(compute_order(QueuePolicy::Fifo, requests), [2, 4, 1, 3, 0]);
}

#[test]
fn fair_interleaves_tenants_by_weight() {
    let build_requests = |tenant, weight| {
        [TransferRequest {
            tenant,
            weight,
            ..build_request(1, 0)
        }; 4]
    };
    let requests = [build_requests(1, 1), build_requests(2, 2)].concat();
    assert_eq!(
        compute_order(QueuePolicy::Fair, requests),
        [4, 0, 5, 6, 1, 7, 2, 3]
    );
}

#[test]
fn lifo_serves_newest_first_once_waiters_are_old() {
    let requests = [0, 50, 100, 150].map(|millis| build_request(1, millis));
    assert_eq!(compute_order(QueuePolicy::Lifo, requests), [3, 2, 0, 1]);
}

#[test]
fn job_that_arrives_during_attempt_neither_displaces_nor_double_counts_it() {
    let mut fixture = Fixture::default();
    fixture
        .push(build_request(8, 0), estimate_free(0, 0))
        .unwrap();
    assert_eq!(fixture.queue.start_pass(|_| false), 1);
    assert_eq!(fixture.queue.start_attempt().unwrap().0, &0);

    // The first job has started, so its cores are in the local usage too.
    let [total, used] = [16, 8].map(|cores| PerResource::new(cores, 0));
    let free = FreeCapacity::new(total, used, Totals::default());
    assert_eq!(fixture.push(build_request(8, 0), free), Ok(()));
    let urgent = TransferRequest {
        priority: Priority::High,
        ..build_request(1, 0)
    };
    assert_eq!(fixture.push(urgent, free), Ok(()));
    assert_eq!(fixture.queue.remove_waiter(), 0);
    assert_eq!(fixture.queue.start_attempt().unwrap().0, &1);
}
