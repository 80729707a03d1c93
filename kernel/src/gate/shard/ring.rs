//! The shards as a ring, in which cores pass from each shard to the next.

use std::sync::atomic::Ordering;

use crossbeam_utils::CachePadded;

use super::shard_word::{MAX_TRANSFER, ShardWord};
use crate::gate::state_word::{AtomicStateWord, StateWord};
use crate::sync::{AtomicU64, prefetch};

/// One opening of the shards. It lasts while the state word keeps the value `word`.
#[derive(Clone, Copy)]
pub(in crate::gate) struct Epoch<'a> {
    pub(in crate::gate) state: &'a AtomicStateWord,
    pub(in crate::gate) word: StateWord,
}

impl Epoch<'_> {
    #[inline]
    pub(super) fn is_current(self) -> bool {
        self.state.load() == self.word
    }
}

pub(super) struct Shard {
    /// Every access is `SeqCst`: a thread that loads it and then finds its epoch current precedes
    /// the merge, whose write makes that thread's compare-and-swap fail.
    word: AtomicU64,
    /// The index of the thread that last claimed this shard as its own. It is only a hint.
    pub(super) last_thread: std::sync::atomic::AtomicUsize,
}

impl Shard {
    #[inline]
    pub(super) fn load(&self) -> ShardWord {
        ShardWord(self.word.load(Ordering::SeqCst))
    }

    #[inline(always)]
    pub(super) fn try_commit(&self, current: ShardWord, new: ShardWord) -> bool {
        (self.word)
            .compare_exchange(current.0, new.0, Ordering::SeqCst, Ordering::Relaxed)
            .is_ok()
    }

    /// Replaces the word with `change(word)`. Returns `false` if `change` returns `None`.
    #[inline]
    pub(super) fn try_update(
        &self,
        mut change: impl FnMut(ShardWord) -> Option<ShardWord>,
    ) -> bool {
        let change = |bits| Some(change(ShardWord(bits))?.0);
        // A retry means that another thread changed the shard.
        // Not model-checked: `Acquire` would do for the load, as no stale word can be committed.
        (self.word)
            .try_update(Ordering::SeqCst, Ordering::SeqCst, change)
            .is_ok()
    }
}

/// The result of [`ShardRing::search`].
pub(super) enum SearchResult {
    /// The shards up to `distance` before the starting one hold enough cores together. Without the
    /// farthest of them, `missing_cores` would be lacking.
    Found { distance: usize, missing_cores: u32 },
    /// At one instant of the call, all shards together held only `free_cores`.
    Exhausted { free_cores: u32 },
    /// A shard's cores are in a thread's cache.
    Cached,
    /// A shard changed during the call, or the epoch ended.
    Changed,
}

pub(super) struct ShardRing(Box<[CachePadded<Shard>]>);

impl ShardRing {
    pub(super) fn new(shard_count: usize) -> Self {
        let create_shard = |index: usize| Shard {
            word: AtomicU64::new(ShardWord::INITIAL.0),
            last_thread: index.into(),
        };
        Self(
            (0..shard_count)
                .map(create_shard)
                .map(CachePadded::new)
                .collect(),
        )
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &Shard {
        &self.0[index]
    }

    #[inline]
    pub(super) fn get_next_index(&self, index: usize) -> usize {
        if index + 1 == self.len() {
            0
        } else {
            index + 1
        }
    }

    #[inline]
    fn get_previous_index(&self, index: usize) -> usize {
        index.checked_sub(1).unwrap_or(self.len() - 1)
    }

    /// Prepares for a pull to shard `target`, which usually writes only the shard before it.
    #[inline]
    pub(super) fn prefetch_donor(&self, target: usize) {
        prefetch::prefetch_for_write(self.get(self.get_previous_index(target)));
    }

    /// Changes a shard within `epoch`. Returns `false` if `change` returns `None`, the shard is
    /// cached, or the epoch has ended.
    #[inline]
    pub(super) fn try_update(
        &self,
        epoch: Epoch<'_>,
        index: usize,
        mut change: impl FnMut(ShardWord) -> Option<ShardWord>,
    ) -> bool {
        self.get(index).try_update(|word| {
            let new = if word.is_cached() { None } else { change(word) };
            new.filter(|_| epoch.is_current())
        })
    }

    /// Returns `word`, which was loaded from shard `index`, with all cores that belong to it.
    #[inline]
    pub(super) fn import(&self, epoch: Epoch<'_>, index: usize, word: ShardWord) -> ShardWord {
        let previous = self.get(self.get_previous_index(index)).load();
        word.import(previous, self.get_initial_cores(epoch, index, word))
    }

    /// Returns a shard's equal part of the cores that were free when the epoch began, until it takes it.
    #[inline]
    fn get_initial_cores(&self, epoch: Epoch<'_>, index: usize, word: ShardWord) -> u32 {
        if word.has_initial_cores() {
            return 0;
        }
        let free_cores = epoch.word.get_usable_cores() - epoch.word.get_in_use();
        (free_cores + index as u32) / self.len() as u32
    }

    /// Sums the shards backwards from `start`, until they hold `cores`.
    #[inline]
    pub(super) fn search(&self, epoch: Epoch<'_>, start: usize, cores: u32) -> SearchResult {
        let first_word = self.get(start).load();
        let (mut index, mut word) = (start, first_word);
        let (mut free_cores, mut checksum) = (0, 0_u64);
        for distance in 0..self.len() {
            if word.is_cached() {
                return SearchResult::Cached;
            }
            let previous_index = self.get_previous_index(index);
            let previous_word = if previous_index == start {
                first_word
            } else {
                checksum = checksum.wrapping_add(word.0);
                self.get(previous_index).load()
            };
            let missing_cores = cores - free_cores;
            let initial_cores = self.get_initial_cores(epoch, index, word);
            free_cores += word.import(previous_word, initial_cores).get_free_cores();
            if free_cores >= cores {
                return SearchResult::Found {
                    distance,
                    missing_cores,
                };
            }
            (index, word) = (previous_index, previous_word);
        }
        // If no other shard has changed, the sum was true when the last one was loaded. Changes
        // cannot cancel out: without a new version, a word only decreases.
        let last_index = self.get_next_index(start);
        for index in (0..self.len()).filter(|&index| index != last_index) {
            checksum = checksum.wrapping_sub(self.get(index).load().0);
        }
        if checksum == 0 && epoch.is_current() {
            SearchResult::Exhausted { free_cores }
        } else {
            SearchResult::Changed
        }
    }

    /// Passes cores along the ring to shard `target`, from the shards that a search found. The
    /// farthest gives half of its cores, so that the next shortage is far off for both.
    ///
    /// Returns the word of `target` before the last export, and that word with the export imported.
    /// This saves the caller a second cache miss on the donor.
    #[inline]
    pub(super) fn pull(
        &self,
        epoch: Epoch<'_>,
        target: usize,
        distance: usize,
        missing_cores: u32,
    ) -> Option<(ShardWord, ShardWord)> {
        let mut index = (target + self.len() - distance) % self.len();
        let (mut min_cores, mut last_transfer) = (missing_cores, None);
        while index != target {
            let next_index = self.get_next_index(index);
            let is_exported = self.try_update(epoch, index, |word| {
                let word = self.import(epoch, index, word);
                let recipient = self.get(next_index).load();
                let free_cores = word.get_free_cores();
                let cores = min_cores.clamp(free_cores / 2, free_cores);
                let max_cores = MAX_TRANSFER - word.count_pending_exports(recipient);
                let donor = word.export(cores.min(max_cores));
                last_transfer = Some((donor, recipient));
                Some(donor)
            });
            last_transfer = last_transfer.filter(|_| is_exported);
            (index, min_cores) = (next_index, u32::MAX);
        }
        let (donor, word) = last_transfer?;
        Some((
            word,
            word.import(donor, self.get_initial_cores(epoch, target, word)),
        ))
    }

    /// Returns the free cores of an epoch in which no shard is cached or can change.
    pub(super) fn sum_frozen(&self, epoch: Epoch<'_>) -> u32 {
        let count_cores = |index| {
            let word = self.import(epoch, index, self.get(index).load());
            word.get_free_cores()
        };
        (0..self.len()).map(count_cores).sum()
    }
}
