//! What an option buys.

use serde::Serialize;
use vcore::fabric::{Billing, Limits, Sku};

use crate::history::{History, Job};
use crate::replay::get_billed_cu;

/// The capacities of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Setup {
    /// All jobs on one SKU.
    Sku {
        /// The SKU.
        sku: Sku,
    },
    /// All jobs on autoscale billing.
    Autoscale {
        /// The SKU beneath autoscale billing, which runs the other workloads.
        base_sku: Sku,
        /// The autoscale limit.
        max_cu: u32,
    },
    /// Scheduled jobs on a SKU, and ad hoc jobs on a second capacity with autoscale billing.
    Mix {
        /// The SKU for scheduled jobs and other workloads.
        sku: Sku,
        /// The SKU beneath autoscale billing.
        base_sku: Sku,
        /// The autoscale limit.
        max_cu: u32,
    },
}

impl Setup {
    /// Returns the limits of each capacity, and the jobs that it runs.
    pub fn list_capacities(self) -> Vec<(Limits, JobFilter)> {
        let autoscale = |sku, max_cu| Limits::Autoscale { sku, max_cu };
        match self {
            Self::Sku { sku } => vec![(sku.into(), JobFilter::All)],
            Self::Autoscale { base_sku, max_cu } => {
                vec![(autoscale(base_sku, max_cu), JobFilter::All)]
            }
            Self::Mix {
                sku,
                base_sku,
                max_cu,
            } => vec![
                (sku.into(), JobFilter::Scheduled),
                (autoscale(base_sku, max_cu), JobFilter::AdHoc),
            ],
        }
    }

    /// Returns the CU that are charged for every hour.
    pub(super) fn sum_fixed_cu(self) -> f64 {
        let skus = self
            .list_capacities()
            .into_iter()
            .filter_map(|(limits, _)| limits.sku());
        skus.map(get_billed_cu).sum()
    }

    pub(super) fn format_name(self, pricing: Pricing, variant: Variant) -> String {
        let reserved = match pricing {
            Pricing::PayAsYouGo => "",
            Pricing::Reserved => " reserved",
        };
        let suffix = match variant {
            Variant::Standard => "",
            Variant::Overage => " with overage",
            Variant::Rules => " with the rules",
        };
        match self {
            Self::Sku { sku } => format!("{sku}{reserved}{suffix}"),
            Self::Autoscale { base_sku, max_cu } if pricing == Pricing::Reserved => {
                format!("autoscale at {max_cu} CU on {base_sku} reserved")
            }
            Self::Autoscale { max_cu, .. } => format!("autoscale at {max_cu} CU"),
            Self::Mix { sku, max_cu, .. } => format!("{sku}{reserved} + autoscale at {max_cu} CU"),
        }
    }
}

/// How the SKUs of an option are paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pricing {
    /// By the hour, with no commitment.
    PayAsYouGo,
    /// With a reservation of one or three years.
    Reserved,
}

/// The settings of an option's SKU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Variant {
    /// Fabric's admission rules, without overage.
    Standard,
    /// With capacity overage.
    Overage,
    /// With [`PlanOptions::rules`](crate::plan::PlanOptions::rules).
    Rules,
}

/// Selects the jobs of one capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFilter {
    /// Every job.
    All,
    /// The jobs that a SKU can queue: pipelines, schedules, job definitions and maintenance.
    Scheduled,
    /// The jobs that are not `Scheduled`.
    AdHoc,
    /// No job: the capacity runs only other workloads.
    Empty,
}

impl JobFilter {
    pub(super) fn iter_jobs(self, history: &History) -> impl Iterator<Item = &Job> {
        history.jobs().iter().filter(move |job| match self {
            Self::All => true,
            Self::Scheduled => job.trigger.queues(Billing::Capacity),
            Self::AdHoc => !job.trigger.queues(Billing::Capacity),
            Self::Empty => false,
        })
    }
}
