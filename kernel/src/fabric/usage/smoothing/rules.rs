//! The optional rules of smoothing.

use crate::fabric::error::{SetupError, check_at_most};
use crate::fabric::usage::core_time::CoreTime;

/// Capacity overage: when the 10-minute load exceeds 100%, all carry-forward is billed at
/// [three times the list price](crate::fabric::OVERAGE_PRICE_MULTIPLIER) and set to zero. Nothing
/// is throttled until the threshold is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct Overage {
    /// Billing stops, and throttling resumes, while the overage of the last 24 hours is at least
    /// this percentage of 24 hours of the SKU's CU.
    pub threshold_percent: u32,
}

impl Default for Overage {
    /// Fabric's threshold of 25%.
    fn default() -> Self {
        Self {
            threshold_percent: 25,
        }
    }
}

/// Surge protection: two thresholds on the [24-hour load](crate::fabric::Throttling::load_24_hours).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct SurgeProtection {
    /// New jobs are refused once the load reaches this percentage, from 1 to 100.
    pub rejection_percent: u32,
    /// Refusals end once the load is below this percentage, from 1 to `rejection_percent`.
    pub recovery_percent: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SmoothingRules {
    pub(crate) overage: Option<Overage>,
    pub(crate) surge_protection: Option<SurgeProtection>,
    pub(crate) tracks_throttling: bool,
    /// The usage of other workloads in each timepoint.
    pub(crate) background_usage: CoreTime,
}

impl SmoothingRules {
    pub(crate) fn validate(self) -> Result<Self, SetupError> {
        if self
            .overage
            .is_some_and(|overage| overage.threshold_percent == 0)
        {
            return Err(SetupError::Zero("threshold_percent"));
        }
        if let Some(surge) = self.surge_protection {
            check_at_most("rejection_percent", surge.rejection_percent, 100)?;
            check_at_most(
                "recovery_percent",
                surge.recovery_percent,
                surge.rejection_percent,
            )?;
            if surge.recovery_percent == 0 {
                return Err(SetupError::Zero("recovery_percent"));
            }
        }
        Ok(self)
    }

    /// Returns `true` if a rule depends on the load at every timepoint.
    pub(super) fn needs_each_timepoint(&self) -> bool {
        self.overage.is_some() || self.surge_protection.is_some() || self.tracks_throttling
    }
}
