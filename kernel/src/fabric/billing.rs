//! The billing models.

/// How Spark's usage is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Billing {
    /// From the capacity's own CU.
    Capacity,
    /// By run time, separately from the capacity.
    Autoscale,
}
