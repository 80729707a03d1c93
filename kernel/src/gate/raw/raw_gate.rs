//! The state that a gate's handles, permits and tickets all point to, and the changes of mode that
//! any thread may have to complete before it can use that state.

use crate::gate::limits::{AtomicLimits, Limits};
use crate::gate::options::QueuePolicy;
use crate::gate::policy::IndexPool;
use crate::gate::queue::{QueueView, TicketNumber, WaiterQueue};
use crate::gate::shard::{Epoch, Shards};
use crate::gate::state_word::{AtomicStateWord, Mode, StateWord};
use crate::sync::{ArcRef, Lazy};
use crate::time::{Clock, Nanos, TimerRegistration};

/// A borrowed or counted reference to a gate.
pub(in crate::gate) type GateRef<'gate> = ArcRef<'gate, RawGate>;

/// What is fixed when a gate is built.
#[derive(Clone, Debug)]
pub(in crate::gate) struct Settings {
    pub(in crate::gate) clock: Clock,
    pub(in crate::gate) expiry: Nanos,
    pub(in crate::gate) max_queue_limit: u32,
    pub(in crate::gate) policy: QueuePolicy,
    pub(in crate::gate) allows_overtaking: bool,
    pub(in crate::gate) allows_sharding: bool,
}

/// The fields that an admission reads come first, so that it usually touches one cache line.
#[repr(C)]
pub(crate) struct RawGate {
    pub(super) shards: Lazy<Shards>,
    pub(super) state: AtomicStateWord,
    pub(super) limits: AtomicLimits,
    pub(in crate::gate) queue: WaiterQueue,
    pub(in crate::gate) settings: Settings,
    pub(super) timer: TimerRegistration,
    pub(super) indexes: Lazy<IndexPool>,
    /// The callers that wait for the gate to become idle.
    pub(super) idle_waiters: Lazy<WaiterQueue>,
}

/// A state word, with the limits that are in effect for it.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) word: StateWord,
    pub(super) limits: Limits,
}

impl State {
    /// The word must be neither sharded nor merging.
    #[inline]
    pub(super) fn get_free_cores(self) -> u32 {
        self.limits.get_free_cores(self.word.get_in_use())
    }
}

impl RawGate {
    #[inline]
    pub(in crate::gate) fn new(ceiling: u32, queue_limit: u32, settings: Settings) -> Self {
        Self {
            shards: Lazy::new(),
            state: AtomicStateWord::new(),
            limits: AtomicLimits::new(ceiling),
            queue: WaiterQueue::new(queue_limit),
            settings,
            timer: TimerRegistration::new(),
            indexes: Lazy::new(),
            idle_waiters: Lazy::new(),
        }
    }

    /// Returns the state at one instant of the call, after merging the shards and putting pending
    /// limits into effect.
    #[inline]
    pub(super) fn load_state(&self) -> State {
        // A retry means that a merge or a resize has advanced, or that a job was granted.
        loop {
            let previous_word = self.state.load();
            let limits = self.limits.load();
            let word = self.state.load();
            if word.is_in(Mode::Sharded) || word.is_in(Mode::Merging) {
                self.merge_shards(word);
            } else if limits.is_pending() {
                self.apply_limits(word, limits);
            } else if word.has_same_version(previous_word) {
                return State { word, limits };
            }
        }
    }

    /// Returns the state if the gate is in `mode`, without merging shards or applying limits.
    /// Returns `None` also if limits are pending, or the word changes during the call.
    #[inline]
    pub(super) fn load_state_in(&self, mode: Mode) -> Option<State> {
        let word = Some(self.state.load()).filter(|word| word.is_in(mode))?;
        let limits = self.limits.load();
        (!limits.is_pending() && self.state.load() == word).then_some(State { word, limits })
    }

    #[inline]
    pub(super) fn get_epoch(&self, word: StateWord) -> Epoch<'_> {
        Epoch {
            state: &self.state,
            word,
        }
    }

    #[inline]
    pub(super) fn has_idle_waiters(&self) -> bool {
        (self.idle_waiters.get()).is_some_and(|queue| !queue.load_counter().is_empty())
    }

    /// Refreshes `view`, and hides from it the job that was granted last.
    pub(super) fn refresh_view(&self, view: &mut QueueView<'_>) {
        let word = self.state.load();
        view.refresh();
        view.mark_granted_job(word);
    }

    /// Tries once to put pending `limits` into effect.
    #[cold]
    fn apply_limits(&self, word: StateWord, limits: Limits) {
        // Restamping after another thread has done so would only fail other threads' commits.
        if self.limits.load() == limits && self.try_restamp(word, word) {
            self.limits.clear_pending(limits);
        }
    }

    /// Replaces `current` with `new` under a stamp that no other word has had.
    pub(super) fn try_restamp(&self, current: StateWord, new: StateWord) -> bool {
        if current.get_granted_stamp().is_some() {
            QueueView::load(&self.queue).mark_granted_job(current);
        }
        let ticket = TicketNumber::new(self.queue.skip_sequence(), 0);
        self.state.try_commit(current, new.with_stamp(ticket.0))
    }

    /// Moves the free cores into the shards, if no job is queued.
    #[cold]
    pub(super) fn open_shards(&self) {
        let idle_word = self.state.load();
        let limits = self.limits.load();
        if !(self.settings.allows_sharding
            && idle_word.is_in(Mode::Idle)
            && limits.allows_admission())
        {
            return;
        }
        let usable_cores = limits.get_share();
        let shards = self.shards.get_or_init(|| Shards::new(usable_cores));
        shards.reset(&self.state, idle_word);
        let sequence = self.queue.skip_sequence();
        let mut word = idle_word;
        // A retry means that another thread admitted or released.
        while word.has_same_version(idle_word)
            && word.get_in_use() <= usable_cores
            && let Err(current) =
                (self.state).compare_exchange(word, word.to_sharded(sequence, usable_cores))
        {
            word = current;
        }
    }

    /// Ends the epoch of `word`, whether or not another thread has started to.
    #[cold]
    fn merge_shards(&self, word: StateWord) {
        let merging = word.with_mode(Mode::Merging);
        if word == merging || self.state.try_commit(word, merging) {
            let shards = self.shards.get().expect("the shards were opened");
            let free_cores = shards.freeze(self.get_epoch(merging));
            // If another thread has finished first, the sum is stale and this fails.
            self.try_restamp(merging, merging.to_merged(free_cores));
        }
    }
}
