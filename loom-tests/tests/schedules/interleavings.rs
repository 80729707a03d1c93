//! One call is suspended at each of its atomic accesses while other calls run to completion. That
//! gives exact expectations, where a history would pass under a relaxation or a higher bound.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use crate::fixtures::{create_builder, queue_job, stop_timer};
use crate::gate::{Gate, JobOptions, OwnedTicket, Priority, QueuePolicy, Refused, Submitted};
use crate::sync::ShardedArc;
use crate::sys::{self, ThreadContext};

const NORMAL: JobOptions = JobOptions::new();
const HIGH: JobOptions = JobOptions::new().priority(Priority::High);

/// The accesses before which a call is suspended, and what another thread does meanwhile.
struct Schedule {
    access_indexes: Vec<usize>,
    access_count: Rc<Cell<usize>>,
}

impl Schedule {
    fn new(access_indexes: Vec<usize>) -> Self {
        Self {
            access_indexes,
            access_count: Rc::default(),
        }
    }

    /// Runs `call`, and `interrupt(k, state)` at its k-th suspension, or after it if it is too short.
    fn run_call<S: 'static, R>(
        &self,
        state: S,
        call: impl FnOnce() -> R,
        interrupt: impl Fn(usize, &mut S) + 'static,
    ) -> (R, S) {
        let state = Rc::new(RefCell::new(Some(state)));
        let (shared_state, access_indexes) = (Rc::clone(&state), self.access_indexes.clone());
        let (context, next_step) = (Cell::new(ThreadContext::default()), Cell::new(0));
        let run_due_steps = Rc::new(move |access_index: usize, state: &mut S| {
            while (access_indexes.get(next_step.get())).is_some_and(|&it| it <= access_index) {
                let own_context = sys::swap_thread_context(context.get());
                interrupt(next_step.replace(next_step.get() + 1), state);
                context.set(sys::swap_thread_context(own_context));
            }
        });
        let (run_steps, access_count) = (Rc::clone(&run_due_steps), Rc::clone(&self.access_count));
        sys::set_access_hook(move || {
            // The state is absent during the other thread's own accesses.
            if let Some(mut state) = shared_state.take() {
                run_steps(access_count.replace(access_count.get() + 1), &mut state);
                shared_state.replace(Some(state));
            }
        });
        let result = call();
        sys::set_access_hook(|| {});
        let mut state = state.take().unwrap();
        run_due_steps(usize::MAX, &mut state);
        (result, state)
    }
}

/// Runs `test` with each schedule of `suspension_count` suspensions.
fn check_schedules(suspension_count: usize, test: impl Fn(&Schedule)) {
    let mut prefixes = vec![Vec::new()];
    for _ in 0..suspension_count {
        let mut extended_prefixes = Vec::new();
        for prefix in prefixes {
            for access_index in prefix.last().copied().unwrap_or(0).. {
                let mut access_indexes = [&prefix[..], &[access_index]].concat();
                extended_prefixes.push(access_indexes.clone());
                access_indexes.resize(suspension_count, usize::MAX);
                let schedule = Schedule::new(access_indexes);
                test(&schedule);
                if schedule.access_count.get() <= access_index {
                    break;
                }
            }
        }
        prefixes = extended_prefixes;
    }
}

fn build_gate(ceiling: u32, queue_limit: u32) -> Gate {
    let builder = create_builder(ceiling, queue_limit);
    builder.no_expiry().lanes(false).build().unwrap()
}

#[track_caller]
fn assert_granted(ticket: &mut OwnedTicket) {
    assert!(matches!(ticket.try_wait(), Some(Ok(_))), "not granted");
}

#[track_caller]
fn assert_running(admission: Submitted<'static>) {
    if let Submitted::Queued(mut ticket) = admission {
        assert_granted(&mut ticket);
    }
}

#[test]
fn job_granted_by_suspended_release_does_not_block_next() {
    check_schedules(1, |schedule| {
        let gate = build_gate(3, 2);
        let [first, second] = [2, 1].map(|cores| gate.try_admit_owned(cores).unwrap());
        let _tickets = [2, 1].map(|cores| queue_job(&gate, cores, NORMAL));
        schedule.run_call(Some(second), || drop(first), |_, second| *second = None);
        assert_eq!(gate.snapshot().queued, 0);
    });
}

#[test]
fn release_that_found_queue_empty_grants_job_queued_meanwhile() {
    check_schedules(1, |schedule| {
        let gate = build_gate(1, 1);
        let running = gate.try_admit(1).unwrap();
        // This leaves the gate in its queued mode.
        drop(queue_job(&gate, 1, NORMAL));
        let ((), (_, admission)) = schedule.run_call(
            (gate.clone(), None),
            || drop(running),
            |_, (gate, admission)| *admission = gate.submit_owned(1).ok(),
        );
        assert_running(admission.unwrap());
    });
}

#[test]
fn job_unblocked_by_suspended_cancel_causes_no_false_refusal() {
    check_schedules(1, |schedule| {
        let gate = build_gate(4, 2);
        let _running = gate.try_admit(2).unwrap();
        let [head, _next] = [4, 1].map(|cores| queue_job(&gate, cores, NORMAL));
        let head_id = head.id();
        let assert_admits = move |_, gate: &mut Gate| {
            assert!(gate.is_waiting(head_id) || gate.try_admit(1).is_ok());
        };
        schedule.run_call(gate.clone(), || drop(head), assert_admits);
    });
}

#[test]
fn submit_racing_cancel_in_full_queue_evicts_only_lowest_priority() {
    check_schedules(1, |schedule| {
        let gate = build_gate(1, 2);
        gate.set_share(0);
        let normal = queue_job(&gate, 1, NORMAL);
        let low = queue_job(&gate, 1, NORMAL.priority(Priority::Low));
        let submit_job = || queue_job(&gate, 1, HIGH);
        let _high = schedule.run_call(Some(low), submit_job, |_, low| *low = None);
        assert!(gate.is_waiting(normal.id()));
    });
}

#[test]
fn suspended_admission_cannot_commit_under_replaced_ceiling() {
    check_schedules(1, |schedule| {
        let gate = build_gate(3, 0);
        gate.set_ceiling(2).unwrap();
        let _running = gate.try_admit(1).unwrap();
        let decrease_ceiling = |_, (gate, in_use): &mut (Gate, u32)| {
            gate.set_ceiling(1).unwrap();
            *in_use = gate.snapshot().in_use;
        };
        let (_result, (_, in_use)) =
            schedule.run_call((gate.clone(), 0), || gate.try_admit(1), decrease_ceiling);
        assert_eq!(gate.snapshot().in_use, in_use);
    });
}

/// A core is free throughout, but not by the first count and the last share together.
#[test]
fn refusal_while_jobs_are_queued_reads_count_and_limits_atomically() {
    check_schedules(1, |schedule| {
        let gate = create_builder(3, 1).overtaking(true).build().unwrap();
        gate.set_share(2);
        let running = gate.try_admit_owned(1).unwrap();
        let _head = queue_job(&gate, 3, NORMAL);
        let (result, _) = schedule.run_call(
            (gate.clone(), Some(running)),
            || gate.try_admit(1),
            |_, (gate, running)| {
                *running = None;
                gate.set_share(1);
            },
        );
        assert!(result.is_ok());
    });
}

/// The second job goes to the second ring, with a sequence number at or below the first job's.
#[test]
fn job_queued_during_suspended_submit_is_not_skipped() {
    check_schedules(1, |schedule| {
        let gate = build_gate(2, 2);
        gate.set_share(0);
        let (first, (_, second)) = schedule.run_call(
            (gate.clone(), None),
            || gate.submit(1).unwrap(),
            |_, (gate, second)| {
                *second = Some(queue_job(gate, 2, NORMAL));
                gate.set_share(1);
            },
        );
        drop(first);
        gate.set_share(2);
        assert_granted(&mut second.unwrap());
    });
}

/// The second job goes to a ring that the suspended dispatcher's view does not reach.
#[test]
fn dispatcher_with_older_view_than_index_loses_no_job() {
    check_schedules(1, |schedule| {
        let builder = create_builder(2, 2).queue_policy(QueuePolicy::Fair);
        let gate = builder.build().unwrap();
        gate.set_share(0);
        let _first = queue_job(&gate, 1, NORMAL);
        let _second = schedule.run_call(
            (gate.clone(), None),
            || gate.set_share(0),
            |_, (gate, second)| *second = Some(queue_job(gate, 1, NORMAL)),
        );
        gate.set_share(2);
        assert_eq!(gate.snapshot().in_use, 2);
    });
}

/// The submission is in its cell, at the head, before its ticket is issued.
#[test]
fn head_does_not_pass_unissued_ticket() {
    check_schedules(2, |schedule| {
        let gate = build_gate(1, 3);
        let running = gate.try_admit(1).unwrap();
        let jobs = [(); 2].map(|()| gate.submit_owned(1).unwrap());
        drop(running);
        let (admission, (_, _, last)) = schedule.run_call(
            (gate.clone(), jobs.map(Some), None),
            || gate.submit(1).unwrap(),
            |step, (gate, jobs, last)| {
                jobs[step] = None;
                *last = (step == 1).then(|| gate.submit_owned(1).unwrap());
            },
        );
        drop(admission);
        assert_running(last.unwrap());
    });
}

#[test]
fn suspended_submit_above_new_ceiling_blocks_no_job() {
    check_schedules(2, |schedule| {
        let gate = build_gate(4, 1);
        let _running = gate.try_admit(1).unwrap();
        let interrupt = |step, gate: &mut Gate| match step {
            0 => gate.set_ceiling(2).unwrap(),
            _ => drop(gate.try_admit(1).unwrap()),
        };
        schedule.run_call(gate.clone(), || drop(gate.submit(4)), interrupt);
    });
}

/// Some job is queued throughout.
#[test]
fn try_admit_with_idle_waiter_passes_no_replaced_head() {
    check_schedules(2, |schedule| {
        let gate = build_gate(2, 2);
        let _running = gate.try_admit(1).unwrap();
        let mut idle = gate.wait_idle();
        let poll = Pin::new(&mut idle).poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
        let (result, _) = schedule.run_call(
            (gate.clone(), queue_job(&gate, 2, NORMAL)),
            || gate.try_admit(1),
            |_, (gate, head)| *head = queue_job(gate, 2, NORMAL),
        );
        assert!(result.is_err());
    });
}

/// An admission on a shard does not read the limits, so `is_closed` must merge the shards.
#[test]
fn gate_seen_closed_admits_nothing_from_shards() {
    check_schedules(2, |schedule| {
        let gate = create_builder(30, 0).build().unwrap();
        let interrupt = |step, gate: &mut Gate| match step {
            0 => (0..3).for_each(|_| drop(gate.try_admit(1))),
            _ if gate.is_closed() => assert_eq!(gate.try_admit(1).err(), Some(Refused::Closed)),
            _ => {}
        };
        schedule.run_call(gate.clone(), || gate.close(), interrupt);
    });
}

/// A core is free throughout, but it moves to a shard that the search has already read.
#[test]
fn core_moving_behind_search_causes_no_false_refusal() {
    check_schedules(1, |schedule| {
        let gate = create_builder(3, 0).build().unwrap();
        (0..2).for_each(|_| drop(gate.try_admit(1)));
        // This leaves the free core in shard 1. A search from shard 0 reads shard 2 before it.
        let running = gate.try_admit_owned(2).unwrap();
        let (result, _) = schedule.run_call(
            (gate.clone(), running, None),
            || gate.try_admit(1),
            |_, (gate, running, next)| {
                assert_eq!(sys::get_thread_index(), Some(1));
                sys::run_as_other_thread(|| running.shrink(1));
                *next = gate.try_admit_owned(1).ok();
            },
        );
        assert!(result.is_ok());
    });
}

#[test]
fn sharded_reference_outlives_suspended_drop_of_root() {
    check_schedules(1, |schedule| {
        sys::reset();
        let drop_tracker = Arc::new(());
        let root = Rc::new(ShardedArc::new(Arc::clone(&drop_tracker)));
        // A second clone between the load and the exchange of the first allocates the shards.
        let (sharded, (root_handle, other_root)) = Schedule::new(vec![1]).run_call(
            (Rc::clone(&root), None),
            || root.to_counted(),
            |_, (root, other_root)| *other_root = Some(root.to_counted()),
        );
        drop((root, root_handle));
        let clone_and_drop = |_, sharded: &mut ShardedArc<Arc<()>>| drop(sharded.clone());
        let ((), sharded) = schedule.run_call(sharded, || drop(other_root), clone_and_drop);
        assert_eq!(Arc::strong_count(&drop_tracker), 2);
        drop(sharded);
        assert_eq!(Arc::strong_count(&drop_tracker), 1);
    });
}

/// The release has read the clock before the job is queued, and finds the job after its deadline.
#[test]
fn earlier_clock_reading_grants_no_overdue_job() {
    const EXPIRY: Duration = Duration::from_secs(1);
    // The job becomes next when the head is dropped, or by its priority.
    for (gate_expiry, options) in [(EXPIRY, NORMAL), (9 * EXPIRY, HIGH.expiry(EXPIRY))] {
        check_schedules(1, |schedule| {
            let gate = create_builder(3, 2).expiry(gate_expiry).build().unwrap();
            stop_timer();
            let mut running = gate.try_admit(3).unwrap();
            let head = queue_job(&gate, 3, NORMAL);
            let ((), (_, _, admission)) = schedule.run_call(
                (gate.clone(), Some(head), None),
                || running.shrink(1),
                move |_, (gate, head, admission)| {
                    *admission = gate.submit_owned_with(1, options).ok();
                    sys::time::advance(EXPIRY.as_nanos() as u64);
                    head.take_if(|_| options == NORMAL);
                },
            );
            if let Some(Submitted::Queued(mut ticket)) = admission {
                assert!(!matches!(ticket.try_wait(), Some(Ok(_))));
            }
        });
    }
}
