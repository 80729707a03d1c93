//! The backend under `--cfg loom`, with the same items as the native one.
//!
//! Embedders' models and the gate's own run on it. Constants shrink, and logic does not.
#![allow(dead_code, reason = "the items in use depend on the includer")]

mod cells;
mod machine;
mod memory;
mod typed;

use std::cell::Cell;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake, Waker};

use loom::alloc::Track;
use loom::sync::Notify;
use loom::thread::{self, ThreadId};

pub(crate) use cells::*;
pub(crate) use machine::*;
pub(crate) use memory::fence;
pub(crate) use typed::*;

fn with_machine<R>(access: impl FnOnce(&Machine) -> R) -> R {
    loom::lazy_static! {
        static ref MACHINE: Machine = Machine::new();
    }
    access(&MACHINE)
}

fn with_thread_context<R>(access: impl FnOnce(&Cell<ThreadContext>) -> R) -> R {
    loom::thread_local! {
        static CONTEXT: Cell<ThreadContext> = Cell::default();
    }
    // A permit in a thread-local value can be dropped after the context.
    let mut access = Some(access);
    let mut run_access = |context: &Cell<_>| access.take().expect("it runs once")(context);
    let result = CONTEXT.try_with(&mut run_access);
    result.unwrap_or_else(|_| run_access(&Cell::new(ThreadContext::EXITING)))
}

/// A value created on first use, and published with release and acquire.
pub(crate) struct Lazy<T> {
    is_initialized: AtomicBool,
    value: OnceLock<Box<T>>,
    /// The threads that have seen it initialized, whose later loads would add no ordering.
    readers: Mutex<Vec<ThreadId>>,
}

impl<T> Lazy<T> {
    pub(crate) fn new() -> Self {
        // Every gate has a `Lazy`, so this creates the machine before any race. loom orders the
        // creation of a static before every use.
        with_machine(|_| ());
        Self {
            is_initialized: AtomicBool::new(false),
            value: OnceLock::new(),
            readers: Mutex::default(),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        let reader = thread::current().id();
        if !lock_mutex(&self.readers).contains(&reader) {
            self.is_initialized.load(Ordering::Acquire).then_some(())?;
            lock_mutex(&self.readers).push(reader);
        }
        self.value.get().map(Box::as_ref)
    }

    pub(crate) fn get_or_init(&self, create: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let value = Box::new(create());
            // No other thread runs between this swap and the next line, so its winner sets the value.
            self.is_initialized.swap(true, Ordering::AcqRel);
            self.value.get_or_init(|| value)
        })
    }
}

/// A cell whose races fail the model, as does leaking it.
pub(crate) struct UnsafeCell<T>(Track<loom::cell::UnsafeCell<T>>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Track::new(loom::cell::UnsafeCell::new(value)))
    }

    #[track_caller]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        self.0.get_ref().with_mut(access)
    }
}

struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// A lost wake-up shows as a deadlock.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let signal = Arc::new(Signal(Notify::new()));
    let waker = Waker::from(Arc::clone(&signal));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => signal.0.wait(),
        }
    }
}
