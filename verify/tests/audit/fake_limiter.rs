//! A limiter behind a mutex, with one injected fault.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use InjectedFault::*;
use vcore_verify::audit::TENANT_COUNT;
use vcore_verify::{
    Capabilities, Config, JobOptions, Limiter, QueuePolicy, Rejection, Snapshot, Submission,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedFault {
    /// Within the contract: a dispatcher stalls between dequeueing a job and completing its ticket.
    DispatcherStalls,
    AdmitsOneExtraCore,
    GrowsUnchecked,
    /// Releases the lock between checking for free cores and acquiring them.
    ChecksThenAcquires,
    QueuesOneExtraJob,
    AlwaysGrantsNewest,
    NeverGrantsNewest,
    SkipsBlockedHead,
    SubmitBypassesQueue,
    TryAcquireBypassesQueue,
    GrowthBypassesQueue,
    CancelHasNoEffect,
    CancelReportsFailure,
    LosesRejectedJob,
    ExpiresEarly,
    ExpiresLate,
    NeverWakes,
    CancelSkipsDispatch,
    LeaksDroppedGrant,
    LeaksUnreportedCore,
    MiscountsQueue,
    AdmitsUpToInitialCeiling,
    IgnoresNewQueueLimit,
    ResizeSkipsDispatch,
    KeepsOversizedJobs,
    DispatchIgnoresPriority,
    NeverEvicts,
    EvictsOldest,
    EvictsEqualPriority,
    IgnoresJobExpiry,
    ExpiresOnlyHead,
    IgnoresWeights,
    ChargesPerJob,
    /// Uses the real clock, and expires jobs only during other calls.
    HasNoTimer,
}

#[derive(Clone)]
pub struct FakeLimiter {
    fault: InjectedFault,
    config: Config,
    start: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    ceiling: u32,
    queue_limit: u32,
    in_use: u32,
    /// Oldest first.
    queue: Vec<Arc<Waiter>>,
    now: Duration,
    dequeued_count: u64,
    /// Each tenant's granted cores divided by its weight.
    virtual_times: [f64; TENANT_COUNT],
}

struct Waiter {
    cores: u32,
    options: JobOptions,
    submit_time: Duration,
    deadline: Duration,
    slot: Mutex<OutcomeSlot>,
}

type Outcome = Result<(), Rejection>;

#[derive(Default)]
struct OutcomeSlot {
    outcome: Option<Outcome>,
    waker: Option<Waker>,
    is_dropped: bool,
}

pub struct FakePermit(FakeLimiter, u32);

pub struct FakeTicket(FakeLimiter, Arc<Waiter>);

impl FakeLimiter {
    pub fn new(config: &Config, fault: InjectedFault) -> Self {
        let state = State {
            ceiling: config.ceiling,
            queue_limit: config.queue_limit,
            ..State::default()
        };
        Self {
            fault,
            config: *config,
            start: Instant::now(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        if self.fault == HasNoTimer {
            state.now = self.start.elapsed();
        }
        state
    }

    fn has_free_cores(&self, state: &State, cores: u32) -> bool {
        state.in_use + cores
            <= match self.fault {
                AdmitsOneExtraCore => state.ceiling + 1,
                AdmitsUpToInitialCeiling => self.config.ceiling,
                LeaksUnreportedCore if state.dequeued_count > 0 => state.ceiling - 1,
                _ => state.ceiling,
            }
    }

    /// Returns the state, still locked, if the cores were not acquired.
    fn acquire_cores(
        &self,
        cores: u32,
        bypass_fault: InjectedFault,
    ) -> Result<FakePermit, MutexGuard<'_, State>> {
        let mut state = self.lock_state();
        if !(state.queue.is_empty() || self.fault == bypass_fault)
            || !self.has_free_cores(&state, cores)
        {
            return Err(state);
        }
        if self.fault == ChecksThenAcquires && state.in_use > state.ceiling / 2 {
            drop(state);
            thread::sleep(Duration::from_micros(20));
            state = self.lock_state();
        }
        state.in_use += cores;
        Ok(FakePermit(self.clone(), cores))
    }

    fn release_cores(&self, cores: u32) {
        self.lock_state().in_use -= cores;
        self.dispatch_jobs();
    }

    fn dispatch_jobs(&self) {
        while let Some((waiter, outcome, dequeued_count)) = self.dequeue_job() {
            if self.fault == DispatcherStalls && dequeued_count % 100 == 0 {
                thread::sleep(Duration::from_micros(300));
            }
            let is_lost = self.fault == LosesRejectedJob && outcome.is_err();
            if !is_lost && !self.complete_ticket(&waiter, outcome) && outcome.is_ok() {
                self.lock_state().in_use -= waiter.cores;
            }
        }
    }

    fn dequeue_job(&self) -> Option<(Arc<Waiter>, Outcome, u64)> {
        let mut state = self.lock_state();
        let find_rejection = |(index, waiter): (usize, &Arc<Waiter>)| {
            if state.now >= waiter.deadline && (index == 0 || self.fault != ExpiresOnlyHead) {
                return Some((index, Err(Rejection::Expired)));
            }
            (waiter.cores > state.ceiling && self.fault != KeepsOversizedJobs)
                .then_some((index, Err(Rejection::TooLarge)))
        };
        let rejection = state.queue.iter().enumerate().find_map(find_rejection);
        let (index, outcome) = rejection.or_else(|| Some((self.select_job(&state)?, Ok(()))))?;
        let waiter = state.queue.remove(index);
        if outcome.is_ok() {
            let cost = if self.fault == ChargesPerJob {
                1
            } else {
                waiter.cores
            };
            let weight = if self.fault == IgnoresWeights {
                1
            } else {
                waiter.options.weight
            };
            state.virtual_times[waiter.options.tenant as usize] +=
                f64::from(cost) / f64::from(weight);
            state.in_use += waiter.cores;
        }
        if state.queue.is_empty() {
            state.virtual_times = Default::default();
        }
        state.dequeued_count += 1;
        Some((waiter, outcome, state.dequeued_count))
    }

    /// Returns the index of the next job if it fits.
    fn select_job(&self, state: &State) -> Option<usize> {
        let priority = state
            .queue
            .iter()
            .map(|waiter| waiter.options.priority)
            .min()?;
        let is_candidate = |waiter: &Waiter| match self.fault {
            DispatchIgnoresPriority => true,
            SkipsBlockedHead => self.has_free_cores(state, waiter.cores),
            _ => waiter.options.priority == priority,
        };
        let candidates = || {
            state
                .queue
                .iter()
                .enumerate()
                .filter(|(_, waiter)| is_candidate(waiter))
        };
        let is_congested =
            state.now - candidates().next()?.1.submit_time >= Duration::from_millis(100);
        let get_virtual_time =
            |waiter: &Waiter| state.virtual_times[waiter.options.tenant as usize].to_bits();
        let (index, waiter) = match self.config.queue_policy {
            _ if self.fault == AlwaysGrantsNewest => candidates().next_back(),
            QueuePolicy::Lifo if is_congested && self.fault != NeverGrantsNewest => {
                candidates().next_back()
            }
            _ => candidates().min_by_key(|(_, waiter)| get_virtual_time(waiter)),
        }?;
        self.has_free_cores(state, waiter.cores).then_some(index)
    }

    /// Returns the index of the job that an arrival with `options` evicts.
    fn select_victim(&self, state: &State, options: JobOptions) -> Option<usize> {
        let jobs = state
            .queue
            .iter()
            .map(|waiter| waiter.options.priority)
            .enumerate();
        let (index, priority) = match self.fault {
            NeverEvicts => None,
            EvictsOldest => jobs.min_by_key(|&(_, priority)| Reverse(priority)),
            _ => jobs.max_by_key(|&(_, priority)| priority),
        }?;
        let is_lower = priority > options.priority
            || priority == options.priority && self.fault == EvictsEqualPriority;
        (is_lower && state.queue.len() == state.queue_limit as usize).then_some(index)
    }

    /// Returns `false` if the ticket has been dropped.
    fn complete_ticket(&self, waiter: &Waiter, outcome: Outcome) -> bool {
        let mut slot = waiter.slot.lock().unwrap();
        slot.outcome = Some(outcome);
        if let Some(waker) = slot.waker.take().filter(|_| self.fault != NeverWakes) {
            waker.wake();
        }
        !slot.is_dropped
    }

    fn remove_waiter(&self, waiter: &Arc<Waiter>) -> bool {
        let mut state = self.lock_state();
        let Some(index) = state
            .queue
            .iter()
            .position(|other| Arc::ptr_eq(other, waiter))
        else {
            return false;
        };
        state.queue.remove(index);
        if state.queue.is_empty() {
            state.virtual_times = Default::default();
        }
        drop(state);
        self.complete_ticket(waiter, Err(Rejection::Cancelled));
        if self.fault != CancelSkipsDispatch {
            self.dispatch_jobs();
        }
        true
    }
}

impl Limiter for FakeLimiter {
    type Permit = FakePermit;
    type Ticket = FakeTicket;

    const CAPABILITIES: Capabilities =
        Capabilities::all().difference(Capabilities::SET_SHARE.union(Capabilities::CLOSE));

    fn try_acquire(&self, cores: u32) -> Result<FakePermit, Rejection> {
        self.acquire_cores(cores, TryAcquireBypassesQueue)
            .map_err(|state| match cores > state.ceiling {
                true => Rejection::TooLarge,
                false => Rejection::NoFreeCores,
            })
    }

    fn submit(&self, cores: u32, options: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        let mut state = match self.acquire_cores(cores, SubmitBypassesQueue) {
            Ok(permit) => return Submission::Running(permit),
            Err(state) if cores > state.ceiling => {
                return Submission::Rejected(Rejection::TooLarge);
            }
            Err(state) => state,
        };
        if state.queue.len() as u32
            >= state.queue_limit + u32::from(self.fault == QueuesOneExtraJob)
        {
            let Some(index) = self.select_victim(&state, options) else {
                return Submission::Rejected(Rejection::QueueFull);
            };
            self.complete_ticket(&state.queue.remove(index), Err(Rejection::Evicted));
        }
        let expiry = match self.fault {
            ExpiresEarly => self.config.expiry / 2,
            ExpiresLate => self.config.expiry + Duration::from_nanos(1),
            IgnoresJobExpiry => self.config.expiry,
            _ => options.expiry.unwrap_or(self.config.expiry),
        };
        let slot = Mutex::new(OutcomeSlot {
            waker: waker.cloned(),
            ..OutcomeSlot::default()
        });
        let waiter = Arc::new(Waiter {
            cores,
            options,
            submit_time: state.now,
            deadline: state.now + expiry,
            slot,
        });
        state.queue.push(Arc::clone(&waiter));
        drop(state);
        // A dispatch here would hide these two faults.
        if !matches!(self.fault, CancelSkipsDispatch | ResizeSkipsDispatch) {
            self.dispatch_jobs();
        }
        Submission::Queued(FakeTicket(self.clone(), waiter))
    }

    fn poll_ticket(
        &self,
        ticket: &mut FakeTicket,
        waker: Option<&Waker>,
    ) -> Option<Result<FakePermit, Rejection>> {
        let mut slot = ticket.1.slot.lock().unwrap();
        if waker.is_some() {
            slot.waker = waker.cloned();
        }
        Some(
            slot.outcome
                .take()?
                .map(|()| FakePermit(self.clone(), ticket.1.cores)),
        )
    }

    fn cancel(&self, ticket: &FakeTicket) -> bool {
        self.fault == CancelHasNoEffect
            || self.remove_waiter(&ticket.1) && self.fault != CancelReportsFailure
    }

    fn try_grow(&self, permit: &mut FakePermit, cores: u32) -> Result<(), Rejection> {
        let mut state = self.lock_state();
        let is_next = state.queue.is_empty() || self.fault == GrowthBypassesQueue;
        if !is_next || !(self.has_free_cores(&state, cores) || self.fault == GrowsUnchecked) {
            return Err(Rejection::NoFreeCores);
        }
        state.in_use += cores;
        permit.1 += cores;
        Ok(())
    }

    fn shrink(&self, permit: &mut FakePermit, cores: u32) {
        permit.1 -= cores;
        self.release_cores(cores);
    }

    fn set_ceiling(&self, ceiling: u32) {
        let previous_ceiling = std::mem::replace(&mut self.lock_state().ceiling, ceiling);
        if self.fault != ResizeSkipsDispatch || ceiling < previous_ceiling {
            self.dispatch_jobs();
        }
    }

    fn set_queue_limit(&self, queue_limit: u32) {
        if self.fault != IgnoresNewQueueLimit {
            self.lock_state().queue_limit = queue_limit;
        }
    }

    fn read_snapshot(&self) -> Snapshot {
        let state = self.lock_state();
        let extra_count = u32::from(self.fault == MiscountsQueue && state.dequeued_count > 0);
        Snapshot {
            in_use: state.in_use,
            queued: state.queue.len() as u32 + extra_count,
            ceiling: state.ceiling,
        }
    }

    fn read_clock(&self) -> Duration {
        self.lock_state().now
    }

    fn advance_clock(&self, duration: Duration) {
        if self.fault == HasNoTimer {
            return thread::sleep(duration);
        }
        self.lock_state().now += duration;
        self.dispatch_jobs();
    }
}

impl Drop for FakePermit {
    fn drop(&mut self) {
        self.0.release_cores(self.1);
    }
}

impl Drop for FakeTicket {
    fn drop(&mut self) {
        let Self(limiter, waiter) = self;
        limiter.remove_waiter(waiter);
        let mut slot = waiter.slot.lock().unwrap();
        slot.is_dropped = true;
        let is_granted = slot.outcome == Some(Ok(()));
        drop(slot);
        if is_granted && limiter.fault != LeaksDroppedGrant {
            limiter.release_cores(waiter.cores);
        }
    }
}
