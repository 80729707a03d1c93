//! A backend whose threads take turns on one real thread, and can be suspended before any atomic
//! access. Shuttle and the freeze tests run on it. Its memory is sequentially consistent.
#![allow(dead_code, reason = "the items in use depend on the includer")]

#[path = "../../../../kernel/src/sync/loom/cells.rs"]
mod cells;
#[path = "../../../../kernel/src/sync/loom/machine.rs"]
mod machine;
#[path = "../../../../kernel/src/sync/loom/typed.rs"]
mod typed;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::OnceLock;

pub(crate) use cells::*;
pub(crate) use machine::*;
pub(crate) use shuttle::future::block_on;
pub(crate) use typed::*;

thread_local! {
    static MACHINE: RefCell<Rc<Machine>> = RefCell::new(Rc::new(Machine::new()));
    static CONTEXT: Cell<ThreadContext> = Cell::default();
    static FENCE_COUNT: Cell<usize> = const { Cell::new(0) };
    static HOOK: RefCell<Option<Rc<dyn Fn()>>> = const { RefCell::new(None) };
}

fn with_machine<R>(access: impl FnOnce(&Machine) -> R) -> R {
    access(&MACHINE.with_borrow(Rc::clone))
}

fn with_thread_context<R>(access: impl FnOnce(&Cell<ThreadContext>) -> R) -> R {
    CONTEXT.with(access)
}

/// Starts an execution: the clock at zero, every thread index free, and no hook.
pub(crate) fn reset() {
    MACHINE.set(Rc::new(Machine::new()));
    CONTEXT.take();
    HOOK.set(None);
}

/// Calls `hook` before each later atomic access.
pub(crate) fn set_access_hook(hook: impl Fn() + 'static) {
    HOOK.set(Some(Rc::new(hook)));
}

/// Sets the caller's thread-local state aside while `work` runs or switches to other threads.
pub(crate) fn run_as_other_thread<R>(work: impl FnOnce() -> R) -> R {
    let context = CONTEXT.take();
    let result = work();
    CONTEXT.set(context);
    result
}

/// Returns how many light or heavy fences `work` runs.
pub(crate) fn count_fences(work: impl FnOnce()) -> usize {
    let initial_count = FENCE_COUNT.get();
    work();
    FENCE_COUNT.get() - initial_count
}

pub(crate) fn fence(_: std::sync::atomic::Ordering) {}

mod memory {
    pub(super) use std::sync::atomic::AtomicU64 as Raw;
    use std::sync::atomic::Ordering;

    pub(crate) fn run_store_load_fence() {
        super::FENCE_COUNT.set(super::FENCE_COUNT.get() + 1);
    }

    pub(super) struct Location(Raw);

    impl Location {
        pub(super) fn new(value: u64) -> Self {
            Self(Raw::new(value))
        }

        pub(super) fn read(&self, ordering: Ordering) -> u64 {
            self.run_hook().load(ordering)
        }

        pub(super) fn modify(
            &self,
            _: (Ordering, Ordering),
            access: impl FnOnce(&Raw) -> Result<u64, u64>,
            _: impl FnOnce(u64) -> u64,
        ) -> Result<u64, u64> {
            access(self.run_hook())
        }

        fn run_hook(&self) -> &Raw {
            if let Some(hook) = super::HOOK.with_borrow(Clone::clone) {
                hook();
            }
            &self.0
        }
    }
}

pub(crate) struct Lazy<T>(OnceLock<Box<T>>);

impl<T> Lazy<T> {
    pub(crate) fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.get().map(Box::as_ref)
    }

    pub(crate) fn get_or_init(&self, create: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let value = Box::new(create());
            self.0.get_or_init(|| value)
        })
    }
}

pub(crate) struct UnsafeCell<T>(RefCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(&mut *self.0.borrow_mut())
    }
}
