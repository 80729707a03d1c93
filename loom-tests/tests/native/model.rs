//! Random sequences of every public operation give the sequential model's results.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom_tests::select_by_depth;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use vcore::{Admission, CancelHandle, OwnedPermit, OwnedTicket, Refused};
use vcore_verify::{
    Config, GateLimiter, JobId, JobOptions, Limiter, Model, Outcome, Priority, QueuePolicy,
};

use crate::threads::warm_up_gate;

/// The unit of time. Two of them make a queue congested under `QueuePolicy::Lifo`.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
enum Operation {
    TryAdmit(u32),
    Submit(u32, JobOptions),
    Release(Index),
    Grow(Index, u32),
    Shrink(Index, u32),
    Split(Index, u32),
    Merge(Index, Index),
    TryWait(Index),
    DropTicket(Index),
    Cancel(Index),
    SetCeiling(u32),
    AdjustCeiling(i32),
    SetShare(u32),
    SetQueueLimit(u32),
    AdvanceClock(u32),
    Close,
    WarmUp,
    /// Queues and cancels enough jobs to reuse the queue's storage.
    Churn,
}

fn generate_options() -> impl Strategy<Value = JobOptions> {
    let priority = prop_oneof![Just(Priority::Normal), select(&Priority::ALL[..])];
    let expiry = prop::option::weighted(0.3, (0..12_u32).prop_map(|ticks| ticks * TICK));
    (priority, expiry, 0..4_u64, 1..4_u32).prop_map(|(priority, expiry, tenant, weight)| {
        JobOptions {
            priority,
            expiry,
            tenant,
            weight,
        }
    })
}

fn generate_operation() -> impl Strategy<Value = Operation> {
    let (cores, index) = (|| 0..9_u32, any::<Index>);
    prop_oneof![
        60 => cores().prop_map(Operation::TryAdmit),
        240 => (cores(), generate_options()).prop_map(|(cores, options)| Operation::Submit(cores, options)),
        100 => index().prop_map(Operation::Release),
        30 => (index(), 1..9_u32).prop_map(|(index, cores)| Operation::Grow(index, cores)),
        30 => (index(), cores()).prop_map(|(index, cores)| Operation::Shrink(index, cores)),
        20 => (index(), 1..4_u32).prop_map(|(index, cores)| Operation::Split(index, cores)),
        20 => (index(), index()).prop_map(|(first, second)| Operation::Merge(first, second)),
        10 => (-6..7).prop_map(Operation::AdjustCeiling),
        100 => index().prop_map(Operation::TryWait),
        40 => index().prop_map(Operation::DropTicket),
        40 => index().prop_map(Operation::Cancel),
        20 => (0..24_u32).prop_map(Operation::SetCeiling),
        10 => prop_oneof![0..24_u32, Just(u32::MAX)].prop_map(Operation::SetShare),
        20 => (0..10_u32).prop_map(Operation::SetQueueLimit),
        30 => (0..5_u32).prop_map(Operation::AdvanceClock),
        1 => Just(Operation::Close),
        4 => Just(Operation::WarmUp),
        2 => Just(Operation::Churn),
    ]
}

fn convert_result<T>(result: &Result<T, Refused>) -> Outcome {
    Outcome::from_result(
        &result
            .as_ref()
            .map_err(|&it| GateLimiter::convert_refusal(it)),
    )
}

fn remove_item<T>(items: &mut Vec<T>, index: Index) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(index.index(items.len())))
}

#[derive(Default)]
struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

struct Fixture {
    limiter: GateLimiter,
    model: Model,
    uses_options: bool,
    permits: Vec<OwnedPermit>,
    tickets: Vec<(JobId, OwnedTicket, Arc<WakeCounter>)>,
    cancel_handles: Vec<(JobId, CancelHandle)>,
}

impl Fixture {
    /// Applies `operation` to the gate and the model. Returns `None` if it was skipped.
    fn apply_operation(&mut self, job: JobId, operation: Operation) -> Option<()> {
        let (gate, model) = (self.limiter.get_gate(), &mut self.model);
        match operation {
            Operation::TryAdmit(cores) => {
                let result = gate.try_admit_owned(cores);
                assert_eq!(convert_result(&result), model.try_acquire(cores, 0));
                self.permits.extend(result);
            }
            Operation::Submit(cores, options) if self.uses_options => {
                self.submit_job(job, cores, options)
            }
            Operation::Submit(cores, _) => self.submit_job(job, cores, JobOptions::DEFAULT),
            Operation::Release(index) => {
                model.release(remove_item(&mut self.permits, index)?.cores())
            }
            Operation::Grow(index, cores) => {
                let mut permit = remove_item(&mut self.permits, index)?;
                let expected = model.try_acquire(cores, permit.cores());
                assert_eq!(convert_result(&permit.try_grow(cores)), expected);
                self.permits.push(permit);
            }
            Operation::Shrink(index, cores) => {
                let mut permit = remove_item(&mut self.permits, index)?;
                model.release(cores.min(permit.cores()));
                permit.shrink(cores);
                self.permits.push(permit);
            }
            Operation::Split(index, cores) => {
                let mut permit = remove_item(&mut self.permits, index)?;
                let expected = permit.cores().checked_sub(cores).map(|rest| (rest, cores));
                let part = permit.split(cores);
                assert_eq!(
                    part.as_ref().map(|part| (permit.cores(), part.cores())),
                    expected
                );
                self.permits.extend(part.into_iter().chain([permit]));
            }
            Operation::Merge(first, second) => {
                let mut permit = remove_item(&mut self.permits, first)?;
                if let Some(other) = remove_item(&mut self.permits, second) {
                    let expected = permit.cores() + other.cores();
                    permit.merge(other);
                    assert_eq!(permit.cores(), expected);
                }
                self.permits.push(permit);
            }
            Operation::AdjustCeiling(change) => {
                let ceiling = model.get_config().ceiling.saturating_add_signed(change);
                assert_eq!(gate.adjust_ceiling(change), Ok(ceiling));
                model.set_ceiling(ceiling);
            }
            Operation::TryWait(index) => self.poll_ticket(index)?,
            Operation::DropTicket(index) => {
                let (job, ticket, _) = remove_item(&mut self.tickets, index)?;
                model.drop_ticket(job, ticket.cores());
            }
            Operation::Cancel(index) => {
                let (job, handle) = remove_item(&mut self.cancel_handles, index)?;
                assert_eq!(handle.cancel(), model.cancel(job));
            }
            Operation::SetCeiling(ceiling) => {
                gate.set_ceiling(ceiling).unwrap();
                model.set_ceiling(ceiling);
            }
            Operation::SetShare(share) => {
                gate.set_share(share);
                model.set_share(share);
            }
            Operation::SetQueueLimit(queue_limit) => {
                gate.set_queue_limit(queue_limit).unwrap();
                model.set_queue_limit(queue_limit);
            }
            Operation::AdvanceClock(ticks) => {
                self.limiter.advance_clock(ticks * TICK);
                model.advance_clock(ticks * TICK);
            }
            Operation::Close => {
                gate.close();
                model.close();
            }
            Operation::WarmUp => {
                (model.clone().try_acquire(1, 0) == Outcome::Granted)
                    .then(|| warm_up_gate(gate))?;
            }
            Operation::Churn => {
                for job in (job << 16..).skip(1 << 15).take(300) {
                    drop(gate.submit(1));
                    match model.submit(job, 1, JobOptions::DEFAULT) {
                        Outcome::Granted => model.release(1),
                        Outcome::Queued => model.drop_ticket(job, 1),
                        Outcome::Rejected(_) => {}
                    }
                }
            }
        }
        Some(())
    }

    fn submit_job(&mut self, job: JobId, cores: u32, options: JobOptions) {
        let expected = self.model.submit(job, cores, options);
        let gate = self.limiter.get_gate();
        match gate.submit_owned_with(cores, GateLimiter::convert_options(options)) {
            Ok(Admission::Queued(mut ticket)) => {
                assert_eq!(Outcome::Queued, expected);
                let wake_counter = Arc::<WakeCounter>::default();
                let waker = Waker::from(Arc::clone(&wake_counter));
                assert!(
                    Pin::new(&mut ticket)
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending()
                );
                self.cancel_handles.push((job, ticket.cancel_handle()));
                self.tickets.push((job, ticket, wake_counter));
            }
            result => {
                assert_eq!(convert_result(&result), expected);
                self.permits.extend(result.and_then(Admission::wait));
            }
        }
    }

    fn poll_ticket(&mut self, index: Index) -> Option<()> {
        let (job, mut ticket, wake_counter) = remove_item(&mut self.tickets, index)?;
        let result = ticket.try_wait();
        assert_eq!(
            result.as_ref().map_or(Outcome::Queued, convert_result),
            self.model.get_outcome(job)
        );
        match result {
            Some(result) => self.permits.extend(result),
            None => self.tickets.push((job, ticket, wake_counter)),
        }
        Some(())
    }

    fn assert_gate_matches_model(&self) {
        let (gate, model) = (self.limiter.get_gate(), &self.model);
        let (snapshot, config) = (gate.snapshot(), model.get_config());
        assert_eq!(snapshot.in_use, model.get_used_cores());
        assert_eq!(snapshot.queued, model.get_queue_length());
        assert_eq!(snapshot.ceiling, config.ceiling);
        assert_eq!(snapshot.queue_limit, config.queue_limit);
        assert_eq!(snapshot.share, model.get_usable_cores());
        assert_eq!(snapshot.closed, model.is_closed());
        assert_eq!(gate.is_closed(), model.is_closed());
        assert_eq!(gate.available_cores(), model.get_free_cores());
        assert_eq!(gate.next_deadline(), model.get_next_deadline());
        for (job, ticket, wake_counter) in &self.tickets {
            let is_queued = model.get_outcome(*job) == Outcome::Queued;
            assert_eq!(gate.is_waiting(ticket.id()), is_queued, "job {job}");
            assert_eq!(
                wake_counter.0.load(Ordering::Relaxed),
                usize::from(!is_queued),
                "job {job}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: select_by_depth(400, 20_000),
        rng_seed: RngSeed::Fixed(430),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn gate_under_random_operations_matches_model(
        ceiling in prop_oneof![4 => 0..24_u32, 1 => 100..200_u32],
        queue_limit in 0..10_u32,
        overtaking: bool,
        expiry_ticks in 0..12_u32,
        queue_policy in select(&QueuePolicy::ALL[..]),
        uses_options in prop::bool::weighted(0.7),
        operations in prop::collection::vec(generate_operation(), 0..200),
    ) {
        let mut config = Config::new(ceiling, queue_limit);
        (config.overtaking, config.expiry, config.queue_policy) = (overtaking, expiry_ticks * TICK, queue_policy);
        let mut fixture = Fixture {
            limiter: GateLimiter::new(&config).unwrap(),
            model: Model::new(config),
            uses_options,
            permits: Vec::new(),
            tickets: Vec::new(),
            cancel_handles: Vec::new(),
        };
        for (job, operation) in operations.into_iter().enumerate() {
            fixture.apply_operation(job, operation);
            fixture.assert_gate_matches_model();
        }
    }
}
