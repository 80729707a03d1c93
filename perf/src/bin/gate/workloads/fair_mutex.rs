//! The gate's fair policy, self-clocked fair queuing, behind a parking_lot mutex. It has no
//! priorities, queue limit or expiry.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

pub struct FairMutexQueue(Mutex<State>);

#[derive(Default)]
struct State {
    free_cores: u32,
    virtual_time: u128,
    tenants: HashMap<u64, Tenant>,
    /// The finish tag of each backlogged tenant's oldest job, and the tenant's key.
    finish_tags: BinaryHeap<Reverse<(u128, u64)>>,
}

struct Tenant {
    weight: u32,
    jobs: VecDeque<(u32, Arc<Mutex<JobState>>)>,
}

enum JobState {
    Queued(Option<Waker>),
    Granted,
    Cancelled,
}

fn compute_finish_tag(start_tag: u128, cores: u32, weight: u32) -> u128 {
    start_tag + u128::from((u64::from(cores) << 32) / u64::from(weight))
}

impl State {
    fn dispatch_jobs(&mut self) {
        while let Some(&Reverse((finish_tag, key))) = self.finish_tags.peek() {
            let tenant = self
                .tenants
                .get_mut(&key)
                .expect("a tag belongs to a tenant");
            let Some((cores, job)) = tenant
                .jobs
                .pop_front_if(|(cores, _)| *cores <= self.free_cores)
            else {
                return;
            };
            self.virtual_time = self.virtual_time.max(finish_tag);
            if let Some(&(next_cores, _)) = tenant.jobs.front() {
                let mut top = self.finish_tags.peek_mut().expect("the heap is not empty");
                top.0.0 = compute_finish_tag(finish_tag, next_cores, tenant.weight);
            } else {
                self.finish_tags.pop();
                self.tenants.remove(&key);
            }
            let previous_state = std::mem::replace(&mut *job.lock(), JobState::Granted);
            if let JobState::Queued(waker) = previous_state {
                self.free_cores -= cores;
                waker.into_iter().for_each(Waker::wake);
            }
        }
    }
}

impl FairMutexQueue {
    pub fn new(ceiling: u32) -> Self {
        Self(Mutex::new(State {
            free_cores: ceiling,
            ..State::default()
        }))
    }

    pub fn submit_job(&self, cores: u32, key: u64, weight: u32) -> FairTicket<'_> {
        let job = Arc::new(Mutex::new(JobState::Queued(None)));
        let state = &mut *self.0.lock();
        let tenant = match state.tenants.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let finish_tag = compute_finish_tag(state.virtual_time, cores, weight);
                state.finish_tags.push(Reverse((finish_tag, key)));
                entry.insert(Tenant {
                    weight,
                    jobs: VecDeque::new(),
                })
            }
        };
        tenant.jobs.push_back((cores, Arc::clone(&job)));
        state.dispatch_jobs();
        FairTicket {
            queue: self,
            cores,
            job,
        }
    }

    fn release_cores(&self, cores: u32) {
        let mut state = self.0.lock();
        state.free_cores += cores;
        state.dispatch_jobs();
    }
}

pub struct FairPermit<'a> {
    queue: &'a FairMutexQueue,
    cores: u32,
}

impl Drop for FairPermit<'_> {
    fn drop(&mut self) {
        self.queue.release_cores(self.cores);
    }
}

pub struct FairTicket<'a> {
    queue: &'a FairMutexQueue,
    cores: u32,
    job: Arc<Mutex<JobState>>,
}

impl<'a> Future for FairTicket<'a> {
    type Output = FairPermit<'a>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let JobState::Queued(waker) = &mut *self.job.lock() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let cores = std::mem::take(&mut self.cores);
        Poll::Ready(FairPermit {
            queue: self.queue,
            cores,
        })
    }
}

impl Drop for FairTicket<'_> {
    fn drop(&mut self) {
        // `cores` is 0 once the permit has been collected.
        if self.cores == 0 {
            return;
        }
        let previous_state = std::mem::replace(&mut *self.job.lock(), JobState::Cancelled);
        if matches!(previous_state, JobState::Granted) {
            self.queue.release_cores(self.cores);
        }
    }
}
