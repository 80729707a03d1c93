//! Reading, saving and restoring a capacity's usage and debt.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use super::handle::Capacity;
use crate::fabric::billing::Billing;
use crate::fabric::error::SetupError;
use crate::fabric::usage::core_time::{CoreTime, Usage};
use crate::fabric::usage::linear::LinearUsage;
use crate::fabric::usage::reader::MeterKey;
use crate::fabric::usage::smoothing::ledger::Ledger;
use crate::fabric::usage::smoothing::status::{Debt, Throttling};

impl Capacity {
    /// The total [usage](crate::fabric::Workspace::usage) of all workspaces. Its cost does not
    /// depend on their number.
    pub fn usage(&self) -> Usage {
        let state = self.get_state();
        let metered =
            state
                .usage_reader
                .read_usage(MeterKey::Capacity, &state.debt.meter, &state.clock);
        metered + *self.lock_restored_usage()
    }

    /// Returns the usage of every workspace, by name.
    pub fn get_usage_by_workspace(&self) -> BTreeMap<String, Usage> {
        let workspaces = self.0.workspaces.iter();
        workspaces
            .map(|workspace| (workspace.name().to_owned(), workspace.usage()))
            .collect()
    }

    /// Adds saved usage to a workspace, creating it if necessary. The debt does not change: restore
    /// that with [`restore_ledger`](Self::restore_ledger).
    ///
    /// # Errors
    /// Those of [`workspace`](Self::workspace), or the usage is above what any capacity can reach.
    pub fn restore_usage(&self, workspace_name: &str, usage: Usage) -> Result<(), SetupError> {
        let mut restored_usage = self.lock_restored_usage();
        let current_usage = self
            .find_workspace(workspace_name)
            .map(|workspace| workspace.usage());
        if (current_usage.unwrap_or_default() + usage).total() > LinearUsage::MAX_OFFSET {
            return Err(SetupError::UsageTooHigh(workspace_name.to_owned()));
        }
        let meter = &self.workspace(workspace_name)?.get_state().meter;
        let amounts = [
            (Billing::Capacity, usage.capacity),
            (Billing::Autoscale, usage.autoscale),
        ];
        for (billing, amount) in amounts {
            if amount > CoreTime::ZERO {
                meter.add_offset(billing, amount);
            }
        }
        *restored_usage = *restored_usage + usage;
        Ok(())
    }

    fn lock_restored_usage(&self) -> MutexGuard<'_, Usage> {
        self.0
            .restored_usage
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether [smoothing](crate::fabric::CapacityBuilder::smoothing) is on.
    pub fn smooths(&self) -> bool {
        self.get_state().debt.is_enabled()
    }

    /// The smoothing debt. It is zero with smoothing off, and on a capacity that never had a SKU.
    pub fn debt(&self) -> Debt {
        let state = self.get_state();
        state.debt.get_debt(state.read_clock())
    }

    /// Returns the loads, the throttling stage and the overage that follow from the debt.
    pub fn get_throttling(&self) -> Throttling {
        let state = self.get_state();
        state.debt.get_throttling(state.read_clock())
    }

    /// Adds what other replicas or other workloads have used to the smoothing debt. It does not
    /// count in [`usage`](Self::usage).
    pub fn add_remote_usage(&self, used: CoreTime) {
        let state = self.get_state();
        state.debt.charge_usage(state.read_clock(), used);
    }

    /// The smoothing state, with all usage until now.
    pub fn ledger(&self) -> Ledger {
        let state = self.get_state();
        state.debt.save_ledger(state.read_clock())
    }

    /// Replaces the smoothing state, with all usage until now, by one that was saved `age` ago. It
    /// has no effect on a capacity that tracks no [debt](Self::debt).
    pub fn restore_ledger(&self, ledger: Ledger, age: Duration) {
        let state = self.get_state();
        state.debt.restore_ledger(state.read_clock(), &ledger, age);
    }
}
