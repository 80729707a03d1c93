//! The parameters of a plan.

use vcore::Gate;
use vcore::fabric::{CapacityBuilder, DEFAULT_PRICE, RESERVATION_DISCOUNT, Sku, VCORES_PER_CU};

use super::goal::Goal;
use crate::time::Micros;

/// The highest autoscale limit whose ceiling a gate supports.
pub const MAX_AUTOSCALE_CU: u32 = Gate::MAX_CEILING / VCORES_PER_CU;

/// The goal, the prices and the constraints of a plan.
#[derive(Clone, Debug)]
pub struct PlanOptions {
    /// What an option must achieve.
    pub goal: Goal,
    /// The pay-as-you-go price of a CU-hour.
    pub price: f64,
    /// The price of a reserved CU-hour. By default `price` less [`RESERVATION_DISCOUNT`].
    pub reserved_price: Option<f64>,
    /// The smallest F SKU beneath autoscale billing.
    pub base_sku: Sku,
    /// Every option includes a SKU of at least this size.
    pub min_sku: Sku,
    /// The subscription's limit on the max CU of autoscale billing.
    pub quota_cu: Option<u32>,
    /// The SKU to compare the recommendation with.
    pub current_sku: Option<Sku>,
    /// A queue policy and workspace rules to try on SKUs that fail without them. Its limits are
    /// replaced.
    pub rules: Option<CapacityBuilder>,
    /// The interval at which the history repeats. By default it is derived from the history.
    pub period: Option<Micros>,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            goal: Goal::default(),
            price: DEFAULT_PRICE,
            reserved_price: None,
            base_sku: Sku::F0,
            min_sku: Sku::F0,
            quota_cu: None,
            current_sku: None,
            rules: None,
            period: None,
        }
    }
}

impl PlanOptions {
    /// Returns `reserved_price` or its default.
    pub fn get_reserved_price(&self) -> f64 {
        self.reserved_price
            .unwrap_or(self.price * (1.0 - RESERVATION_DISCOUNT))
    }
}
