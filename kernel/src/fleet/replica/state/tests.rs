//! A replica whose grants are set by the test, without etcd.

use std::assert_matches;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::*;
use crate::fabric::Limits;
use crate::fleet::allocation::{Allocation, PerResource};
use crate::{Admission, Priority};

/// A replica with a share of 1 of 8 cores and 1 of 4 queue slots.
fn create_replica() -> ReplicaState {
    let limits = Limits::Custom {
        ceiling: 8,
        queue_limit: 4,
    };
    let state = ReplicaState::new("test".to_owned(), Capacity::new(limits).unwrap());
    state.start_admission(ReplicaId(1), Instant::now() + Duration::from_hours(1));
    let allocation = Allocation {
        reserved: 1,
        limit: 1,
        increase_count: 1,
    };
    state.apply_grant(PerResource::new(allocation, allocation));
    state
}

fn request_transfer(
    state: &ReplicaState,
    trigger: Trigger,
    cores: u32,
    priority: Priority,
) -> Pending<'static> {
    let job = JobRequest {
        trigger,
        size: cores.into(),
        cores,
        priority,
        expiry: None,
    };
    let workspace = state.capacity.default_workspace();
    let result =
        state.request_transfer(workspace.name(), || Ok::<_, Refusal>(workspace), job, None);
    result.unwrap()
}

/// Panics if it is woken while the waking thread holds the lock that a call into the fleet needs.
struct LockingWaker(Arc<ReplicaState>, AtomicBool);

impl Wake for LockingWaker {
    fn wake(self: Arc<Self>) {
        assert!(
            self.0.transfers.try_lock().is_ok(),
            "the waker would deadlock"
        );
        self.1.store(true, Ordering::Relaxed);
    }
}

#[test]
fn waker_of_job_that_waiter_evicts_can_lock_transfers() {
    let state = Arc::new(create_replica());
    let _running = state.capacity.submit(Trigger::INTERACTIVE, 1).unwrap();
    let Ok(Admission::Queued(queued)) = state.capacity.submit(Trigger::BACKGROUND, 1) else {
        panic!("the job is not queued");
    };
    let (mut queued, waker) = (
        pin!(queued),
        Arc::new(LockingWaker(state.clone(), AtomicBool::new(false))),
    );
    let poll = queued
        .as_mut()
        .poll(&mut Context::from_waker(&Waker::from(waker.clone())));
    assert!(poll.is_pending());

    let _urgent = request_transfer(&state, Trigger::BACKGROUND, 1, Priority::High);
    state.take_sample();
    assert!(waker.1.load(Ordering::Relaxed));
    assert_matches!(
        queued.poll(&mut Context::from_waker(Waker::noop())),
        Poll::Ready(Err(_))
    );
}

#[tokio::test]
async fn only_recent_refusal_makes_replica_that_cannot_write_unready() {
    let mut state = create_replica();
    let is_ready = |state: &ReplicaState| {
        let status = state.build_status(Some("etcd is full".to_owned()));
        status.unready_reason.is_none()
    };
    assert!(is_ready(&state));

    // An earlier `start_time` advances the replica's clock.
    let pending = request_transfer(&state, Trigger::INTERACTIVE, 4, Priority::Normal);
    state.start_time -= Duration::from_secs(2);
    state.take_sample();
    assert_matches!(pending.await, Err(Refusal::ShareShort { needed: 4, .. }));
    assert!(!is_ready(&state));
    assert_eq!(state.build_status(None).unready_reason, None);

    state.start_time -= Duration::from_secs(10);
    assert!(is_ready(&state));
}
