//! One priced option and its result.

use std::cmp::Reverse;

use serde::Serialize;
use vcore::fabric::Cause;

use super::evaluator::Evaluator;
use super::goal::Budget;
use super::score::{Score, is_debt_cause};
use super::search::SearchResult;
use super::setup::{Pricing, Setup, Variant};
use crate::replay::{Cost, ServiceLevel, ThrottledHours};
use crate::time::Micros;

/// Azure's billing month.
const HOURS_PER_MONTH: f64 = 730.0;

/// The resource that an option lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Bottleneck {
    /// Jobs find no free cores, wait too long, or can never fit.
    Cores,
    /// Jobs find the queue full.
    Queue,
    /// Jobs expire in the queue.
    Expiry,
    /// Jobs are refused because of the smoothing debt.
    SmoothingDebt,
    /// Jobs are refused at their workspace's ceiling.
    WorkspaceCeiling,
}

/// One way in which an option misses the goal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// Too many jobs are lost, and this many of them to this cause.
    Lost(Cause, u64),
    /// The 95th percentile of the waits is this many seconds, which exceeds the limit.
    Wait(f64),
    /// The smoothing debt grows in every period.
    UnboundedDebt,
}

impl Failure {
    fn to_bottleneck(self) -> Bottleneck {
        match self {
            Self::Lost(Cause::QueueFull | Cause::Evicted, _) => Bottleneck::Queue,
            Self::Lost(Cause::Expired, _) => Bottleneck::Expiry,
            Self::Lost(Cause::WorkspaceFull, _) => Bottleneck::WorkspaceCeiling,
            Self::Lost(cause, _) if is_debt_cause(cause) => Bottleneck::SmoothingDebt,
            Self::UnboundedDebt => Bottleneck::SmoothingDebt,
            Self::Lost(..) | Self::Wait(_) => Bottleneck::Cores,
        }
    }
}

/// An option, with the result of one period in the steady state.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// Its display name.
    pub name: String,
    /// Its capacities.
    #[serde(flatten)]
    pub setup: Setup,
    /// How its SKUs are paid for.
    pub pricing: Pricing,
    /// The settings of its SKU.
    pub variant: Variant,
    /// Whether it meets the goal.
    pub serves: bool,
    /// The distinct bottlenecks of `failures`.
    pub fails_on: Vec<Bottleneck>,
    /// The losses in descending order, then the waits.
    #[serde(skip)]
    pub failures: Vec<Failure>,
    /// The day, from 1, of the first refusal for debt if the history repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_from_day: Option<u64>,
    /// The bill for one period.
    #[serde(flatten)]
    pub bill: Cost,
    /// `bill.cost`, scaled to 730 hours.
    pub cost_per_month: f64,
    /// `bill.cost_max`, scaled to 730 hours.
    pub cost_per_month_max: f64,
    /// The throttling of other workloads, scaled to 730 hours.
    pub throttled_hours_per_month: ThrottledHours,
    /// The outcomes of all jobs, and the waits of those that can be queued.
    #[serde(flatten)]
    pub service: ServiceLevel,
    /// An autoscale limit with headroom that also serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended_max_cu: Option<u32>,
    /// Set if autoscale limits below this were not replayed, and so may serve too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_down_to_cu: Option<u32>,
}

impl Candidate {
    /// Returns `true` if `other` differs at most in its pricing.
    pub fn has_same_capacities(&self, other: &Self) -> bool {
        (self.setup, self.variant) == (other.setup, other.variant)
    }
}

/// An option that has been replayed but not priced.
pub struct Evaluation {
    pub setup: Setup,
    pub variant: Variant,
    pub score: Score,
    pub search: Option<SearchResult>,
}

impl Evaluation {
    /// Returns the pay-as-you-go candidate, and the reserved one if there are CU to reserve.
    pub fn list_candidates(&self, evaluator: &Evaluator) -> Vec<Candidate> {
        let reserved = (self.setup.sum_fixed_cu() > 0.0).then_some(Pricing::Reserved);
        let pricings = [Pricing::PayAsYouGo].into_iter().chain(reserved);
        pricings
            .map(|pricing| self.build_candidate(pricing, evaluator))
            .collect()
    }

    pub fn build_candidate(&self, pricing: Pricing, evaluator: &Evaluator) -> Candidate {
        let (score, budget, options) = (&self.score, evaluator.budget, evaluator.options);
        let mut service = score.stats.to_service_level();
        if score.meets_wait_limit() {
            // The histogram can round a wait up past a limit that it is known to meet.
            service.wait_p95_s = service.wait_p95_s.min(budget.max_wait.as_secs_f64());
        }
        let failures = list_failures(score, budget);
        let fixed_price = match pricing {
            Pricing::PayAsYouGo => options.price,
            Pricing::Reserved => options.get_reserved_price(),
        };
        let period_hours = evaluator.period.as_hours();
        let fixed_cost = self.setup.sum_fixed_cu() * period_hours * fixed_price;
        let bill = score.usage.compute_cost(fixed_cost, options.price);
        let scale_to_month = |value: f64| value * HOURS_PER_MONTH / period_hours;
        Candidate {
            name: self.setup.format_name(pricing, self.variant),
            setup: self.setup,
            pricing,
            variant: self.variant,
            serves: score.meets_goal(budget),
            fails_on: list_bottlenecks(&failures),
            failures,
            refused_from_day: score
                .first_debt_refusal
                .map(|time| time.0 / Micros::DAY.0 + 1),
            bill,
            cost_per_month: scale_to_month(bill.cost),
            cost_per_month_max: scale_to_month(bill.cost_max),
            throttled_hours_per_month: ThrottledHours {
                delayed_or_rejected: scale_to_month(score.throttled_hours.delayed_or_rejected),
                rejected: scale_to_month(score.throttled_hours.rejected),
            },
            service,
            recommended_max_cu: self.search.and_then(|search| search.recommended_max_cu),
            checked_down_to_cu: self.search.and_then(|search| search.checked_down_to_cu),
        }
    }

    pub fn fails_only_on_debt(&self, budget: Budget) -> bool {
        list_bottlenecks(&list_failures(&self.score, budget)) == [Bottleneck::SmoothingDebt]
    }
}

fn list_failures(score: &Score, budget: Budget) -> Vec<Failure> {
    let counts = score.stats.counts;
    let mut causes = Cause::ALL.to_vec();
    causes.retain(|&cause| counts.lost > budget.max_lost && counts.get_lost_count(cause) > 0);
    causes.sort_by_key(|&cause| Reverse(counts.get_lost_count(cause)));
    let losses = causes
        .into_iter()
        .map(|cause| Failure::Lost(cause, counts.get_lost_count(cause)));
    let debt = score.has_unbounded_debt.then_some(Failure::UnboundedDebt);
    let wait = Failure::Wait(score.stats.to_service_level().wait_p95_s);
    losses
        .chain(debt)
        .chain((!score.meets_wait_limit()).then_some(wait))
        .collect()
}

fn list_bottlenecks(failures: &[Failure]) -> Vec<Bottleneck> {
    let mut bottlenecks = Vec::new();
    for bottleneck in failures.iter().map(|failure| failure.to_bottleneck()) {
        if !bottlenecks.contains(&bottleneck) {
            bottlenecks.push(bottleneck);
        }
    }
    bottlenecks
}
