//! The arithmetic of spreading usage over timepoints and paying it.

use super::window::{Run, TIMEPOINTS, Window};

/// VCore-nanoseconds times 2,880: one unit for each timepoint that usage is spread over. Sums in
/// this unit need no division, so they accumulate no rounding error.
pub(super) type ScaledNanos = i128;

pub(super) const SCALE: ScaledNanos = TIMEPOINTS as ScaledNanos;

/// The unpaid usage of all closed timepoints.
#[derive(Clone, Debug, Default)]
pub(super) struct Balance {
    pub(super) window: Window,
    /// What is due in the open timepoint: a 2,880th of everything in the window.
    pub(super) due: ScaledNanos,
    /// What is due in the open timepoint and all later ones.
    spread: ScaledNanos,
    /// What was due in earlier timepoints and exceeded their budgets.
    pub(super) carry_forward: ScaledNanos,
}

impl Balance {
    /// Closes `count` timepoints that each had `usage`, and each pay up to `budget`. It takes one
    /// step for each run that leaves the window, whatever `count` is.
    pub(super) fn advance_window(&mut self, usage: u64, count: u64, budget: ScaledNanos) {
        let mut timepoints = count.min(TIMEPOINTS);
        let beyond_window = count - timepoints;
        while timepoints > 0 {
            let removed = self.window.slide(Run { usage, timepoints });
            self.apply_budget(usage, removed, budget);
            timepoints -= removed.timepoints;
        }
        if beyond_window > 0 {
            // The window now holds only `usage`, so what leaves it equals what enters.
            let timepoints = beyond_window;
            self.apply_budget(usage, Run { usage, timepoints }, budget);
        }
    }

    /// Pays the timepoints in which `removed` leaves the window and `usage` enters it.
    ///
    /// In each, `carry_forward = max(0, carry_forward + due - budget)`, and `due` then changes by a
    /// constant step. The result is the running sum of `due - budget`, less its minimum if negative.
    fn apply_budget(&mut self, usage: u64, removed: Run, budget: ScaledNanos) {
        let count = ScaledNanos::from(removed.timepoints);
        let step = ScaledNanos::from(usage) - ScaledNanos::from(removed.usage);
        if removed.timepoints == 1 {
            self.carry_forward = (self.carry_forward + self.due - budget).max(0);
            self.spread += ScaledNanos::from(usage) * SCALE - self.due;
            self.due += step;
            return;
        }
        let sum_due = |n: ScaledNanos| n * self.due + step * (n * (n - 1) / 2);
        let sum_unpaid = |n: ScaledNanos| sum_due(n) - n * budget;
        // If `due` rises, the minimum is where it reaches the budget. Otherwise it is at an end.
        let minimum_index = if step > 0 {
            ((budget - self.due + step - 1) / step).clamp(0, count)
        } else {
            count
        };
        self.carry_forward = sum_unpaid(count) + self.carry_forward.max(-sum_unpaid(minimum_index));
        self.spread += count * ScaledNanos::from(usage) * SCALE - sum_due(count);
        self.due += count * step;
    }

    pub(super) fn get_owed(&self) -> ScaledNanos {
        self.spread + self.carry_forward
    }

    /// Returns the carry-forward plus the usage already smoothed into the next `timepoints`.
    pub(super) fn compute_owed_within(&self, timepoints: u64) -> ScaledNanos {
        if timepoints == TIMEPOINTS {
            return self.get_owed();
        }
        let mut remaining = ScaledNanos::from(timepoints);
        let mut owed = self.carry_forward + remaining * self.due;
        for run in self.window.iter() {
            // The run's oldest timepoint is not due in `remaining - 1` timepoints, and so on.
            let count = ScaledNanos::from(run.timepoints).min(remaining);
            owed -= ScaledNanos::from(run.usage) * (count * (2 * remaining - count - 1) / 2);
            remaining -= count;
            if remaining == 0 {
                break;
            }
        }
        owed
    }

    /// Returns `true` if the load over the next `timepoints` exceeds 100%.
    pub(super) fn exceeds_budget_within(&self, timepoints: u64, budget: ScaledNanos) -> bool {
        let count = ScaledNanos::from(timepoints);
        let excess = self.carry_forward - count * budget;
        // The first two tests are bounds that usually spare the pass over the window.
        excess > 0
            || excess + count * self.due > 0
                && self.compute_owed_within(timepoints) > count * budget
    }
}
