//! The smoothing state and its rules, with no clock and no threads.

use std::time::Duration;

use super::balance::{Balance, SCALE, ScaledNanos};
use super::rules::SmoothingRules;
use super::status::{Throttling, ThrottlingStage};
use super::window::{Run, TIMEPOINTS, Window};
use crate::fabric::usage::core_time::CoreTime;

/// The timepoints over which the load determines each stage.
const STAGE_PERIODS: [(ThrottlingStage, u64); 3] = [
    (ThrottlingStage::InteractiveDelay, 20),
    (ThrottlingStage::InteractiveRejection, 120),
    (ThrottlingStage::BackgroundRejection, TIMEPOINTS),
];

/// Returns what a capacity of `base_vcores` pays in one timepoint.
fn compute_timepoint_budget(base_vcores: u32) -> ScaledNanos {
    CoreTime::of(base_vcores, Ledger::TIMEPOINT).as_nanos() as ScaledNanos * SCALE
}

/// Returns `percent` of what 24 hours of `budget` pay.
fn compute_daily_fraction(budget: ScaledNanos, percent: u32) -> ScaledNanos {
    budget * ScaledNanos::from(TIMEPOINTS) * ScaledNanos::from(percent) / 100
}

/// Returns the overage of 24 hours, in VCore-nanoseconds, at which billing stops. 0 if it is off.
fn compute_overage_threshold(budget: ScaledNanos, rules: &SmoothingRules) -> u128 {
    rules.overage.map_or(0, |overage| {
        unscale(compute_daily_fraction(budget, overage.threshold_percent)).as_nanos()
    })
}

/// One timepoint holds at most 2^64 VCore-nanoseconds, or five million VCore-hours.
fn clamp_to_timepoint(usage: CoreTime) -> u64 {
    u64::try_from(usage.as_nanos()).unwrap_or(u64::MAX)
}

fn unscale(amount: ScaledNanos) -> CoreTime {
    CoreTime::from_nanos((amount / SCALE) as u128)
}

/// What has been billed as overage.
#[derive(Clone, Debug, Default)]
pub(super) struct OverageHistory {
    pub(super) window: Window,
    /// The sum of `window`.
    last_day: u128,
    pub(super) total: CoreTime,
}

impl OverageHistory {
    /// Returns the timepoints until `last_day` is below `threshold`, if nothing more is billed.
    fn count_timepoints_at_threshold(&self, threshold: u128) -> u64 {
        let (mut last_day, mut count) = (self.last_day, 0);
        for run in self.window.iter() {
            let Some(excess) = last_day.checked_sub(threshold) else {
                break;
            };
            let needed = excess
                .checked_div(run.usage.into())
                .map_or(u128::MAX, |count| count + 1);
            let removed = needed.min(run.timepoints.into());
            last_day -= removed * u128::from(run.usage);
            count += removed as u64;
        }
        count
    }

    /// Appends `count` timepoints that each billed `usage`.
    pub(super) fn advance_window(&mut self, usage: u64, count: u64) {
        let mut timepoints = count.min(TIMEPOINTS);
        while timepoints > 0 {
            let removed = self.window.slide(Run { usage, timepoints });
            self.last_day += u128::from(usage) * u128::from(removed.timepoints);
            self.last_day -= u128::from(removed.usage) * u128::from(removed.timepoints);
            timepoints -= removed.timepoints;
        }
    }
}

/// A capacity's smoothing state, which can be saved and restored into another capacity.
///
/// See [`Capacity::ledger`](crate::fabric::Capacity::ledger). With feature `serde` it serializes as
/// at most 2,880 pairs of numbers, and as many again for overage. Deserialization fails on values
/// that no capacity can reach.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(super) balance: Balance,
    /// The usage so far in the open timepoint.
    pub(super) open_usage: u64,
    pub(super) overage: OverageHistory,
    pub(super) is_surge_protection_active: bool,
    /// The timepoints at or above each of [`STAGE_PERIODS`]. They are not serialized.
    throttled_timepoints: [u64; 3],
}

impl Ledger {
    /// The interval in which usage is spread and paid.
    pub(crate) const TIMEPOINT: Duration = Duration::from_secs(30);

    /// Adds usage to the open timepoint.
    pub(super) fn charge_usage(&mut self, usage: CoreTime) {
        self.open_usage = self.open_usage.saturating_add(clamp_to_timepoint(usage));
    }

    /// Closes the open timepoint and `count - 1` more, throughout which `running_cores` ran.
    pub(super) fn close_timepoints(
        &mut self,
        count: u64,
        running_cores: u32,
        base_vcores: u32,
        rules: &SmoothingRules,
    ) {
        let Some(later_count) = count.checked_sub(1) else {
            return;
        };
        let budget = compute_timepoint_budget(base_vcores);
        self.charge_usage(rules.background_usage);
        let first_usage = std::mem::take(&mut self.open_usage);
        let later_usage = CoreTime::of(running_cores, Self::TIMEPOINT) + rules.background_usage;
        self.close_run(first_usage, 1, budget, rules);
        self.close_run(clamp_to_timepoint(later_usage), later_count, budget, rules);
    }

    fn close_run(&mut self, usage: u64, count: u64, budget: ScaledNanos, rules: &SmoothingRules) {
        if !rules.needs_each_timepoint() {
            return self.balance.advance_window(usage, count, budget);
        }
        let mut closed_count = 0;
        while closed_count < count {
            let is_window_uniform = closed_count >= TIMEPOINTS;
            let step = self.count_stable_timepoints(usage, is_window_uniform, budget, rules);
            let step = step.clamp(1, count - closed_count);
            self.balance.advance_window(usage, step, budget);
            self.apply_rules(step, budget, rules);
            closed_count += step;
        }
    }

    /// Returns a number of timepoints of `usage` over which no rule's result changes.
    fn count_stable_timepoints(
        &self,
        usage: u64,
        is_window_uniform: bool,
        budget: ScaledNanos,
        rules: &SmoothingRules,
    ) -> u64 {
        let headroom = budget - self.balance.due;
        let is_within_budget = self.balance.carry_forward == 0 && headroom >= 0;
        let stays_overdrawn = headroom <= 0
            && (rules.overage.is_none() || budget == 0)
            && self.balance.exceeds_budget_within(TIMEPOINTS, budget);
        if is_window_uniform && (is_within_budget || stays_overdrawn) {
            u64::MAX
        } else if is_within_budget && rules.surge_protection.is_none() {
            // Each timepoint raises `due` by at most `usage`.
            let count = headroom.checked_div(usage.into());
            count.map_or(u64::MAX, |count| count.try_into().unwrap_or(u64::MAX))
        } else {
            1
        }
    }

    /// Applies the rules at the end of `count` timepoints that had the same result.
    fn apply_rules(&mut self, count: u64, budget: ScaledNanos, rules: &SmoothingRules) {
        if rules.overage.is_some() {
            let mut billed = CoreTime::ZERO;
            if self.is_overage_available(budget, rules)
                && self
                    .balance
                    .exceeds_budget_within(STAGE_PERIODS[0].1, budget)
            {
                billed = unscale(std::mem::take(&mut self.balance.carry_forward));
            }
            self.overage.total += billed;
            self.overage.advance_window(0, count - 1);
            self.overage.advance_window(clamp_to_timepoint(billed), 1);
        }
        self.evaluate_surge_protection(budget, rules);
        if rules.tracks_throttling {
            let stage = self.compute_stage(budget, rules);
            for total in &mut self.throttled_timepoints[..stage as usize] {
                *total += count;
            }
        }
    }

    pub(super) fn update_surge_protection(&mut self, base_vcores: u32, rules: &SmoothingRules) {
        self.evaluate_surge_protection(compute_timepoint_budget(base_vcores), rules);
    }

    fn evaluate_surge_protection(&mut self, budget: ScaledNanos, rules: &SmoothingRules) {
        self.is_surge_protection_active = rules.surge_protection.is_some_and(|surge| {
            let percent = match self.is_surge_protection_active {
                true => surge.recovery_percent,
                false => surge.rejection_percent,
            };
            self.balance.get_owed() >= compute_daily_fraction(budget, percent).max(1)
        });
    }

    /// Returns `true` if overage is on and below its threshold, which suspends throttling.
    fn is_overage_available(&self, budget: ScaledNanos, rules: &SmoothingRules) -> bool {
        self.overage.last_day < compute_overage_threshold(budget, rules)
    }

    fn compute_stage(&self, budget: ScaledNanos, rules: &SmoothingRules) -> ThrottlingStage {
        if self.is_overage_available(budget, rules) {
            return ThrottlingStage::None;
        }
        let mut periods = STAGE_PERIODS.into_iter().rev();
        let exceeded =
            periods.find(|&(_, period)| self.balance.exceeds_budget_within(period, budget));
        exceeded.map_or(ThrottlingStage::None, |(stage, _)| stage)
    }

    pub(super) fn compute_throttling(
        &self,
        base_vcores: u32,
        rules: &SmoothingRules,
    ) -> Throttling {
        let budget = compute_timepoint_budget(base_vcores);
        let [load_10_minutes, load_60_minutes, load_24_hours] =
            STAGE_PERIODS.map(
                |(_, period)| match self.balance.compute_owed_within(period) {
                    0 => 0.0,
                    owed => owed as f64 / (budget * ScaledNanos::from(period)) as f64,
                },
            );
        let times = self.throttled_timepoints;
        let times = times.map(|count| Duration::from_secs(count * Self::TIMEPOINT.as_secs()));
        Throttling {
            stage: self.compute_stage(budget, rules),
            load_10_minutes,
            load_60_minutes,
            load_24_hours,
            carry_forward: unscale(self.balance.carry_forward),
            surge_protection_active: self.is_surge_protection_active,
            overage: self.overage.total,
            interactive_delay_time: times[0],
            interactive_rejection_time: times[1],
            background_rejection_time: times[2],
        }
    }

    /// Returns all unpaid usage, as of the last closed timepoint.
    pub(super) fn get_owed(&self) -> CoreTime {
        unscale(self.balance.get_owed())
    }

    /// Returns the smoothed usage that is due in the open timepoint.
    pub(super) fn get_due(&self) -> CoreTime {
        unscale(self.balance.due)
    }

    /// Returns the timepoints until refusals for debt end, if only `uncharged` is used besides.
    /// A debt that large makes every timepoint pay its full budget. `base_vcores` is positive.
    pub(super) fn count_overdrawn_timepoints(
        &self,
        base_vcores: u32,
        uncharged: CoreTime,
        rules: &SmoothingRules,
    ) -> u64 {
        let budget = compute_timepoint_budget(base_vcores);
        let excess = self.balance.get_owed() - budget * ScaledNanos::from(TIMEPOINTS);
        if excess <= 0 {
            return 0;
        }
        // The open timepoint's usage is added to the debt when it closes.
        let pending = ScaledNanos::from(self.open_usage) + uncharged.as_nanos() as ScaledNanos;
        let count =
            u64::try_from((excess + pending * SCALE + budget - 1) / budget).unwrap_or(u64::MAX);
        match compute_overage_threshold(budget, rules) {
            0 => count,
            threshold => count.min(self.overage.count_timepoints_at_threshold(threshold)),
        }
    }
}
