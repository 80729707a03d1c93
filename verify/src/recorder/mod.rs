//! Runs operations on a limiter and records its history.

mod job;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::config::Config;
use crate::history::{Call, Event, History};
use crate::limiter::{CancelHandle, Capabilities, Limiter, ThreadEvent};
use crate::model::JobId;
use crate::mutex::lock_mutex;
use crate::script::{Operation, Script};
use job::Job;

/// The thread that runs the setup and the final check.
const MAIN_THREAD: usize = 0;
/// The thread index under which a background timer is recorded.
const TIMER_THREAD: usize = 99;
/// The first ID of the jobs that the final check creates.
const FINAL_JOB: JobId = 1000;

/// What differs between schedulers.
#[derive(Default)]
pub(crate) struct Environment {
    /// Whether a call may miss one that returned earlier on another thread, as under loom. All
    /// concurrent calls then get one timestamp, and each job stays with one thread.
    pub(crate) has_weak_memory: bool,
    /// Whether wakers yield, so that other threads run in the middle of a call.
    pub(crate) yields_in_wakers: bool,
    /// Accesses data that the given number of cores protects. Returns `false` on a data race.
    pub(crate) access_protected_data: Option<Box<dyn Fn(u32) -> bool + Send + Sync>>,
}

/// A value, and the thread that has used it during the concurrent phase.
struct Owned<T> {
    value: T,
    owner: Option<usize>,
}

/// Runs [`Operation`]s on a limiter and records its [`History`], for a scheduler of your own.
/// It holds no lock during a call on the limiter.
pub struct Recorder<L: Limiter> {
    // Declared first, so that permits and tickets are dropped before the limiter.
    jobs: Mutex<BTreeMap<JobId, Owned<Job<L>>>>,
    cancel_handles: Mutex<BTreeMap<JobId, Owned<CancelHandle>>>,
    limiter: L,
    config: Config,
    capabilities: Capabilities,
    environment: Environment,
    events: Mutex<Vec<Event>>,
    logical_time: AtomicU64,
    /// The time at which the concurrent phase started, while it lasts.
    concurrent_since: Mutex<Option<u64>>,
}

impl<L: Limiter> Recorder<L> {
    /// Runs the setup of `script` on `limiter`, which must be idle and built for `script.config`.
    pub fn start(limiter: L, script: &Script) -> Self {
        Self::start_in(Environment::default(), L::CAPABILITIES, limiter, script)
    }

    pub(crate) fn start_in(
        environment: Environment,
        capabilities: Capabilities,
        limiter: L,
        script: &Script,
    ) -> Self {
        let recorder = Self {
            jobs: Mutex::default(),
            cancel_handles: Mutex::default(),
            limiter,
            config: script.config,
            capabilities,
            environment,
            events: Mutex::default(),
            logical_time: AtomicU64::new(0),
            concurrent_since: Mutex::default(),
        };
        recorder.run_thread(MAIN_THREAD, &script.setup);
        *lock_mutex(&recorder.concurrent_since) = Some(recorder.read_time());
        recorder
    }

    /// Runs `operations` as the script thread with index `thread`.
    pub fn run_thread(&self, thread: usize, operations: &[Operation]) {
        self.limiter.handle_thread_event(ThreadEvent::Enter(thread));
        for &operation in operations {
            self.run_operation(thread, operation);
        }
        self.limiter.handle_thread_event(ThreadEvent::Leave(thread));
    }

    /// Runs one operation, and returns its call unless it was skipped.
    pub fn run_operation(&self, thread: usize, operation: Operation) -> Option<Call> {
        let operation = operation.restrict_to(self.capabilities)?;
        if (operation.get_created_job())
            .is_some_and(|job| lock_mutex(&self.jobs).contains_key(&job))
        {
            return None;
        }
        let cancel_handle = match operation {
            Operation::Cancel(job) => Some(self.find_cancel_handle(thread, job)?),
            _ => None,
        };
        let mut job = match operation.get_borrowed_job() {
            Some(job) => Some(self.take_job(thread, job)?),
            None => None,
        };
        let was_unwoken = job.as_ref().is_some_and(Job::is_unwoken) && !self.is_concurrent();
        let earlier_data_race = self.detect_data_race(job.as_ref());

        let start = self.read_time();
        let call = match (operation, cancel_handle) {
            (Operation::Cancel(job), Some(cancel_job)) => Some(Call::Cancel {
                job,
                was_queued: cancel_job(),
            }),
            _ => (self.call_limiter(operation)).or_else(|| self.call_for_job(operation, &mut job)),
        };
        if let Some(call) = call {
            self.record_call(thread, start, call);
        }

        if let Some(id) = earlier_data_race.or_else(|| self.detect_data_race(job.as_ref())) {
            self.record_call(thread, self.read_time(), Call::DataRace(id));
        }
        if let Some(Call::Poll { job: id, .. }) = call
            && was_unwoken
            && !job.as_ref().is_some_and(Job::is_queued)
        {
            self.record_call(thread, self.read_time(), Call::LostWakeUp(id));
        }
        if let Some(job) = job {
            self.store_job(thread, job, matches!(call, Some(Call::Submit { .. })));
        }
        call
    }

    /// Runs the final check and returns the history. All threads must have finished.
    ///
    /// The final check polls every ticket, lets the queued jobs expire, drops every job, and
    /// acquires the whole ceiling again, so that leaked cores and lost wake-ups are recorded.
    pub fn finish(&self) -> History {
        self.limiter
            .handle_thread_event(ThreadEvent::Enter(MAIN_THREAD));
        if self.config.background_timer {
            self.limiter.advance_clock(Duration::ZERO);
            let start = lock_mutex(&self.concurrent_since).unwrap_or_default();
            self.record_call(TIMER_THREAD, start, Call::AdvanceClock(Duration::ZERO));
        }
        *lock_mutex(&self.concurrent_since) = None;
        self.run_operation(MAIN_THREAD, Operation::Snapshot);
        self.run_on_each_job(Operation::TryWait);
        // One second at a time, so that jobs with different deadlines expire separately.
        for _ in 0..Config::DEFAULT_EXPIRY.as_secs() {
            if lock_mutex(&self.jobs)
                .values()
                .any(|job| job.value.is_queued())
            {
                self.run_operation(MAIN_THREAD, Operation::AdvanceClock(1));
                self.run_on_each_job(Operation::TryWait);
            }
        }
        self.drain_jobs();
        self.acquire_ceiling();
        self.limiter
            .handle_thread_event(ThreadEvent::Leave(MAIN_THREAD));

        let mut events = std::mem::take(&mut *lock_mutex(&self.events));
        events.sort_by_key(|event| (event.start, event.thread));
        History {
            config: self.config,
            events,
        }
    }

    /// Drops the jobs one at a time, and polls the remaining tickets after each.
    fn drain_jobs(&self) {
        for job in self.list_jobs() {
            self.run_operation(MAIN_THREAD, Operation::Drop(job));
            self.run_on_each_job(Operation::TryWait);
        }
    }

    /// Acquires every core and then one more, which must be rejected.
    fn acquire_ceiling(&self) {
        let ceiling = match self.run_operation(MAIN_THREAD, Operation::Snapshot) {
            Some(Call::Snapshot(snapshot)) => snapshot.ceiling,
            _ => self.config.ceiling,
        };
        let sizes = match self.capabilities.contains(Capabilities::WEIGHTS) {
            true => vec![ceiling, 1],
            false => vec![1; ceiling as usize + 1],
        };
        for (job, cores) in (FINAL_JOB..).zip(sizes) {
            self.run_operation(MAIN_THREAD, Operation::TryAcquire(job, cores));
        }
        self.run_on_each_job(Operation::Drop);
    }

    /// Runs `operation` if it applies to the limiter as a whole.
    fn call_limiter(&self, operation: Operation) -> Option<Call> {
        let limiter = &self.limiter;
        Some(match operation {
            Operation::SetCeiling(ceiling) => {
                limiter.set_ceiling(ceiling);
                Call::SetCeiling(ceiling)
            }
            Operation::SetShare(share) => {
                limiter.set_share(share);
                Call::SetShare(share)
            }
            Operation::SetQueueLimit(queue_limit) => {
                limiter.set_queue_limit(queue_limit);
                Call::SetQueueLimit(queue_limit)
            }
            Operation::Close => {
                limiter.close();
                Call::Close
            }
            Operation::AdvanceClock(seconds) => {
                limiter.advance_clock(Duration::from_secs(seconds));
                Call::AdvanceClock(Duration::from_secs(seconds))
            }
            Operation::Snapshot => Call::Snapshot(limiter.read_snapshot()),
            Operation::RestartThread => {
                limiter.handle_thread_event(ThreadEvent::Restart);
                return None;
            }
            _ => return None,
        })
    }

    fn run_on_each_job(&self, operation: fn(JobId) -> Operation) {
        for job in self.list_jobs() {
            self.run_operation(MAIN_THREAD, operation(job));
        }
    }

    fn list_jobs(&self) -> Vec<JobId> {
        lock_mutex(&self.jobs).keys().copied().collect()
    }

    fn take_job(&self, thread: usize, id: JobId) -> Option<Job<L>> {
        let mut jobs = lock_mutex(&self.jobs);
        self.may_use(thread, jobs.get(&id)?)
            .then(|| jobs.remove(&id))?
            .map(|job| job.value)
    }

    fn find_cancel_handle(&self, thread: usize, id: JobId) -> Option<CancelHandle> {
        let handles = lock_mutex(&self.cancel_handles);
        let handle = handles.get(&id)?;
        self.may_use(thread, handle).then(|| handle.value.clone())
    }

    fn store_job(&self, thread: usize, job: Job<L>, is_new: bool) {
        let owner = self.is_concurrent().then_some(thread);
        if is_new
            && self.capabilities.contains(Capabilities::CANCEL)
            && let Some(ticket) = job.get_ticket()
            && let Some(value) = self.limiter.create_cancel_handle(ticket)
        {
            let _replaced = lock_mutex(&self.cancel_handles).insert(job.id, Owned { value, owner });
        }
        lock_mutex(&self.jobs).insert(job.id, Owned { value: job, owner });
    }

    /// The recorder's own locks add no happens-before under loom, so a job cannot change threads.
    fn may_use<T>(&self, thread: usize, owned: &Owned<T>) -> bool {
        owned.owner.is_none_or(|owner| owner == thread)
            || !(self.environment.has_weak_memory && self.is_concurrent())
    }

    fn is_concurrent(&self) -> bool {
        lock_mutex(&self.concurrent_since).is_some()
    }

    fn record_call(&self, thread: usize, start: u64, call: Call) {
        let end = self.read_time();
        lock_mutex(&self.events).push(Event {
            thread,
            start,
            end,
            call,
        });
    }

    fn read_time(&self) -> u64 {
        if self.environment.has_weak_memory
            && let Some(time) = *lock_mutex(&self.concurrent_since)
        {
            return time;
        }
        self.logical_time.fetch_add(1, Ordering::SeqCst)
    }
}
