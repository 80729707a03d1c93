//! The cost of queue policies. Two threads keep a constant number of jobs queued: each collects a
//! granted job, releases it and submits the next. Each workload returns jobs per second.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use vcore::{Gate, JobOptions, Priority, QueuePolicy};
use vcore_perf::workers::run_workers;

use super::fair_mutex::FairMutexQueue;
use super::job::JobSizes;

const CEILING: u32 = 450;
/// The same for every tenant count, so that the rows differ in nothing else.
const JOB_COUNT: usize = 20_000;
const THREAD_COUNT: usize = 2;

/// A waker that adds its job's index to its thread's run queue.
struct JobWaker {
    run_queue: Arc<ArrayQueue<usize>>,
    job_index: usize,
}

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.run_queue
            .push(self.job_index)
            .expect("a job is woken once for each submission");
    }
}

/// `submit_job` takes a job's cores and its index below `JOB_COUNT`.
fn run_backlog<Ticket: Future + Unpin + Send>(
    duration: Duration,
    submit_job: impl Fn(u32, usize) -> Ticket + Sync,
) -> f64 {
    // This holds every core until the backlog is queued.
    let blocker = &Mutex::new(Some(submit_job(CEILING, 0)));
    let submit_job = &submit_job;
    let throughput = run_workers(THREAD_COUNT, duration, |thread_index| {
        let job_count = JOB_COUNT / THREAD_COUNT;
        let (run_queue, sizes) = (
            Arc::new(ArrayQueue::new(job_count)),
            JobSizes::new(thread_index),
        );
        let poll_ticket = |ticket: &mut Ticket, waker: &Waker| {
            Pin::new(ticket).poll(&mut Context::from_waker(waker))
        };
        // A job that starts at once is dropped, and its index is scheduled for the next submission.
        let start_job = move |cores, job_index: usize, waker: &Waker| {
            let mut ticket = submit_job(cores, job_index + thread_index * job_count);
            if poll_ticket(&mut ticket, waker).is_pending() {
                return Some(ticket);
            }
            waker.wake_by_ref();
            None
        };
        let create_job = |job_index| {
            let run_queue = Arc::clone(&run_queue);
            let waker = Waker::from(Arc::new(JobWaker {
                run_queue,
                job_index,
            }));
            (
                start_job(sizes.get_cores(job_index), job_index, &waker),
                waker,
            )
        };
        let mut jobs: Vec<_> = (0..job_count).map(create_job).collect();
        move |call_index| {
            if call_index == 0 {
                blocker.lock().expect("no thread panicked").take();
            }
            let Some(job_index) = run_queue.pop() else {
                return false;
            };
            let (ticket, waker) = &mut jobs[job_index];
            if ticket
                .as_mut()
                .is_some_and(|ticket| poll_ticket(ticket, waker).is_pending())
            {
                return false;
            }
            *ticket = start_job(sizes.get_cores(call_index), job_index, waker);
            true
        }
    });
    throughput.per_second()
}

/// Returns the tenant key and weight of a job.
fn assign_tenant(job_index: usize, tenant_count: usize) -> (u64, u32) {
    let key = job_index % tenant_count;
    (key as u64, 1 + key as u32 % 4)
}

fn measure_gate(
    policy: QueuePolicy,
    duration: Duration,
    get_options: impl Fn(usize) -> JobOptions + Sync,
) -> f64 {
    let builder = Gate::builder(CEILING, 2 * JOB_COUNT as u32).queue_policy(policy);
    let gate = builder.build().expect("the limits are in range");
    run_backlog(duration, |cores, job_index| {
        let admission = gate.submit_with(cores, get_options(job_index));
        admission.expect("the queue has a free slot").into_future()
    })
}

/// The gate's fair policy, with weights from 1 to 4.
pub fn measure_fair_gate(tenant_count: usize, duration: Duration) -> f64 {
    measure_gate(QueuePolicy::Fair, duration, |job_index| {
        let (key, weight) = assign_tenant(job_index, tenant_count);
        JobOptions::new().tenant(key, weight)
    })
}

/// The same policy behind a mutex.
pub fn measure_fair_mutex(tenant_count: usize, duration: Duration) -> f64 {
    let queue = FairMutexQueue::new(CEILING);
    run_backlog(duration, |cores, job_index| {
        let (key, weight) = assign_tenant(job_index, tenant_count);
        queue.submit_job(cores, key, weight)
    })
}

/// A FIFO gate whose jobs have the default options.
pub fn measure_default_options(duration: Duration) -> f64 {
    measure_gate(QueuePolicy::Fifo, duration, |_| JobOptions::new())
}

/// A FIFO gate whose jobs have their own priorities and deadlines.
pub fn measure_priorities_and_deadlines(duration: Duration) -> f64 {
    const PRIORITIES: [Priority; 4] = [
        Priority::Critical,
        Priority::High,
        Priority::Normal,
        Priority::Low,
    ];
    measure_gate(QueuePolicy::Fifo, duration, |job_index| {
        let expiry = Duration::from_secs(600 + job_index as u64 % 61);
        JobOptions::new()
            .priority(PRIORITIES[job_index % 4])
            .expiry(expiry)
    })
}

/// Ten tenants have filled the queue equally, and keep submitting. Three cores are free, too few
/// for the next job. Returns refusals per second.
pub fn measure_full_queue(policy: QueuePolicy, duration: Duration) -> f64 {
    const QUEUE_LIMIT: u32 = 200;
    let builder = Gate::builder(CEILING, QUEUE_LIMIT).queue_policy(policy);
    let gate = &builder.build().expect("the limits are in range");
    let submit_job =
        |index: usize| gate.submit_with(8, JobOptions::new().tenant(index as u64 % 10, 1));
    let _running = gate.try_admit(CEILING - 3);
    let _queued: Vec<_> = (0..QUEUE_LIMIT as usize).map(submit_job).collect();
    run_workers(THREAD_COUNT, duration, |_| {
        |index| submit_job(index).is_err()
    })
    .per_second()
}
