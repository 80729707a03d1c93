//! The body of `GET /usage`.

use std::collections::BTreeMap;

use serde::Serialize;
use vcore::fabric::{Debt, Usage};

use crate::state::UsageMap;

#[derive(Serialize)]
pub struct UsageReport {
    total: CuHours,
    workspaces: BTreeMap<String, CuHours>,
    owed_cu_hours: f64,
}

#[derive(Serialize)]
struct CuHours {
    cu_hours: f64,
    capacity_cu_hours: f64,
    autoscale_cu_hours: f64,
}

impl UsageReport {
    pub fn new(workspaces: UsageMap, debt: Debt) -> Self {
        Self {
            total: workspaces.values().copied().sum::<Usage>().into(),
            workspaces: (workspaces.into_iter())
                .map(|(name, usage)| (name, usage.into()))
                .collect(),
            owed_cu_hours: debt.owed.cu_hours(),
        }
    }
}

impl From<Usage> for CuHours {
    fn from(usage: Usage) -> Self {
        Self {
            cu_hours: usage.total().cu_hours(),
            capacity_cu_hours: usage.capacity.cu_hours(),
            autoscale_cu_hours: usage.autoscale.cu_hours(),
        }
    }
}
