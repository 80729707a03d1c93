//! The lock that serializes changes of a capacity. No job takes it.

use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError, TryLockError};

use arc_swap::ArcSwap;

use crate::Gate;
use crate::fabric::error::SetupError;
use crate::fabric::settings::limits::Settings;
use crate::sync::{AtomicBool, AtomicU32, fence};

/// The part of a capacity's limits that one replica of a fleet may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    /// The maximum cores in use. A job's size is still checked against the whole ceiling.
    pub(crate) cores: u32,
    /// The maximum number of queued jobs.
    pub(crate) queue_limit: u32,
}

impl Share {
    pub(super) const UNLIMITED: Self = Self::new(u32::MAX, u32::MAX);

    pub(crate) const fn new(cores: u32, queue_limit: u32) -> Self {
        Self { cores, queue_limit }
    }
}

pub(super) struct Control {
    /// Written under the lock, and read without it.
    pub(super) settings: ArcSwap<Settings>,
    /// The lock.
    share: Mutex<Share>,
    usable_cores: AtomicU32,
    /// Whether `usable_cores` has changed since the gate's share was last set.
    has_pending_change: AtomicBool,
    pub(super) max_queue_limit: u32,
}

impl Control {
    pub(super) fn new(settings: Settings, max_queue_limit: u32) -> Result<Self, SetupError> {
        let control = Self {
            settings: ArcSwap::from_pointee(settings),
            share: Mutex::new(Share::UNLIMITED),
            usable_cores: AtomicU32::new(u32::MAX),
            has_pending_change: AtomicBool::new(false),
            max_queue_limit,
        };
        control.check_queue_limit(settings)?;
        Ok(control)
    }

    pub(super) fn check_queue_limit(&self, settings: Settings) -> Result<(), SetupError> {
        let (queue_limit, most) = (settings.limits.queue_limit(), self.max_queue_limit);
        if queue_limit > most {
            return Err(SetupError::QueueTooLong { queue_limit, most });
        }
        Ok(())
    }

    pub(super) fn run_locked<T>(&self, gate: &Gate, change: impl FnOnce(&mut Share) -> T) -> T {
        // Only a waker can panic under the lock, and the next change sets every limit again.
        let result = change(&mut self.share.lock().unwrap_or_else(PoisonError::into_inner));
        self.apply_pending_change(gate);
        result
    }

    /// Sets the gate's share to `cores`, or to the usable cores if fewer. The caller holds the lock.
    pub(super) fn set_gate_share(&self, gate: &Gate, cores: u32) {
        gate.set_share(cores.min(self.usable_cores.load(Ordering::Relaxed)));
    }

    /// Never blocks. Only a holder of the lock sets the gate's share, as any other thread could
    /// overwrite a replica's reduced share with a stale one.
    pub(super) fn set_usable_cores(&self, gate: &Gate, cores: u32) {
        self.usable_cores.store(cores, Ordering::Relaxed);
        // Publishes `usable_cores` to the thread that clears the flag.
        self.has_pending_change.swap(true, Ordering::Release);
        self.apply_pending_change(gate);
    }

    fn apply_pending_change(&self, gate: &Gate) {
        // A retry means that another thread set the usable cores.
        loop {
            // Either `try_lock` succeeds, or the lock's holder sees the flag after it unlocks.
            fence(Ordering::SeqCst);
            if !self.has_pending_change.load(Ordering::Relaxed) {
                return;
            }
            let share = match self.share.try_lock() {
                Ok(share) => share,
                Err(TryLockError::Poisoned(error)) => error.into_inner(),
                Err(TryLockError::WouldBlock) => return,
            };
            self.has_pending_change.swap(false, Ordering::Acquire);
            self.set_gate_share(gate, share.cores);
        }
    }
}
