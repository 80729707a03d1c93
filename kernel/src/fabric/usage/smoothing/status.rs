//! What a capacity reports about its smoothing.

use std::time::Duration;

use crate::fabric::usage::core_time::CoreTime;

/// What a capacity has used and not yet paid for, as of the last 30-second timepoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Debt {
    /// Usage that is spread over future timepoints, or carried forward from past ones.
    pub owed: CoreTime,
    /// The same, as time of the whole capacity. Above 24 hours, new jobs are refused.
    pub owed_time: Duration,
    /// The smoothed usage that is due in the current timepoint.
    pub due_now: CoreTime,
    /// While new jobs are refused: for how long, if nothing more is used.
    pub clears_in: Option<Duration>,
}

/// Fabric's throttling stages, from the mildest. Only the last affects Spark jobs, as they all
/// count as background work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum ThrottlingStage {
    /// No load exceeds 100%.
    #[default]
    None,
    /// The 10-minute load exceeds 100%: the interactive work of other workloads is delayed.
    InteractiveDelay,
    /// The 60-minute load exceeds 100%: the interactive work of other workloads is refused.
    InteractiveRejection,
    /// The 24-hour load exceeds 100%: all new work is refused.
    BackgroundRejection,
}

/// A capacity's throttling state, as of the last 30-second timepoint.
///
/// The load over a period is the carry-forward plus the usage already smoothed into that period,
/// divided by what the SKU pays in it. 1.0 is 100%.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Throttling {
    /// The most severe stage whose load exceeds 100%. It is `None` while overage is below its
    /// threshold.
    pub stage: ThrottlingStage,
    /// The load over the next 20 timepoints.
    pub load_10_minutes: f64,
    /// The load over the next 120 timepoints.
    pub load_60_minutes: f64,
    /// The load over the next 2,880 timepoints.
    pub load_24_hours: f64,
    /// Usage that was due in past timepoints and exceeded what they paid.
    pub carry_forward: CoreTime,
    /// Whether surge protection refuses new jobs.
    pub surge_protection_active: bool,
    /// All usage that has been billed as overage.
    pub overage: CoreTime,
    /// The total time at or above [`ThrottlingStage::InteractiveDelay`]. The three totals need
    /// [`track_throttling`](crate::fabric::CapacityBuilder::track_throttling).
    pub interactive_delay_time: Duration,
    /// The total time at or above [`ThrottlingStage::InteractiveRejection`].
    pub interactive_rejection_time: Duration,
    /// The total time at [`ThrottlingStage::BackgroundRejection`].
    pub background_rejection_time: Duration,
}
