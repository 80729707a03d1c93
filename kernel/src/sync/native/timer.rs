//! One thread for the process, started on first use, that runs each callback when it is due.
//! Scheduling takes no lock: requests reach the thread through a lock-free stack.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use super::log::log_warning;
use super::time;
use crate::sync::raw::fork;
pub(crate) use crate::sync::raw::fork::get_fork_count;

/// Something to run at a deadline.
pub(crate) trait TimerCallback: Send + Sync {
    /// Returns the time at which to run again, if any.
    fn on_deadline(&self) -> Option<u64>;
}

struct Request {
    deadline: u64,
    callback: Weak<dyn TimerCallback>,
    next: Option<Arc<Request>>,
}

impl Drop for Request {
    /// Unlinks the rest of the stack in a loop, as recursion could overflow the call stack.
    fn drop(&mut self) {
        while let Some(mut next) = self.next.take().and_then(Arc::into_inner) {
            self.next = next.next.take();
        }
    }
}

/// The state that the timer thread shares with its clients.
#[derive(Default)]
struct Inbox {
    requests: ArcSwapOption<Request>,
    entry_count: AtomicUsize,
    /// Callbacks that were dropped with an entry pending, since the last cleanup.
    dropped_count: AtomicUsize,
    is_stopped: AtomicBool,
}

struct Timer {
    inbox: Arc<Inbox>,
    thread: Thread,
    fork_count: u32,
}

/// By deadline and address, which merges duplicate requests.
type Entries = BTreeMap<(u64, usize), Weak<dyn TimerCallback>>;

static TIMER: ArcSwapOption<Timer> = ArcSwapOption::const_empty();

/// Runs `callback` at `deadline` on [`time::now`], or soon after. Returns `false` if the thread
/// cannot be started; a later call tries again.
pub(crate) fn schedule(deadline: u64, callback: Weak<dyn TimerCallback>) -> bool {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let timer = match get_or_start_timer() {
        Ok(timer) => timer,
        Err(error) => {
            if !HAS_FAILED.swap(true, Ordering::Relaxed) {
                log_warning(format_args!("cannot start the timer thread: {error}"));
            }
            return false;
        }
    };
    // A retry means that another thread pushed or took requests.
    timer.inbox.requests.rcu(|next| {
        Some(Arc::new(Request {
            deadline,
            callback: callback.clone(),
            next: next.clone(),
        }))
    });
    timer.thread.unpark();
    true
}

/// Reports that a callback was dropped with an entry pending, which keeps its allocation alive.
pub(crate) fn notify_callback_dropped() {
    if let Some(timer) = &*TIMER.load() {
        timer.inbox.dropped_count.fetch_add(1, Ordering::SeqCst);
        if timer.inbox.needs_cleanup() {
            timer.thread.unpark();
        }
    }
}

fn get_or_start_timer() -> io::Result<Arc<Timer>> {
    // A retry means that another thread installed its timer first.
    loop {
        let current = TIMER.load();
        if let Some(timer) = &*current
            && timer.fork_count == get_fork_count()
        {
            return Ok(Arc::clone(timer));
        }
        let timer = Arc::new(start_timer()?);
        let previous = TIMER.compare_and_swap(&current, Some(Arc::clone(&timer)));
        if previous.as_ref().map(Arc::as_ptr) != current.as_ref().map(Arc::as_ptr) {
            timer.inbox.is_stopped.store(true, Ordering::Relaxed);
            timer.thread.unpark();
        }
    }
}

fn start_timer() -> io::Result<Timer> {
    fork::watch_forks()?;
    let inbox = Arc::<Inbox>::default();
    let thread_inbox = Arc::clone(&inbox);
    let builder = thread::Builder::new().name("vcore-timer".to_owned());
    Ok(Timer {
        inbox,
        thread: (builder.spawn(move || run_timer(&thread_inbox))?.thread()).clone(),
        fork_count: get_fork_count(),
    })
}

fn run_timer(inbox: &Inbox) {
    let mut entries = Entries::new();
    while !inbox.is_stopped.load(Ordering::Relaxed) {
        inbox.update_entries(&mut entries);
        let Some(first) = entries.first_entry() else {
            thread::park();
            continue;
        };
        let (deadline, now) = (first.key().0, time::now());
        if deadline > now {
            thread::park_timeout(Duration::from_nanos(deadline - now));
            continue;
        }
        let callback = first.remove();
        if let Some(next_deadline) = callback.upgrade().and_then(|strong| strong.on_deadline()) {
            insert_entry(&mut entries, next_deadline, callback);
        }
    }
}

fn insert_entry(entries: &mut Entries, deadline: u64, callback: Weak<dyn TimerCallback>) {
    let address = callback.as_ptr().addr();
    entries.insert((deadline, address), callback);
}

impl Inbox {
    /// A cleanup once half of the entries are dead has an amortized constant cost.
    fn needs_cleanup(&self) -> bool {
        2 * self.dropped_count.load(Ordering::SeqCst) > self.entry_count.load(Ordering::SeqCst)
    }

    fn update_entries(&self, entries: &mut Entries) {
        let mut next = self.requests.swap(None);
        while let Some(request) = next {
            // An earlier cleanup may have counted this callback's drop before it had an entry.
            if request.callback.strong_count() > 0 {
                insert_entry(entries, request.deadline, request.callback.clone());
            }
            next = request.next.clone();
        }
        // A retry means that more callbacks were dropped during the cleanup.
        loop {
            self.entry_count.store(entries.len(), Ordering::SeqCst);
            if !self.needs_cleanup() {
                return;
            }
            self.dropped_count.store(0, Ordering::SeqCst);
            entries.retain(|_, callback| callback.strong_count() > 0);
        }
    }
}
