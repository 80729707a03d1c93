//! A shard's free cores, held by one thread that counts them with plain stores.
//!
//! The owner stores the new count and then loads the state, with a light fence between. A revoker
//! changes the state and then loads the count, with a heavy fence between. So either the revoker
//! sees the store, or the owner sees the revocation. The first of them to *finalize* the cache
//! fixes its count, from which the owner learns whether its last store was included.
//!
//! ```text
//!  63            22 21    20 19           0
//! |  activation id  |  phase  | final count |
//! ```

use std::sync::atomic::Ordering;

use crate::gate::state_word::{CORE_BITS, MAX_CORES, is_available};
use crate::sync::{AtomicU32, AtomicU64, fences};

const ACTIVE: u64 = 1 << CORE_BITS;
const REVOKING: u64 = 2 << CORE_BITS;
const ID_SHIFT: u32 = CORE_BITS + 2;

/// Identifies one activation of a cache, so that a late revoker cannot affect the next.
#[derive(Clone, Copy)]
pub(super) struct ActivationId(u64);

impl ActivationId {
    pub(super) fn new(shard_index: usize, shard_version: u64) -> Self {
        Self((shard_version << u8::BITS | shard_index as u64) << ID_SHIFT)
    }
}

pub(super) struct Cache {
    /// Neither `ACTIVE` nor `REVOKING` is set once the cache is finalized.
    state: AtomicU64,
    /// Only the owner writes it.
    free_cores: AtomicU32,
}

/// For the owning thread.
impl Cache {
    pub(super) fn new() -> Self {
        Self {
            state: AtomicU64::new(0),
            free_cores: AtomicU32::new(0),
        }
    }

    /// The caller publishes the activation by marking the shard as cached.
    pub(super) fn activate(&self, id: ActivationId, free_cores: u32) {
        self.state.store(id.0 | ACTIVE, Ordering::Relaxed);
        // A late revoker that reads this count must find that its activation has ended.
        // Not model-checked: in loom, a failed compare-and-swap reads the newest value.
        self.free_cores.store(free_cores, Ordering::Release);
    }

    /// Undoes an activation that was not published.
    pub(super) fn deactivate(&self) {
        self.state.store(0, Ordering::Relaxed);
    }

    /// Returns `false` if the cache is inactive or has fewer than `cores`.
    #[inline(always)]
    pub(super) fn try_acquire(&self, cores: u32) -> bool {
        self.try_update(|free| is_available(cores, free).then(|| free - cores))
    }

    /// Returns `false` if the cache is inactive. `cores` is positive.
    #[inline(always)]
    pub(super) fn try_release(&self, cores: u32) -> bool {
        self.try_update(|free| Some(free + cores))
    }

    #[inline(always)]
    fn try_update(&self, change: impl FnOnce(u32) -> Option<u32>) -> bool {
        let state = self.state.load(Ordering::Relaxed);
        if state & ACTIVE == 0 {
            return false;
        }
        let Some(free_cores) = change(self.free_cores.load(Ordering::Relaxed)) else {
            return false;
        };
        // Publishes a releasing job's writes to the revoker.
        self.free_cores.store(free_cores, Ordering::Release);
        fences::run_light_fence();
        self.state.load(Ordering::Relaxed) == state
            || self.finalize(ActivationId(state - ACTIVE)) == Some(free_cores)
    }
}

/// For any thread.
impl Cache {
    /// Makes the owner's next update fail. Any other thread then runs a heavy fence.
    pub(super) fn start_revocation(&self, id: ActivationId) {
        // A failure means that another thread has started it.
        // Not model-checked: `AcqRel` would do, as the heavy fence orders this for the owner.
        let _ = self.state.compare_exchange(
            id.0 | ACTIVE,
            id.0 | REVOKING,
            Ordering::SeqCst,
            Ordering::SeqCst,
        );
    }

    /// Fixes the final count unless another thread has, and returns it. Returns `None` if the cache
    /// has been activated again since.
    #[cold]
    #[inline(never)]
    pub(super) fn finalize(&self, id: ActivationId) -> Option<u32> {
        // These orderings pass the owner's writes on to the thread that returns the cores.
        let free_cores = self.free_cores.load(Ordering::Acquire);
        let finalized = id.0 | u64::from(free_cores);
        let state = (self.state)
            .compare_exchange(
                id.0 | REVOKING,
                finalized,
                Ordering::Release,
                Ordering::Acquire,
            )
            .map_or_else(|state| state, |_| finalized);
        (state & !u64::from(MAX_CORES) == id.0).then_some(state as u32 & MAX_CORES)
    }
}
