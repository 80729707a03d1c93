//! Charges the other replicas' usage to this replica's smoothing ledger.
//!
//! All amounts are usage under capacity billing. `own_usage` is this process's since it joined.

use std::time::SystemTime;

use crate::fabric::{Capacity, CoreTime};
use crate::fleet::records::SavedLedger;

#[derive(Default)]
pub struct RemoteUsage {
    /// `own_usage` when the fleet's ledger was last restored.
    own_usage_at_restore: CoreTime,
    /// The usage that the local ledger includes, other than this process's since that restore.
    charged_usage: CoreTime,
}

impl RemoteUsage {
    pub fn build_saved_ledger(&self, capacity: &Capacity, own_usage: CoreTime) -> SavedLedger {
        SavedLedger {
            saved_at: SystemTime::now(),
            included_usage: self.charged_usage
                + own_usage.saturating_sub(self.own_usage_at_restore),
            ledger: capacity.ledger(),
        }
    }

    /// Replaces the local ledger by the fleet's, before each new lease. Otherwise usage that the
    /// fleet has paid off in this replica's absence would be charged to it at once.
    pub fn restore_ledger(&mut self, capacity: &Capacity, saved: SavedLedger, own_usage: CoreTime) {
        self.skip_usage(saved.included_usage, own_usage);
        capacity.restore_ledger(saved.ledger, saved.saved_at.elapsed().unwrap_or_default());
    }

    /// Keeps the local ledger, and treats `fleet_usage` as already charged to it.
    pub fn skip_usage(&mut self, fleet_usage: CoreTime, own_usage: CoreTime) {
        (self.charged_usage, self.own_usage_at_restore) = (fleet_usage, own_usage);
    }

    /// Charges the increase of `fleet_usage`, of which at most `max_own_usage` is this process's.
    pub fn charge_usage(
        &mut self,
        capacity: &Capacity,
        fleet_usage: CoreTime,
        max_own_usage: CoreTime,
    ) {
        let increase = (fleet_usage + self.own_usage_at_restore)
            .saturating_sub(max_own_usage + self.charged_usage);
        if increase > CoreTime::ZERO {
            self.charged_usage += increase;
            capacity.add_remote_usage(increase);
        }
    }
}
