//! A capacity's limits, and the other settings that can change while it runs.

use std::fmt;

use crate::Gate;
use crate::fabric::billing::Billing;
use crate::fabric::error::{SetupError, check_at_most};
use crate::fabric::sku::{Sku, VCORES_PER_CU};

/// Where a capacity's ceiling and queue limit come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Limits {
    /// Capacity billing: the SKU's burst ceiling and queue limit, with smoothing.
    Sku(Sku),
    /// Autoscale billing: two VCores and one queued job for each CU.
    Autoscale {
        /// The underlying F SKU, whose CU Spark does not use.
        sku: Sku,
        /// The admin's limit.
        max_cu: u32,
    },
    /// Limits of your own, metered as capacity billing, with no smoothing and no cap on one job.
    Custom {
        /// The maximum VCores in use at once.
        ceiling: u32,
        /// The maximum number of queued jobs.
        queue_limit: u32,
    },
}

impl Limits {
    /// Autoscale billing on an F2.
    pub const fn autoscale(max_cu: u32) -> Self {
        let sku = Sku::F2;
        Self::Autoscale { sku, max_cu }
    }

    /// The maximum VCores in use at once.
    pub const fn ceiling(self) -> u32 {
        match self {
            Self::Sku(sku) => sku.max_vcores(),
            Self::Autoscale { max_cu, .. } => max_cu.saturating_mul(VCORES_PER_CU),
            Self::Custom { ceiling, .. } => ceiling,
        }
    }

    /// The maximum number of queued jobs.
    pub const fn queue_limit(self) -> u32 {
        match self {
            Self::Sku(sku) => sku.queue_limit(),
            Self::Autoscale { max_cu, .. } => max_cu,
            Self::Custom { queue_limit, .. } => queue_limit,
        }
    }

    /// The SKU, unless the limits are custom.
    pub const fn sku(self) -> Option<Sku> {
        match self {
            Self::Sku(sku) | Self::Autoscale { sku, .. } => Some(sku),
            Self::Custom { .. } => None,
        }
    }

    /// The billing model.
    pub const fn billing(self) -> Billing {
        match self {
            Self::Autoscale { .. } => Billing::Autoscale,
            Self::Sku(_) | Self::Custom { .. } => Billing::Capacity,
        }
    }
}

impl From<Sku> for Limits {
    fn from(sku: Sku) -> Self {
        Self::Sku(sku)
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ceiling, queue_limit) = (self.ceiling(), self.queue_limit());
        match self {
            Self::Sku(sku) => sku.fmt(f),
            Self::Autoscale { max_cu, .. } => write!(f, "autoscale at {max_cu} CU"),
            Self::Custom { .. } => write!(f, "{ceiling} VCores with a queue of {queue_limit}"),
        }
    }
}

/// A capacity's limits, bursting switch and quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Settings {
    /// The SKU and billing model.
    pub limits: Limits,
    /// Job-level bursting. Off, no job on a SKU exceeds its base VCores.
    pub bursting: bool,
    /// The subscription's quota, which bounds the max CU. `None` sets no bound.
    pub quota_cu: Option<u32>,
}

impl Settings {
    /// The maximum VCores that one job may hold, if that is less than the ceiling.
    pub(crate) fn get_job_cap(self) -> Option<u32> {
        match self.limits {
            Limits::Sku(sku) if !self.bursting => Some(sku.base_vcores()),
            _ => None,
        }
    }

    pub(crate) fn validate(self) -> Result<Self, SetupError> {
        match self.limits {
            Limits::Sku(sku) if sku.cu() == 0 => return Err(SetupError::AutoscaleRequired(sku)),
            Limits::Sku(_) => {}
            Limits::Autoscale { sku, .. } if !sku.is_f_sku() => {
                return Err(SetupError::NoAutoscale(sku));
            }
            Limits::Autoscale { max_cu, .. } => {
                check_at_most("max_cu", max_cu, Gate::MAX_CEILING / VCORES_PER_CU)?;
                if let Some(quota_cu) = self.quota_cu.filter(|quota| max_cu > *quota) {
                    return Err(SetupError::OverQuota { max_cu, quota_cu });
                }
            }
            Limits::Custom {
                ceiling,
                queue_limit,
            } => {
                check_at_most("ceiling", ceiling, Gate::MAX_CEILING)?;
                check_at_most("queue_limit", queue_limit, Gate::MAX_QUEUE_LIMIT)?;
            }
        }
        Ok(self)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.limits)?;
        if !self.bursting {
            f.write_str(", bursting off")?;
        }
        match self.quota_cu {
            Some(quota_cu) => write!(f, ", quota {quota_cu} CU"),
            None => Ok(()),
        }
    }
}

impl From<Limits> for Settings {
    fn from(limits: Limits) -> Self {
        Self {
            limits,
            bursting: true,
            quota_cu: None,
        }
    }
}

impl From<Sku> for Settings {
    fn from(sku: Sku) -> Self {
        Limits::Sku(sku).into()
    }
}
