//! The stored form of a [`Ledger`]: format 1.
//!
//! It holds only independent values, so none can contradict another. The keys for overage and surge
//! protection are omitted unless they are in use, and a reader that does not know them ignores them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::balance::ScaledNanos;
use super::ledger::Ledger;
use super::window::{TIMEPOINTS, Window};
use crate::fabric::usage::core_time::CoreTime;

/// Above any reachable debt, and far from overflow.
const MAX_CARRY_FORWARD: u128 = 1 << 120;

/// The usage in each timepoint and the number of such timepoints, oldest first.
type SavedRuns = Vec<(u64, u16)>;

#[derive(Serialize, Deserialize)]
struct SavedLedger {
    runs: SavedRuns,
    #[serde(rename = "carried_shares")]
    carry_forward: u128,
    #[serde(rename = "open")]
    open_usage: u128,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overage: Option<SavedOverage>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    surge_protection_active: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedOverage {
    runs: SavedRuns,
    total: CoreTime,
}

fn save_runs(window: &Window) -> SavedRuns {
    window
        .iter()
        .map(|run| (run.usage, run.timepoints as u16))
        .collect()
}

fn check_range<E: de::Error>(name: &str, value: u128, max: u128) -> Result<(), E> {
    if value > max {
        return Err(E::custom(format!(
            "invalid ledger: {name} is {value}, above the maximum of {max}"
        )));
    }
    Ok(())
}

fn check_runs<E: de::Error>(runs: &SavedRuns) -> Result<(), E> {
    let timepoints = runs.iter().map(|&(_, count)| u128::from(count)).sum();
    check_range(
        "the number of timepoints in `runs`",
        timepoints,
        TIMEPOINTS.into(),
    )
}

impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let overage = (self.overage.total > CoreTime::ZERO).then(|| SavedOverage {
            runs: save_runs(&self.overage.window),
            total: self.overage.total,
        });
        let saved = SavedLedger {
            runs: save_runs(&self.balance.window),
            carry_forward: self.balance.carry_forward as u128,
            open_usage: self.open_usage.into(),
            overage,
            surge_protection_active: self.is_surge_protection_active,
        };
        saved.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = SavedLedger::deserialize(deserializer)?;
        check_range("`carried_shares`", saved.carry_forward, MAX_CARRY_FORWARD)?;
        check_range("`open`", saved.open_usage, u64::MAX.into())?;
        check_runs(&saved.runs)?;

        let mut ledger = Self::default();
        for (usage, count) in saved.runs {
            ledger.balance.advance_window(usage, count.into(), 0);
        }
        ledger.balance.carry_forward = saved.carry_forward as ScaledNanos;
        ledger.open_usage = saved.open_usage as u64;
        ledger.is_surge_protection_active = saved.surge_protection_active;
        if let Some(overage) = saved.overage {
            check_runs(&overage.runs)?;
            for (usage, count) in overage.runs {
                ledger.overage.advance_window(usage, count.into());
            }
            ledger.overage.total = overage.total;
        }
        Ok(ledger)
    }
}
