//! Settings given key by key, as in a file, on a command line or in a request.

use super::limits::{Limits, Settings};
use crate::fabric::billing::Billing;
use crate::fabric::error::SetupError;
use crate::fabric::sku::Sku;

/// Some keys of a capacity's settings. Omitted keys keep their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct Change {
    /// The SKU. Under autoscale billing, the underlying one.
    pub sku: Option<Sku>,
    /// The billing model.
    pub billing: Option<Billing>,
    /// The autoscale limit. Giving it turns autoscale billing on.
    pub max_cu: Option<u32>,
    /// The subscription's quota. [`Self::NO_QUOTA`], or `null` in JSON, removes it.
    #[cfg_attr(
        feature = "serde",
        serde(default, deserialize_with = "deserialize_quota")
    )]
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub quota_cu: Option<u32>,
    /// Job-level bursting.
    pub bursting: Option<bool>,
    /// A custom ceiling, in place of a SKU.
    pub ceiling: Option<u32>,
    /// The queue limit of custom limits. If omitted it is the current one, or 0 if there is none.
    pub queue_limit: Option<u32>,
    /// Whether the smoothing debt is tracked. [`Settings`] does not hold it, so
    /// [`applied_to`](Self::applied_to) ignores it.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub smoothing: Option<bool>,
}

#[cfg(feature = "serde")]
fn deserialize_quota<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let quota_cu: Option<u32> = serde::Deserialize::deserialize(input)?;
    Ok(quota_cu.or(Some(Change::NO_QUOTA)))
}

impl Change {
    /// The value of [`quota_cu`](Self::quota_cu) that removes the quota.
    pub const NO_QUOTA: u32 = u32::MAX;

    /// Returns `current` with this change applied, or the settings that the change alone defines.
    ///
    /// # Errors
    /// Keys conflict, a required key is missing, or a value is out of range.
    pub fn applied_to(&self, current: Option<Settings>) -> Result<Settings, SetupError> {
        let limits = self.resolve_limits(current.map(|settings| settings.limits))?;
        let current = current.unwrap_or(limits.into());
        let settings = Settings {
            limits,
            bursting: self.bursting.unwrap_or(current.bursting),
            quota_cu: self
                .quota_cu
                .or(current.quota_cu)
                .filter(|&quota_cu| quota_cu != Self::NO_QUOTA),
        };
        settings.validate()
    }

    fn resolve_limits(&self, current: Option<Limits>) -> Result<Limits, SetupError> {
        let is_custom = self.ceiling.is_some() || self.queue_limit.is_some();
        let is_fabric = self.sku.is_some() || self.billing.is_some() || self.max_cu.is_some();
        match (is_custom, is_fabric) {
            (true, true) => Err(SetupError::Conflict(
                "a custom ceiling or queue_limit",
                "sku, billing or max_cu",
            )),
            (true, false) => self.resolve_custom_limits(current),
            (false, true) => self.resolve_fabric_limits(current),
            (false, false) => current.ok_or(SetupError::NoLimits),
        }
    }

    fn resolve_custom_limits(&self, current: Option<Limits>) -> Result<Limits, SetupError> {
        let custom = current.filter(|limits| matches!(limits, Limits::Custom { .. }));
        let ceiling = self.ceiling.or(custom.map(Limits::ceiling));
        let queue_limit = self.queue_limit.or(current.map(Limits::queue_limit));
        Ok(Limits::Custom {
            ceiling: ceiling.ok_or(SetupError::QueueLimitWithoutCeiling)?,
            queue_limit: queue_limit.unwrap_or(0),
        })
    }

    fn resolve_fabric_limits(&self, current: Option<Limits>) -> Result<Limits, SetupError> {
        let sku = self.sku.or(current.and_then(Limits::sku));
        let max_cu = self.max_cu.or(match current {
            Some(Limits::Autoscale { max_cu, .. }) => Some(max_cu),
            _ => None,
        });
        match (self.billing, max_cu) {
            (Some(Billing::Capacity), _) if self.max_cu.is_some() => {
                Err(SetupError::Conflict("max_cu", "capacity billing"))
            }
            (Some(Billing::Capacity), _) | (None, None) => sku
                .map(Limits::Sku)
                .ok_or(SetupError::Missing("capacity billing", "sku")),
            (Some(Billing::Autoscale), None) => {
                Err(SetupError::Missing("autoscale billing", "max_cu"))
            }
            (_, Some(max_cu)) => Ok(match sku {
                Some(sku) => Limits::Autoscale { sku, max_cu },
                None => Limits::autoscale(max_cu),
            }),
        }
    }
}

impl From<Settings> for Change {
    /// The change that replaces any settings by these.
    fn from(settings: Settings) -> Self {
        let mut change = Self {
            bursting: Some(settings.bursting),
            quota_cu: settings.quota_cu.or(Some(Self::NO_QUOTA)),
            sku: settings.limits.sku(),
            ..Self::default()
        };
        match settings.limits {
            Limits::Sku(_) => change.billing = Some(Billing::Capacity),
            Limits::Autoscale { max_cu, .. } => change.max_cu = Some(max_cu),
            Limits::Custom {
                ceiling,
                queue_limit,
            } => {
                (change.ceiling, change.queue_limit) = (Some(ceiling), Some(queue_limit));
            }
        }
        change
    }
}
