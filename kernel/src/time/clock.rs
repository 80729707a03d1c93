//! The clock by which jobs expire: the system's, or one that the caller advances.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::nanos::Nanos;
use crate::sync::AtomicU64;
use crate::sys::time as system;
use crate::sys::timer::TimerCallback;

/// The longest scheduler tick, by which the coarse clock usually lags at most.
const COARSE_TICK: Nanos = Nanos::from_millis(10);
/// An upper bound on the coarse clock's lag, with a wide margin.
const MAX_COARSE_LAG: Nanos = Nanos::from_millis(250);
/// The shortest duration that is measured on the coarse clock: one tick is 0.1% of it.
const MIN_COARSE_DURATION: Nanos = Nanos(1000 * COARSE_TICK.0);

/// A monotonic source of time. Its readings are durations since its start.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<ManualClock>);

impl Clock {
    /// The system's monotonic clock, which is the default. Its start is arbitrary.
    pub fn real() -> Self {
        Self(None)
    }

    /// Returns the current time.
    #[inline]
    pub fn now(&self) -> Duration {
        self.read().into()
    }

    /// Returns the current time at a fraction of the cost. On the real clock it lags by up to one
    /// scheduler tick.
    #[inline]
    pub fn coarse_now(&self) -> Duration {
        self.read_coarse().into()
    }

    #[inline]
    pub(crate) fn read(&self) -> Nanos {
        match &self.0 {
            None => Nanos(system::now()),
            Some(manual) => manual.read(),
        }
    }

    #[inline]
    pub(crate) fn read_coarse(&self) -> Nanos {
        match &self.0 {
            None => Nanos(system::coarse_now()),
            Some(manual) => manual.read(),
        }
    }

    #[inline]
    pub(crate) fn is_real(&self) -> bool {
        self.0.is_none()
    }

    /// On a manual clock, runs the callback whenever the clock advances.
    #[inline]
    pub(crate) fn subscribe(&self, get_callback: impl FnOnce() -> Weak<dyn TimerCallback>) {
        if let Some(manual) = &self.0 {
            manual.add_callback(get_callback());
        }
    }
}

/// Answers the questions of one call with as few clock readings as possible.
pub(crate) struct ClockReader<'a> {
    clock: &'a Clock,
    coarse_time: Option<Nanos>,
}

impl<'a> ClockReader<'a> {
    #[inline]
    pub(crate) fn new(clock: &'a Clock) -> Self {
        Self {
            clock,
            coarse_time: None,
        }
    }

    /// Returns the instant `timeout` from now. On the real clock, a `timeout` of at least
    /// `MIN_COARSE_DURATION` is rounded up by at most one tick.
    #[inline]
    pub(crate) fn compute_deadline(&mut self, timeout: Nanos) -> Nanos {
        let now = if timeout == Nanos::NEVER {
            return Nanos::NEVER;
        } else if self.clock.is_real() && timeout >= MIN_COARSE_DURATION {
            self.get_coarse_time().saturating_add(COARSE_TICK)
        } else {
            self.clock.read()
        };
        now.saturating_add(timeout)
    }

    /// Returns `true` if `deadline` has passed. On the real clock, a deadline that was distant at
    /// this reader's reading counts as not passed.
    #[inline]
    pub(crate) fn has_reached(&mut self, deadline: Nanos) -> bool {
        if deadline == Nanos::NEVER
            || self.clock.is_real()
                && self.get_coarse_time().saturating_add(MAX_COARSE_LAG) < deadline
        {
            return false;
        }
        self.clock.read() >= deadline
    }

    /// Makes the next question read the clock again.
    #[inline]
    pub(crate) fn discard_reading(&mut self) {
        self.coarse_time = None;
    }

    #[inline]
    fn get_coarse_time(&mut self) -> Nanos {
        *(self.coarse_time).get_or_insert_with(|| Nanos(system::coarse_now()))
    }
}

impl From<ManualClock> for Clock {
    fn from(manual: ManualClock) -> Self {
        Self(Some(manual))
    }
}

impl From<&ManualClock> for Clock {
    fn from(manual: &ManualClock) -> Self {
        manual.clone().into()
    }
}

/// A clock that advances only when told to, for tests and simulations. Clones share the time.
///
/// Advancing it expires the overdue jobs of every gate built on it, before the call returns.
///
/// ```
/// use std::time::Duration;
/// use vcore::{Gate, ManualClock, Refused, Submitted};
///
/// let clock = ManualClock::new();
/// let gate = Gate::builder(8, 1).clock(&clock).build()?;
/// let _running = gate.try_admit(8)?;
/// let Submitted::Queued(ticket) = gate.submit(8)? else { unreachable!() };
///
/// clock.advance(Duration::from_hours(24));
/// assert_eq!(ticket.wait().err(), Some(Refused::Expired));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<ManualClockInner>);

struct ManualClockInner {
    now: AtomicU64,
    /// Locked only to build a gate or to advance the clock, never by a gate's own calls.
    callbacks: Mutex<Vec<Weak<dyn TimerCallback>>>,
}

impl ManualClock {
    const MAX_TIME: Nanos = Nanos(Nanos::NEVER.0 - 1);

    /// Creates a clock at zero.
    pub fn new() -> Self {
        Self(Arc::new(ManualClockInner {
            now: AtomicU64::new(0),
            callbacks: Mutex::default(),
        }))
    }

    /// Returns the time since zero.
    #[inline]
    pub fn now(&self) -> Duration {
        self.read().into()
    }

    /// Advances the clock by `duration`. It saturates at 584 years.
    pub fn advance(&self, duration: Duration) {
        self.update_time(|now| now.saturating_add(duration.into()));
    }

    /// Advances the clock to `time`, unless it is already later.
    pub fn advance_to(&self, time: Duration) {
        self.update_time(|now| now.max(time.into()));
    }

    fn update_time(&self, advance: impl Fn(Nanos) -> Nanos) {
        let change = |now| advance(Nanos(now)).min(Self::MAX_TIME).0;
        // `SeqCst`: either a job that is being queued sees the new time, or the callback sees the
        // job. A retry means that another thread advanced the clock.
        self.0
            .now
            .update(Ordering::SeqCst, Ordering::Relaxed, change);
        // The callbacks run wakers, which may use this clock, so the lock is released first.
        let callbacks: Vec<Arc<dyn TimerCallback>> = (self.lock_callbacks().iter())
            .filter_map(Weak::upgrade)
            .collect();
        for callback in callbacks {
            callback.on_deadline();
        }
    }

    fn add_callback(&self, callback: Weak<dyn TimerCallback>) {
        let mut callbacks = self.lock_callbacks();
        // Doubling the capacity after each cleanup makes its cost amortized constant.
        if callbacks.len() == callbacks.capacity() {
            callbacks.retain(|callback| callback.strong_count() > 0);
            let live_count = callbacks.len();
            callbacks.reserve(live_count);
        }
        callbacks.push(callback);
    }

    #[inline]
    fn read(&self) -> Nanos {
        Nanos(self.0.now.load(Ordering::SeqCst))
    }

    fn lock_callbacks(&self) -> MutexGuard<'_, Vec<Weak<dyn TimerCallback>>> {
        (self.0.callbacks.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now()).finish()
    }
}
