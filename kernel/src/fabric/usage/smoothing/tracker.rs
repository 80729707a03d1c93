//! Keeps the ledger current without a timer.
//!
//! Every change of the running cores first closes the timepoints that have ended. The cores were
//! therefore constant throughout those, and the meter gives their usage. The state is replaced as a
//! whole by compare-and-swap. Within a timepoint a job reads one word.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::ledger::Ledger;
use super::rules::SmoothingRules;
use super::status::{Debt, Throttling};
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::limits::Limits;
use crate::fabric::sku::Sku;
use crate::fabric::usage::core_time::CoreTime;
use crate::fabric::usage::linear::LinearUsage;
use crate::fabric::usage::meter::Meter;
use crate::sync::AtomicU64;
use crate::time::Nanos;

const TIMEPOINT_NANOS: u64 = Ledger::TIMEPOINT.as_nanos() as u64;

#[derive(Clone)]
struct SmoothingState {
    ledger: Ledger,
    rules: SmoothingRules,
    limits: Limits,
    /// The current SKU, or under custom limits the last one. It pays the debt.
    paying_sku: Option<Sku>,
    is_enabled: bool,
    /// The end of the open timepoint.
    close_time: Nanos,
    /// The part of the meter's reading that the ledger includes.
    charged_usage: CoreTime,
}

impl SmoothingState {
    /// Returns the VCores that pay the debt, or `None` if no debt is tracked.
    fn get_base_vcores(&self) -> Option<u32> {
        let sku = self.paying_sku.filter(|_| self.is_enabled)?;
        Some(sku.base_vcores())
    }

    /// Returns `true` if the debt can refuse jobs. Under other limits it is only paid off.
    fn is_enforced(&self) -> bool {
        self.is_enabled && matches!(self.limits, Limits::Sku(_))
    }

    /// Returns `true` if usage under capacity billing adds to the debt.
    fn is_accruing(&self) -> bool {
        self.is_enabled && self.limits.sku().is_some()
    }

    fn charge_until(&mut self, time: Nanos, usage: LinearUsage) {
        let uncharged = usage.evaluate_at(time).saturating_sub(self.charged_usage);
        if self.is_accruing() {
            self.ledger.charge_usage(uncharged);
        }
        self.charged_usage += uncharged;
    }

    fn close_elapsed_timepoints(&mut self, now: Nanos, meter: &Meter) {
        let Some(overdue_nanos) = now.0.checked_sub(self.close_time.0) else {
            return;
        };
        let (usage, skipped_count) = (meter.read().capacity, overdue_nanos / TIMEPOINT_NANOS);
        let running_cores = usage.get_running_cores();
        self.charge_until(self.close_time, usage);
        self.close_timepoints(1 + skipped_count, running_cores);
        let skipped_time = Nanos(skipped_count * TIMEPOINT_NANOS);
        self.charged_usage += CoreTime::of(running_cores, skipped_time.into());
        let last_close_time = self.close_time.saturating_add(skipped_time);
        self.close_time = last_close_time.saturating_add(Nanos(TIMEPOINT_NANOS));
    }

    fn close_timepoints(&mut self, count: u64, running_cores: u32) {
        if let Some(base_vcores) = self.get_base_vcores() {
            let charged_cores = if self.is_accruing() { running_cores } else { 0 };
            self.ledger
                .close_timepoints(count, charged_cores, base_vcores, &self.rules);
        }
    }

    /// Returns when refusals end, if the capacity is overdrawn. `uncharged` usage delays that.
    fn compute_clear_time(&self, uncharged: CoreTime) -> Option<Nanos> {
        let base_vcores = self.get_base_vcores().filter(|_| self.is_enforced())?;
        let count = self
            .ledger
            .count_overdrawn_timepoints(base_vcores, uncharged, &self.rules);
        let later_nanos = count.checked_sub(1)?.saturating_mul(TIMEPOINT_NANOS);
        Some(self.close_time.saturating_add(Nanos(later_nanos)))
    }

    fn is_surge_protection_active(&self) -> bool {
        self.is_enforced() && self.ledger.is_surge_protection_active
    }

    /// Returns the time until which a job need not read this state.
    fn compute_next_check_time(&self) -> Nanos {
        if self.get_base_vcores().is_none() {
            Nanos::NEVER
        } else if self.is_surge_protection_active()
            || self.compute_clear_time(CoreTime::ZERO).is_some()
        {
            Nanos(0)
        } else {
            self.close_time
        }
    }

    fn compute_debt(&self, now: Nanos, meter: &Meter) -> Debt {
        let Some(base_vcores) = self.get_base_vcores() else {
            return Debt::default();
        };
        let owed = self.ledger.get_owed();
        let owed_nanos = match owed.as_nanos() {
            0 => 0,
            // An F0 never pays what an earlier SKU left.
            nanos => nanos.checked_div(base_vcores.into()).unwrap_or(u128::MAX),
        };
        let usage = meter.read().capacity.evaluate_at(now);
        let clear_time = self.compute_clear_time(usage.saturating_sub(self.charged_usage));
        Debt {
            owed,
            owed_time: Duration::from_nanos(owed_nanos.try_into().unwrap_or(u64::MAX)),
            due_now: self.ledger.get_due(),
            clears_in: clear_time.map(|time| time.saturating_sub(now).into()),
        }
    }

    fn compute_throttling(&self) -> Throttling {
        let Some(base_vcores) = self.get_base_vcores() else {
            return Throttling::default();
        };
        Throttling {
            surge_protection_active: self.is_surge_protection_active(),
            ..self.ledger.compute_throttling(base_vcores, &self.rules)
        }
    }
}

pub(crate) struct DebtTracker {
    /// A copy of [`SmoothingState::compute_next_check_time`].
    next_check_time: AtomicU64,
    state: ArcSwap<SmoothingState>,
    /// The usage of all workspaces. Call [`catch_up`](Self::catch_up) before each update.
    pub(crate) meter: Meter,
}

impl DebtTracker {
    pub(crate) fn new(limits: Limits, is_enabled: bool, rules: SmoothingRules, now: Nanos) -> Self {
        let state = SmoothingState {
            ledger: Ledger::default(),
            rules,
            limits,
            paying_sku: limits.sku(),
            is_enabled,
            close_time: now.saturating_add(Nanos(TIMEPOINT_NANOS)),
            charged_usage: CoreTime::ZERO,
        };
        let meter = Meter::default();
        meter.enable_sharding();
        Self {
            next_check_time: AtomicU64::new(state.compute_next_check_time().0),
            state: ArcSwap::from_pointee(state),
            meter,
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.state.load().is_enabled
    }

    #[inline(always)]
    fn can_skip_check(&self, now: Nanos) -> bool {
        now.0 < self.next_check_time.load(Ordering::Relaxed)
    }

    /// Rejects a new job while the capacity is overdrawn, or surge protection is active.
    #[inline(always)]
    pub(crate) fn check_debt(&self, now: Nanos) -> Result<(), Refusal> {
        if self.can_skip_check(now) {
            return Ok(());
        }
        self.check_debt_slow(now)
    }

    #[cold]
    fn check_debt_slow(&self, now: Nanos) -> Result<(), Refusal> {
        self.catch_up(now);
        let state = self.state.load();
        let debt = state.compute_debt(now, &self.meter);
        if let Some(clears_in) = debt.clears_in {
            let owed = debt.owed_time;
            return Err(Refusal::Overdrawn { owed, clears_in });
        }
        match state.rules.surge_protection {
            Some(surge) if state.is_surge_protection_active() => Err(Refusal::SurgeProtection {
                load_percent: (debt.owed_time.as_secs() * 100 / (24 * 3600)) as u32,
                recovery_percent: surge.recovery_percent,
            }),
            _ => Ok(()),
        }
    }

    /// Closes the timepoints that ended before `now`.
    #[inline(always)]
    pub(crate) fn catch_up(&self, now: Nanos) {
        if !self.can_skip_check(now) {
            self.catch_up_slow(now);
        }
    }

    #[cold]
    fn catch_up_slow(&self, now: Nanos) {
        if now >= self.state.load().close_time {
            self.update_state(now, |_| ());
        }
    }

    pub(crate) fn get_debt(&self, now: Nanos) -> Debt {
        self.catch_up(now);
        self.state.load().compute_debt(now, &self.meter)
    }

    pub(crate) fn get_throttling(&self, now: Nanos) -> Throttling {
        self.catch_up(now);
        self.state.load().compute_throttling()
    }

    /// Time until `now` is paid at the previous rate, and later time at the new one.
    pub(crate) fn configure(&self, now: Nanos, limits: Limits, is_enabled: bool) {
        self.update_state(now, |state| {
            if !state.is_accruing() {
                state.charged_usage = self.meter.read().capacity.evaluate_at(now);
            } else if limits.sku().is_none() {
                state.charge_until(now, self.meter.read().capacity);
            }
            (state.limits, state.is_enabled) = (limits, is_enabled);
            state.paying_sku = limits.sku().or(state.paying_sku);
            match state.get_base_vcores() {
                Some(base_vcores) => state
                    .ledger
                    .update_surge_protection(base_vcores, &state.rules),
                None => state.ledger = Ledger::default(),
            }
        });
    }

    pub(crate) fn charge_usage(&self, now: Nanos, usage: CoreTime) {
        self.update_state(now, |state| {
            if state.is_accruing() {
                state.ledger.charge_usage(usage);
            }
        });
    }

    pub(crate) fn save_ledger(&self, now: Nanos) -> Ledger {
        let mut state = SmoothingState::clone(&self.state.load());
        state.close_elapsed_timepoints(now, &self.meter);
        state.charge_until(now, self.meter.read().capacity);
        state.ledger
    }

    pub(crate) fn restore_ledger(&self, now: Nanos, ledger: &Ledger, age: Duration) {
        self.update_state(now, |state| {
            if let Some(base_vcores) = state.get_base_vcores() {
                state.ledger = ledger.clone();
                state.charged_usage = self.meter.read().capacity.evaluate_at(now);
                state.close_timepoints(Nanos::from(age).0 / TIMEPOINT_NANOS, 0);
                state
                    .ledger
                    .update_surge_protection(base_vcores, &state.rules);
            }
        });
    }

    fn update_state(&self, now: Nanos, modify: impl Fn(&mut SmoothingState)) {
        // A retry inside `rcu` means that another thread replaced the state.
        self.state.rcu(|state| {
            let mut state = SmoothingState::clone(state);
            state.close_elapsed_timepoints(now, &self.meter);
            modify(&mut state);
            state
        });
        // So does a retry here: that thread's check time may have been overwritten by this one.
        loop {
            let state = self.state.load();
            // A thread that overwrites a newer check time acquires the newer state with it.
            self.next_check_time
                .swap(state.compute_next_check_time().0, Ordering::AcqRel);
            if Arc::ptr_eq(&state, &self.state.load()) {
                return;
            }
        }
    }
}
