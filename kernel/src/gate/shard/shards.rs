//! The operations of a sharded gate.

use super::cache::ActivationId;
use super::ring::{Epoch, SearchResult, ShardRing};
use super::shard_word::ShardWord;
use super::thread_state::{Review, ThreadState};
use crate::gate::state_word::{AtomicStateWord, Mode, StateWord};
use crate::sync::{IS_MODEL, PerThread, ThreadIndex, fences, get_cpu_count};

const MAX_SHARD_COUNT: usize = 64;
/// More shards than this allows would mostly be empty, and would only lengthen each search.
const MIN_CORES_PER_SHARD: usize = if IS_MODEL { 1 } else { 8 };
/// Two threads can pull the same cores back and forth. After this many searches a call gives up and
/// merges the shards, which always makes progress.
const MAX_SEARCHES: u32 = if IS_MODEL { 2 } else { 6 };

/// The result of [`Shards::acquire`].
pub(in crate::gate) enum ShardResult {
    Acquired,
    /// At one instant of the call, only `free_cores` were free.
    Exhausted {
        free_cores: u32,
    },
    /// The caller must merge the shards and use the state word.
    Unresolved,
}

pub(in crate::gate) struct Shards {
    threads: PerThread<ThreadState>,
    ring: ShardRing,
}

/// The calling thread's cache and shard. Each method makes one attempt, and `false` is not a refusal.
#[derive(Clone, Copy)]
pub(in crate::gate) struct LocalShard<'a> {
    shards: &'a Shards,
    thread: &'a ThreadState,
}

impl LocalShard<'_> {
    #[inline(always)]
    pub(in crate::gate) fn try_acquire_cached(self, cores: u32) -> bool {
        self.thread.cache.try_acquire(cores)
    }

    #[inline(always)]
    pub(in crate::gate) fn try_release_cached(self, cores: u32) -> bool {
        self.thread.cache.try_release(cores)
    }

    #[inline(always)]
    pub(in crate::gate) fn try_acquire(self, state: &AtomicStateWord, cores: u32) -> bool {
        (self.shards).try_update_once(state, self.thread, |word| word.try_acquire(cores))
    }

    #[inline(always)]
    pub(in crate::gate) fn try_release(self, state: &AtomicStateWord, cores: u32) -> bool {
        (self.shards).try_update_once(state, self.thread, |word| word.try_release(cores))
    }
}

impl Shards {
    pub(in crate::gate) fn new(usable_cores: u32) -> Self {
        let shard_count = get_cpu_count().min(usable_cores as usize / MIN_CORES_PER_SHARD);
        Self {
            threads: PerThread::default(),
            ring: ShardRing::new(shard_count.clamp(2, MAX_SHARD_COUNT)),
        }
    }

    /// Returns the calling thread's cache and shard, unless it has not used these shards yet.
    #[inline(always)]
    pub(in crate::gate) fn get_local(&self) -> Option<LocalShard<'_>> {
        let thread = self.threads.get_current()?;
        Some(LocalShard {
            shards: self,
            thread,
        })
    }

    /// Acquires `cores`, which is positive, from whichever shards have them.
    #[inline]
    pub(in crate::gate) fn acquire(&self, epoch: Epoch<'_>, cores: u32) -> ShardResult {
        let Some(thread) = self.select_shard() else {
            return ShardResult::Unresolved;
        };
        let index = thread.get_shard_index();
        self.ring.prefetch_donor(index);
        for _ in 0..MAX_SEARCHES {
            match self.ring.search(epoch, index, cores) {
                SearchResult::Found {
                    distance,
                    missing_cores,
                } => {
                    let pulled = self.ring.pull(epoch, index, distance, missing_cores);
                    let acquire = |word| {
                        let imported = match pulled {
                            Some((before, imported)) if before == word => imported,
                            _ => self.ring.import(epoch, index, word),
                        };
                        imported.try_acquire(cores)
                    };
                    if self.update_own_shard(epoch, thread, acquire) {
                        return ShardResult::Acquired;
                    }
                }
                SearchResult::Exhausted { .. } if thread.record_refusal() => break,
                SearchResult::Exhausted { free_cores } => {
                    return ShardResult::Exhausted { free_cores };
                }
                SearchResult::Cached => self.revoke_caches(0..self.ring.len()),
                SearchResult::Changed => {}
            }
        }
        ShardResult::Unresolved
    }

    /// Returns `false` if the caller must merge the shards and use the state word.
    pub(in crate::gate) fn release(&self, epoch: Epoch<'_>, cores: u32) -> bool {
        let release = |word: ShardWord| word.try_release(cores);
        (self.select_shard()).is_some_and(|thread| self.update_own_shard(epoch, thread, release))
    }

    /// Returns the free cores at one instant of the call, or `None` if the shards keep changing.
    pub(in crate::gate) fn count_free_cores(&self, epoch: Epoch<'_>) -> Option<u32> {
        for _ in 0..MAX_SEARCHES {
            match self.ring.search(epoch, 0, u32::MAX) {
                SearchResult::Exhausted { free_cores } => return Some(free_cores),
                SearchResult::Cached => self.revoke_caches(0..self.ring.len()),
                SearchResult::Found { .. } | SearchResult::Changed => {}
            }
        }
        None
    }

    /// Clears what the last epoch left in the shards, while the state word has the version of
    /// `idle_word`. If it has changed, the caller's attempt to open an epoch fails too.
    pub(in crate::gate) fn reset(&self, state: &AtomicStateWord, idle_word: StateWord) {
        for index in 0..self.ring.len() {
            let is_idle = |_: &ShardWord| state.load().has_same_version(idle_word);
            self.ring
                .get(index)
                .try_update(|word| word.to_reset().filter(is_idle));
        }
    }

    /// Makes every update in flight fail, and returns the free cores. The caller has ended `epoch`,
    /// so no new update can start. If another thread has completed the merge, the sum is arbitrary.
    pub(in crate::gate) fn freeze(&self, epoch: Epoch<'_>) -> u32 {
        for index in 0..self.ring.len() {
            let increment = |word: ShardWord| (!word.is_cached()).then(|| word.increment_version());
            // A retry means that a cache has been revoked.
            while !self.ring.get(index).try_update(increment) {
                self.revoke_caches(0..self.ring.len());
            }
        }
        self.ring.sum_frozen(epoch)
    }

    /// It is enough that the mode is `Sharded` after the shard is loaded: a merge changes every
    /// shard's version, so the compare-and-swap fails if that epoch has ended.
    #[inline(always)]
    fn try_update_once(
        &self,
        state: &AtomicStateWord,
        thread: &ThreadState,
        change: impl FnOnce(ShardWord) -> Option<ShardWord>,
    ) -> bool {
        let shard = self.ring.get(thread.get_shard_index());
        let word = shard.load();
        let Some(new_word) = change(word) else {
            return false;
        };
        let epoch = Epoch {
            state,
            word: state.load(),
        };
        let is_updated = epoch.word.is_in(Mode::Sharded) && shard.try_commit(word, new_word);
        if is_updated && thread.record_operation() {
            self.review_shard(epoch, thread);
        }
        is_updated
    }

    #[inline]
    fn update_own_shard(
        &self,
        epoch: Epoch<'_>,
        thread: &ThreadState,
        change: impl FnMut(ShardWord) -> Option<ShardWord>,
    ) -> bool {
        let is_updated = self
            .ring
            .try_update(epoch, thread.get_shard_index(), change);
        if is_updated && thread.record_operation() {
            self.review_shard(epoch, thread);
        }
        is_updated
    }

    #[cold]
    fn review_shard(&self, epoch: Epoch<'_>, thread: &ThreadState) {
        let index = thread.get_shard_index();
        match thread.review_shard(self.ring.get(index)) {
            Review::MoveToNextShard => thread.set_shard_index(self.ring.get_next_index(index)),
            Review::ActivateCache if fences::is_available() => self.activate_cache(epoch, thread),
            Review::ActivateCache | Review::Keep => {}
        }
    }

    /// Returns the calling thread's state, after making sure that its shard is not cached. Returns
    /// `None` for a thread that has no index.
    #[inline]
    fn select_shard(&self) -> Option<&ThreadState> {
        let thread_index = ThreadIndex::get_current()?;
        let create = || ThreadState::new(thread_index.to_usize(), self.ring.len());
        let thread = self.threads.get_or_init(thread_index, create);
        let index = thread.get_shard_index();
        if self.ring.get(index).load().is_cached() {
            self.revoke_caches(index..index + 1);
        }
        Some(thread)
    }

    fn activate_cache(&self, epoch: Epoch<'_>, thread: &ThreadState) {
        let index = thread.get_shard_index();
        let is_cached = self.ring.try_update(epoch, index, |word| {
            let word = self.ring.import(epoch, index, word);
            let cached = word.to_cached(thread.thread_index);
            let id = ActivationId::new(index, cached.get_version());
            thread.cache.activate(id, word.get_free_cores());
            Some(cached)
        });
        if !is_cached {
            thread.cache.deactivate();
        }
    }

    /// Returns the cores of any caches to the shards at `indexes`, with one heavy fence at most.
    /// Any thread can repeat any step.
    #[cold]
    fn revoke_caches(&self, indexes: std::ops::Range<usize>) {
        let mut revocations = [None; MAX_SHARD_COUNT];
        let mut needs_fence = false;
        for index in indexes {
            let word = self.ring.get(index).load();
            if let Some(owner) = word
                .get_cache_owner()
                .and_then(|owner| self.threads.get(owner))
            {
                let id = ActivationId::new(index, word.get_version());
                owner.cache.start_revocation(id);
                needs_fence |= !self
                    .threads
                    .get_current()
                    .is_some_and(|own| std::ptr::eq(own, owner));
                revocations[index] = Some((index, word, owner, id));
            }
        }
        if needs_fence {
            fences::run_heavy_fence();
        }
        for (index, cached, owner, id) in revocations.into_iter().flatten() {
            if let Some(free_cores) = owner.cache.finalize(id) {
                let uncache = |word| (word == cached).then(|| cached.to_uncached(free_cores));
                self.ring.get(index).try_update(uncache);
            }
        }
    }
}
