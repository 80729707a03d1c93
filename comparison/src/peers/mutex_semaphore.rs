//! The baseline implementation: a parking_lot mutex around a `VecDeque`.

use std::collections::VecDeque;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

pub struct MutexSemaphore(Mutex<State>);

struct State {
    free_cores: u32,
    next_id: u64,
    /// Sorted by `id`. A waiter that is neither here nor cancelled has been granted.
    queue: VecDeque<Waiter>,
}

struct Waiter {
    id: u64,
    cores: u32,
    waker: Waker,
}

impl State {
    #[inline]
    fn try_acquire(&mut self, cores: u32) -> bool {
        let fits = self.queue.is_empty() && cores <= self.free_cores;
        self.free_cores -= if fits { cores } else { 0 };
        fits
    }

    #[inline]
    fn find_waiter(&self, id: u64) -> Option<usize> {
        let is_granted = self.queue.front().is_none_or(|head| head.id > id);
        (!is_granted).then(|| self.queue.partition_point(|waiter| waiter.id < id))
    }

    #[inline]
    fn release_cores(&mut self, cores: u32) {
        self.free_cores += cores;
        while let Some(head) = self
            .queue
            .pop_front_if(|head| head.cores <= self.free_cores)
        {
            self.free_cores -= head.cores;
            head.waker.wake();
        }
    }
}

impl MutexSemaphore {
    #[inline]
    pub(super) fn new(ceiling: u32) -> Self {
        Self(Mutex::new(State {
            free_cores: ceiling,
            next_id: 0,
            queue: VecDeque::new(),
        }))
    }

    #[inline]
    pub(super) fn try_acquire(&self, cores: u32) -> bool {
        self.0.lock().try_acquire(cores)
    }
}

pub struct MutexPermit<R: Deref<Target = MutexSemaphore>> {
    semaphore: R,
    cores: u32,
}

impl<R: Deref<Target = MutexSemaphore>> MutexPermit<R> {
    /// Wraps `cores` that the caller has acquired.
    pub(super) fn new(semaphore: R, cores: u32) -> Self {
        Self { semaphore, cores }
    }
}

impl<R: Deref<Target = MutexSemaphore>> Drop for MutexPermit<R> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.0.lock().release_cores(self.cores);
    }
}

pub(super) struct Acquire<R: Deref<Target = MutexSemaphore>> {
    /// `None` after completion.
    semaphore: Option<R>,
    cores: u32,
    waiter_id: Option<u64>,
}

impl<R: Deref<Target = MutexSemaphore>> Acquire<R> {
    pub(super) fn new(semaphore: R, cores: u32) -> Self {
        Self {
            semaphore: Some(semaphore),
            cores,
            waiter_id: None,
        }
    }
}

impl<R: Deref<Target = MutexSemaphore> + Unpin> Future for Acquire<R> {
    type Output = MutexPermit<R>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        const COMPLETED: &str = "`Acquire` polled after completion";
        let this = self.get_mut();
        let cores = this.cores;
        let mut state = this.semaphore.as_ref().expect(COMPLETED).0.lock();
        if let Some(id) = this.waiter_id {
            if let Some(index) = state.find_waiter(id) {
                state.queue[index].waker.clone_from(context.waker());
                return Poll::Pending;
            }
        } else if !state.try_acquire(cores) {
            let (id, waker) = (state.next_id, context.waker().clone());
            state.next_id += 1;
            state.queue.push_back(Waiter { id, cores, waker });
            this.waiter_id = Some(id);
            return Poll::Pending;
        }
        drop(state);
        Poll::Ready(MutexPermit::new(
            this.semaphore.take().expect(COMPLETED),
            cores,
        ))
    }
}

impl<R: Deref<Target = MutexSemaphore>> Drop for Acquire<R> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(semaphore), Some(id)) = (&self.semaphore, self.waiter_id) {
            let mut state = semaphore.0.lock();
            let waiter = state
                .find_waiter(id)
                .and_then(|index| state.queue.remove(index));
            state.release_cores(if waiter.is_some() { 0 } else { self.cores });
        }
    }
}
