//! Grants or rejects queued jobs. Any number of threads may dispatch concurrently; there is no
//! dispatcher thread.

use std::mem::ManuallyDrop;

use super::raw_gate::{RawGate, State};
use crate::gate::limits::Limits;
use crate::gate::policy::{IndexPool, PolicyIndex, Selection, memo};
use crate::gate::queue::{OutcomeCode, QueueView, TicketNumber, Waiter};
use crate::gate::state_word::Mode;
use crate::time::ClockReader;

/// What the queue calls for next.
enum Step {
    /// No job is waiting.
    Empty,
    /// Complete this job without cores.
    Reject(TicketNumber, OutcomeCode),
    /// Grant this job if it fits. No other job may pass it.
    Grant {
        ticket: TicketNumber,
        cores: u32,
        selection: Option<Selection>,
    },
}

/// What one call on the gate holds while it works on the queue.
pub(super) struct Dispatcher<'a> {
    gate: &'a RawGate,
    pub(super) view: QueueView<'a>,
    pub(super) clock: ClockReader<'a>,
    /// It goes back to the pool, so this type needs no code to drop it.
    index: Option<ManuallyDrop<Box<PolicyIndex>>>,
}

impl<'a> Dispatcher<'a> {
    #[inline]
    pub(super) fn new(gate: &'a RawGate) -> Self {
        Self {
            gate,
            view: QueueView::new(&gate.queue),
            clock: ClockReader::new(&gate.settings.clock),
            index: None,
        }
    }

    /// Releases `released_cores`, and completes jobs until the queue is empty or its next job does
    /// not fit. Returns the final state, and `false` only if the queue was seen empty.
    pub(super) fn dispatch(&mut self, mut released_cores: u32) -> (State, bool) {
        let gate = self.gate;
        // Each pass completes a job, commits the release, or loses to a thread that changed the
        // state word. After a release, one more pass finds any job that saw the old count.
        loop {
            let State { word, limits } = gate.load_state();
            self.view.refresh();
            self.view.mark_granted_job(word);
            let new_word = word.remove_cores(released_cores);
            let free_cores = limits.get_free_cores(new_word.get_in_use());
            let has_waiters = match self.select_step(limits, free_cores) {
                Step::Reject(ticket, outcome) => {
                    if gate.limits.load() == limits {
                        self.view.complete(ticket, outcome);
                    }
                    continue;
                }
                Step::Grant {
                    ticket,
                    cores,
                    selection,
                } if cores <= free_cores => {
                    let word_after = new_word.with_grant(ticket.0, cores);
                    if gate.state.try_commit(word, word_after) {
                        let is_delivered = self.deliver_grant(ticket, selection);
                        if is_delivered && cores == free_cores {
                            // No job fits, and whoever frees cores next will dispatch.
                            return (
                                State {
                                    word: word_after,
                                    limits,
                                },
                                true,
                            );
                        }
                        released_cores = if is_delivered { 0 } else { cores };
                    }
                    continue;
                }
                Step::Grant {
                    ticket, selection, ..
                } => {
                    if selection.is_some() {
                        memo::record_next_job(&self.view, ticket);
                    }
                    true
                }
                Step::Empty => false,
            };
            let new_word = match has_waiters || gate.has_idle_waiters() {
                true => new_word.with_mode(Mode::Queued),
                false => new_word,
            };
            if new_word == word || gate.state.try_commit(word, new_word) {
                if std::mem::take(&mut released_cores) > 0 {
                    continue;
                }
                if !has_waiters {
                    self.finish_empty(new_word.get_in_use());
                }
                return (
                    State {
                        word: new_word,
                        limits,
                    },
                    has_waiters,
                );
            }
        }
    }

    #[inline(always)]
    fn select_step(&mut self, limits: Limits, free_cores: u32) -> Step {
        let Some(oldest) = self.view.find_oldest() else {
            return Step::Empty;
        };
        let step = if limits.is_closed() {
            return Step::Reject(oldest.ticket, OutcomeCode::CLOSED);
        } else if self.is_overdue(&oldest, free_cores) {
            return Step::Reject(oldest.ticket, OutcomeCode::EXPIRED);
        } else if self.view.get_counter().needs_policy() {
            self.select_by_policy(free_cores)
        } else {
            Step::Grant {
                ticket: oldest.ticket,
                cores: oldest.attributes.cores,
                selection: None,
            }
        };
        match step {
            Step::Grant { ticket, cores, .. } if cores > limits.get_ceiling() => Step::Reject(
                ticket,
                OutcomeCode::from_exceeded_ceiling(limits.get_ceiling()),
            ),
            step => step,
        }
    }

    /// A job that fits is judged by a reading of the clock that follows its selection. It may be
    /// next only because the jobs before it have expired since an earlier reading.
    #[inline(always)]
    fn is_overdue(&mut self, job: &Waiter, free_cores: u32) -> bool {
        if job.attributes.cores <= free_cores {
            self.clock.discard_reading();
        }
        self.clock.has_reached(job.attributes.deadline)
    }

    #[inline(never)]
    fn select_by_policy(&mut self, free_cores: u32) -> Step {
        self.synchronize_index();
        let index = self.index.as_mut().expect("the index was just taken");
        if let Some((deadline, ticket)) = index.peek_deadline(&self.view)
            && self.clock.has_reached(deadline)
        {
            return Step::Reject(ticket, OutcomeCode::EXPIRED);
        }
        let Some(selection) = index.select_next(&self.view, &self.gate.settings.clock) else {
            return Step::Empty;
        };
        if selection.cores <= free_cores
            && let Some(job) = self.view.load_waiter(selection.ticket)
            && self.is_overdue(&job, free_cores)
        {
            return Step::Reject(job.ticket, OutcomeCode::EXPIRED);
        }
        Step::Grant {
            ticket: selection.ticket,
            cores: selection.cores,
            selection: Some(selection),
        }
    }

    #[inline(always)]
    fn deliver_grant(&mut self, ticket: TicketNumber, selection: Option<Selection>) -> bool {
        match (&mut self.index, selection) {
            (Some(index), Some(selection)) => index.record_grant(selection),
            _ => {
                self.view.advance_head(ticket);
                self.view.prefetch_behind(ticket);
            }
        }
        self.view.deliver_grant(ticket)
    }

    #[inline]
    fn finish_empty(&mut self, in_use: u32) {
        if let Some(indexes) = self.gate.indexes.get() {
            self.return_index();
            indexes.shrink();
        }
        if in_use == 0
            && let Some(idle_waiters) = self.gate.idle_waiters.get()
        {
            let view = QueueView::load(idle_waiters);
            for waiter in view.iter_waiters(0) {
                view.complete(waiter.ticket, OutcomeCode::GRANTED);
            }
        }
    }

    /// Returns a policy index that lists every job in the view.
    pub(super) fn synchronize_index(&mut self) -> (&mut PolicyIndex, &QueueView<'a>) {
        let gate = self.gate;
        let take_index = || (gate.indexes.get_or_init(IndexPool::new)).take(gate.settings.policy);
        let index = self
            .index
            .get_or_insert_with(|| ManuallyDrop::new(take_index()));
        if index.is_newer_than(&self.view) {
            // The index lists jobs that the view cannot reach, and would take them to have left.
            self.view.refresh();
        }
        index.synchronize(&self.view);
        (index, &self.view)
    }

    #[inline]
    pub(super) fn return_index(&mut self) {
        if let Some(index) = self.index.take() {
            self.gate
                .indexes
                .get_or_init(IndexPool::new)
                .put(ManuallyDrop::into_inner(index));
        }
    }
}

impl Drop for Dispatcher<'_> {
    #[inline]
    fn drop(&mut self) {
        self.return_index();
    }
}
