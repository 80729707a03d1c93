//! What a capacity costs, in money and in throttling of other workloads.

use serde::Serialize;
use vcore::fabric::{Capacity, OVERAGE_PRICE_MULTIPLIER, Sku};

use crate::time::Micros;

/// A bill, in the currency of the price.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cost {
    /// `fixed_cost + usage_cost + overage_cost`.
    pub cost: f64,
    /// The cost of the SKU for every hour. A trial is free.
    pub fixed_cost: f64,
    /// The cost of the jobs' run time, under autoscale billing or custom limits.
    pub usage_cost: f64,
    /// The cost of capacity overage.
    pub overage_cost: f64,
    /// `cost` if every job with dynamic allocation uses its maximum size.
    pub cost_max: f64,
}

/// The CU-hours on a bill, other than the SKU's.
#[derive(Clone, Copy, Debug, Default)]
pub struct BilledUsage {
    pub usage_cu_hours: f64,
    /// What dynamic allocation may add to `usage_cu_hours`.
    pub extra_cu_hours: f64,
    pub overage_cu_hours: f64,
}

impl BilledUsage {
    pub fn compute_cost(self, fixed_cost: f64, price: f64) -> Cost {
        let usage_cost = self.usage_cu_hours * price;
        let overage_cost = self.overage_cu_hours * price * OVERAGE_PRICE_MULTIPLIER;
        let cost = fixed_cost + usage_cost + overage_cost;
        Cost {
            cost,
            fixed_cost,
            usage_cost,
            overage_cost,
            cost_max: cost + self.extra_cu_hours * price,
        }
    }
}

/// Returns the CU for which `sku` is charged.
pub fn get_billed_cu(sku: Sku) -> f64 {
    match sku {
        Sku::Trial => 0.0,
        _ => sku.cu().into(),
    }
}

/// The hours in which Power BI and other interactive workloads on a SKU are throttled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ThrottledHours {
    /// Their requests are delayed or rejected.
    pub delayed_or_rejected: f64,
    /// Their requests are rejected.
    pub rejected: f64,
}

impl ThrottledHours {
    pub(crate) fn read_capacity(capacity: &Capacity) -> Self {
        let throttling = capacity.get_throttling();
        Self {
            delayed_or_rejected: Micros::from(throttling.interactive_delay_time).as_hours(),
            rejected: Micros::from(throttling.interactive_rejection_time).as_hours(),
        }
    }
}
