//! A request's permit, owned by the layer alone or shared with the handler.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::{fmt, mem};

use http::Extensions;

use crate::admission::Hold;
use crate::overload::{Outcome, TrackedPermit};

/// A handler's access to its request's permit: an [`OwnedPermit`](crate::OwnedPermit) of a gate, or
/// an [`OwnedJob`](crate::fabric::OwnedJob) of a capacity.
///
/// [`AdmissionLayer::share_permit`](super::AdmissionLayer::share_permit) puts it in the request's
/// extensions. The handle does not keep the cores; a guard from [`retain`](Self::retain) does.
pub struct PermitHandle<P: Hold>(Weak<Mutex<TrackedPermit<P>>>);

impl<P: Hold> PermitHandle<P> {
    /// Calls `scale` with the permit, or returns `None` if the cores have been released.
    ///
    /// `scale` runs under a lock of this request's own, and must not use the handle or a guard.
    pub fn with<R>(&self, scale: impl FnOnce(&mut P) -> R) -> Option<R> {
        Some(self.retain()?.with(scale))
    }

    /// Returns a guard to move into work that outlives the response, or `None` if the cores have
    /// been released. They are held until the response has ended and every guard is dropped.
    pub fn retain(&self) -> Option<PermitGuard<P>> {
        self.0.upgrade().map(PermitGuard)
    }
}

impl<P: Hold> Clone for PermitHandle<P> {
    fn clone(&self) -> Self {
        Self(Weak::clone(&self.0))
    }
}

impl<P: Hold> fmt::Debug for PermitHandle<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PermitHandle").finish_non_exhaustive()
    }
}

/// Shared ownership of a request's permit. See [`PermitHandle::retain`].
#[must_use = "dropping it lets the request's cores be released"]
pub struct PermitGuard<P: Hold>(Arc<Mutex<TrackedPermit<P>>>);

impl<P: Hold> PermitGuard<P> {
    /// Calls `scale` with the permit, as [`PermitHandle::with`] does.
    pub fn with<R>(&self, scale: impl FnOnce(&mut P) -> R) -> R {
        scale(&mut self.lock_permit())
    }

    fn lock_permit(&self) -> MutexGuard<'_, TrackedPermit<P>> {
        // A handler's panic leaves the permit valid.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Hold> Clone for PermitGuard<P> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<P: Hold> fmt::Debug for PermitGuard<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PermitGuard").finish_non_exhaustive()
    }
}

/// The layer's reference to a permit that the handler may retain.
struct SharedPermit<P: Hold>(PermitGuard<P>);

impl<P: Hold> Drop for SharedPermit<P> {
    #[inline(never)]
    fn drop(&mut self) {
        // With no response yet, the caller has left now, even if a guard keeps the permit.
        self.0.lock_permit().record_outcome(Outcome::Abandoned);
    }
}

enum SlotState<P: Hold> {
    Empty,
    Exclusive(TrackedPermit<P>),
    Shared(SharedPermit<P>),
}

/// The permit of a request's future or body. A request drops two empty slots, so that is one
/// inline test and no drop glue.
pub(super) struct PermitSlot<P: Hold>(ManuallyDrop<SlotState<P>>);

impl<P: Hold> Drop for PermitSlot<P> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_permit() {
            drop_state(mem::replace(&mut self.0, SlotState::Empty));
        }
    }
}

/// Taking `state` by value lets the caller keep a slot in registers.
#[inline(never)]
fn drop_state<P: Hold>(state: SlotState<P>) {
    drop(state);
}

impl<P: Hold> PermitSlot<P> {
    pub const EMPTY: Self = Self(ManuallyDrop::new(SlotState::Empty));

    /// Inserts a [`PermitHandle`] into `extensions`.
    pub fn from_shared(permit: TrackedPermit<P>, extensions: &mut Extensions) -> Self {
        let shared = Arc::new(Mutex::new(permit));
        extensions.insert(PermitHandle(Arc::downgrade(&shared)));
        let state = SlotState::Shared(SharedPermit(PermitGuard(shared)));
        Self(ManuallyDrop::new(state))
    }

    #[inline(always)]
    pub fn from_exclusive(mut permit: TrackedPermit<P>) -> Self {
        permit.abandon_on_drop();
        Self(ManuallyDrop::new(SlotState::Exclusive(permit)))
    }

    #[inline(always)]
    pub fn take_permit(&mut self) -> Self {
        mem::replace(self, Self::EMPTY)
    }

    #[inline(always)]
    pub fn release_permit(&mut self) {
        if self.has_permit() {
            *self.0 = SlotState::Empty;
        }
    }

    #[inline(always)]
    pub fn has_permit(&self) -> bool {
        !matches!(*self.0, SlotState::Empty)
    }

    #[inline(always)]
    pub fn may_need_outcome(&self) -> bool {
        match &*self.0 {
            SlotState::Empty => false,
            SlotState::Exclusive(permit) => permit.needs_outcome(),
            SlotState::Shared(_) => true,
        }
    }

    #[inline(always)]
    pub fn record_outcome(&mut self, outcome: Outcome) {
        self.with_permit(|permit| permit.record_outcome(outcome));
    }

    /// Cheaper than [`Self::poll_cancelled`], which is needed only before returning `Pending`.
    #[inline]
    pub fn is_cancelled(&mut self) -> bool {
        P::CANCELLABLE && self.with_permit(|permit| permit.is_cancelled()) == Some(true)
    }

    #[inline]
    pub fn poll_cancelled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !P::CANCELLABLE {
            return Poll::Pending;
        }
        self.with_permit(|permit| permit.poll_cancelled(context))
            .unwrap_or(Poll::Pending)
    }

    #[inline(always)]
    fn with_permit<R>(&mut self, action: impl FnOnce(&mut TrackedPermit<P>) -> R) -> Option<R> {
        match &mut *self.0 {
            SlotState::Exclusive(permit) => Some(action(permit)),
            SlotState::Shared(shared) => Some(with_shared_permit(shared, action)),
            SlotState::Empty => None,
        }
    }
}

#[inline(never)]
fn with_shared_permit<P: Hold, R>(
    shared: &SharedPermit<P>,
    action: impl FnOnce(&mut TrackedPermit<P>) -> R,
) -> R {
    action(&mut shared.0.lock_permit())
}
