//! Acquiring free cores and releasing them: in the thread's cache, its shard, or the state word.
//!
//! `try_acquire` and `release` inline only the cache's path. With more, the compiler stops inlining
//! their caller and the permit's destructor, which doubles the cost of a job.

use super::dispatch::Dispatcher;
use super::raw_gate::{RawGate, State};
use crate::gate::errors::Refused;
use crate::gate::shard::{LocalShard, ShardResult};
use crate::gate::state_word::{MAX_CORES, Mode, StateWord, is_available};
use crate::sync::sample_usage;

/// The result of an attempt to acquire cores without waiting.
pub(super) enum AcquireResult {
    Acquired,
    /// The cores were not available in this state.
    Rejected(State),
}

impl RawGate {
    /// Acquires `cores` without waiting. The caller returns them with [`Self::release`].
    #[inline(always)]
    pub(crate) fn try_acquire(&self, cores: u32) -> Result<(), Refused> {
        self.try_acquire_more(cores, 0)
    }

    /// Acquires `cores` for a job that already holds `held_cores`.
    #[inline(always)]
    pub(in crate::gate) fn try_acquire_more(
        &self,
        cores: u32,
        held_cores: u32,
    ) -> Result<(), Refused> {
        if self.try_acquire_local(cores) {
            return Ok(());
        }
        self.try_acquire_shared(cores, held_cores)
    }

    #[inline(never)]
    fn try_acquire_shared(&self, cores: u32, held_cores: u32) -> Result<(), Refused> {
        match self.attempt_acquire_on_word(cores) {
            Some(AcquireResult::Acquired) => Ok(()),
            Some(AcquireResult::Rejected(state)) => {
                Err(self.describe_refusal(state, cores, held_cores))
            }
            None => self.try_acquire_slow(cores, held_cores),
        }
    }

    /// Acquires `cores` if that is cheap. It never overtakes, and `false` is not a refusal.
    #[inline(always)]
    pub(crate) fn try_acquire_fast(&self, cores: u32) -> bool {
        self.try_acquire_local(cores)
            || matches!(
                self.attempt_acquire_on_word(cores),
                Some(AcquireResult::Acquired)
            )
    }

    #[inline(always)]
    fn get_local_shard(&self) -> Option<LocalShard<'_>> {
        self.shards.get()?.get_local()
    }

    #[inline(always)]
    fn try_acquire_local(&self, cores: u32) -> bool {
        let Some(local) = self.get_local_shard() else {
            return false;
        };
        local.try_acquire_cached(cores) || self.try_acquire_on_shard(local, cores)
    }

    #[inline(never)]
    fn try_acquire_on_shard(&self, local: LocalShard<'_>, cores: u32) -> bool {
        local.try_acquire(&self.state, cores)
    }

    /// Makes one attempt on the state word. Returns `None` if that is inconclusive.
    #[inline(always)]
    fn attempt_acquire_on_word(&self, cores: u32) -> Option<AcquireResult> {
        let word = self.state.load();
        if !word.is_in(Mode::Idle) {
            return None;
        }
        let state = State {
            word,
            limits: self.limits.load(),
        };
        if !state.limits.allows_admission() {
            None
        } else if is_available(cores, state.get_free_cores()) {
            // If the limits are newer than `word`, so is the stamp, and this fails.
            self.try_commit_idle(word, cores)
                .then_some(AcquireResult::Acquired)
        } else {
            (self.state.load() == word).then_some(AcquireResult::Rejected(state))
        }
    }

    #[inline(always)]
    fn try_commit_idle(&self, word: StateWord, cores: u32) -> bool {
        let is_acquired = self.state.try_commit(word, word.add_cores(cores));
        if sample_usage(std::ptr::from_ref(self).addr()) {
            self.open_shards();
        }
        is_acquired
    }

    #[inline(never)]
    fn try_acquire_slow(&self, cores: u32, held_cores: u32) -> Result<(), Refused> {
        let allows_overtaking = self.settings.allows_overtaking;
        let result = match self.load_blocked_state() {
            Some(state) if !allows_overtaking || cores > state.get_free_cores() => {
                AcquireResult::Rejected(state)
            }
            _ => self.acquire_or_reject(&mut Dispatcher::new(self), cores, allows_overtaking),
        };
        match result {
            AcquireResult::Acquired => Ok(()),
            AcquireResult::Rejected(state) => Err(self.describe_refusal(state, cores, held_cores)),
        }
    }

    /// Handles every mode. It rejects only on an exact count, after queued jobs have been served.
    #[inline]
    pub(super) fn acquire_or_reject(
        &self,
        dispatcher: &mut Dispatcher<'_>,
        cores: u32,
        allows_overtaking: bool,
    ) -> AcquireResult {
        if let Some(result) = self.acquire_from_shards(cores) {
            return result;
        }
        // A retry means that another thread changed the state word, or that the mode has advanced.
        loop {
            let (state, has_waiters) = dispatcher.dispatch(0);
            let word = state.word;
            if !is_available(cores, state.get_free_cores())
                || state.limits.is_closed()
                || has_waiters && !allows_overtaking
            {
                return AcquireResult::Rejected(state);
            }
            let is_acquired = if has_waiters {
                self.state.try_commit(word, word.add_cores(cores))
            } else if self.has_idle_waiters() {
                // The mode must stay `Queued`, so it cannot show a job that has been queued since.
                dispatcher.view.is_current() && self.state.try_commit(word, word.add_cores(cores))
            } else if word.is_in(Mode::Queued) {
                self.try_restamp(word, word.with_mode(Mode::Draining));
                false
            } else {
                (self.state).try_commit(word, word.add_cores(cores).with_mode(Mode::Idle))
            };
            if is_acquired {
                return AcquireResult::Acquired;
            }
        }
    }

    /// Counts `cores` of a job that is already running elsewhere as in use, even above the ceiling
    /// and ahead of the queue. It fails only if the count would exceed the highest ceiling.
    pub(crate) fn force_acquire(&self, cores: u32) -> Result<(), Refused> {
        // A retry means that another thread changed the state word.
        loop {
            let state = self.load_state();
            if cores > MAX_CORES - state.word.get_in_use() {
                return Err(self.describe_refusal(state, cores, 0));
            } else if self
                .state
                .try_commit(state.word, state.word.add_cores(cores))
            {
                return Ok(());
            }
        }
    }

    /// Returns `None` if the gate is not sharded, or the shards must be merged.
    #[inline]
    fn acquire_from_shards(&self, cores: u32) -> Option<AcquireResult> {
        let State { word, limits } = self.load_state_in(Mode::Sharded)?;
        let free_cores = if limits.validate_request(cores).is_err() {
            // The caller reports the invalid request, whatever is free.
            0
        } else {
            match self.shards.get()?.acquire(self.get_epoch(word), cores) {
                ShardResult::Acquired => return Some(AcquireResult::Acquired),
                ShardResult::Exhausted { free_cores } => free_cores,
                ShardResult::Unresolved => return None,
            }
        };
        let word = word.to_merged(free_cores);
        Some(AcquireResult::Rejected(State { word, limits }))
    }

    /// Releases `cores`, and grants the queued jobs that then fit.
    #[inline(always)]
    pub(crate) fn release(&self, cores: u32) {
        if cores == 0 {
            return;
        }
        match self.get_local_shard() {
            Some(local) if local.try_release_cached(cores) => {}
            Some(local) => self.release_on_shard(local, cores),
            None => self.release_on_word(cores),
        }
    }

    #[inline(never)]
    fn release_on_shard(&self, local: LocalShard<'_>, cores: u32) {
        if !local.try_release(&self.state, cores) {
            self.release_on_word(cores);
        }
    }

    #[inline(never)]
    fn release_on_word(&self, cores: u32) {
        let word = self.state.load();
        if !(word.is_in(Mode::Idle) && self.state.try_commit(word, word.remove_cores(cores))) {
            self.release_slow(cores);
        }
    }

    #[inline(never)]
    fn release_slow(&self, cores: u32) {
        let word = self.state.load();
        let is_released = word.is_in(Mode::Sharded)
            && (self.shards.get())
                .is_some_and(|shards| shards.release(self.get_epoch(word), cores));
        if !is_released {
            Dispatcher::new(self).dispatch(cores);
        }
    }
}
