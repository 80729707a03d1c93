//! A plan as sentences and tables.

use std::fmt;

use vcore::fabric::Sku;
use vcore_planner::Micros;
use vcore_planner::history::History;
use vcore_planner::plan::{
    Bottleneck, Candidate, Failure, Plan, PlanOptions, Pricing, Setup, Variant,
};

use super::labels::{describe_cause, describe_throttling, format_cost, format_hours, format_range};
use crate::report::format::{format_count, format_decimal, format_plural, format_seconds};
use crate::report::table::Table;

const WEEK: Micros = Micros(7 * Micros::DAY.0);

/// The result of `vcore plan`. Displays as terminal output.
#[derive(Clone, Copy)]
pub struct PlanReport<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// Its parameters.
    pub options: &'a PlanOptions,
    /// Its history.
    pub history: &'a History,
}

impl PlanReport<'_> {
    /// Returns the sentences of the answer, the recommendation first.
    pub(super) fn list_answer_sentences(&self) -> Vec<String> {
        let plan = self.plan;
        let Some(best) = plan.find_recommended() else {
            let closest = plan.find_closest();
            let failures = list_failure_phrases(closest).join("; ");
            let answer = format!(
                "No option serves this history. The closest is {}: {failures}.",
                closest.name
            );
            return [answer]
                .into_iter()
                .chain(self.describe_current_sku(None))
                .collect();
        };
        let mut sentences = vec![format!(
            "The cheapest option that serves is {}. It costs {} a month.",
            describe_candidate(best),
            format_monthly_cost(best)
        )];
        let uncommitted = plan.find_recommended_pay_as_you_go();
        match uncommitted.filter(|_| best.pricing == Pricing::Reserved) {
            Some(other) => sentences.push(format!(
                "With no commitment, the cheapest is {}, at {} a month.",
                describe_candidate(other),
                format_monthly_cost(other)
            )),
            None => sentences.push("It needs no commitment.".to_owned()),
        }
        sentences.extend(
            [best]
                .into_iter()
                .chain(uncommitted)
                .find_map(describe_headroom),
        );
        let (Setup::Sku { sku } | Setup::Mix { sku, .. } | Setup::Autoscale { base_sku: sku, .. }) =
            best.setup;
        if sku != Sku::F0 {
            sentences.push(describe_throttling(
                &format!("the {sku}"),
                best.throttled_hours_per_month,
                " a month",
            ));
        }
        if best.service.outcomes.slowed > 0 {
            let jobs = format_plural(best.service.outcomes.slowed, "job");
            sentences.push(format!(
                "It starts {jobs} below the requested size, which lengthens the run time."
            ));
        }
        sentences.extend(plan.recommended_at_max_allocation.iter().map(|upper| {
            format!(
                "If every job with dynamic allocation uses its maximum, the cheapest is {}, at {} a month.",
                upper.name,
                format_cost(upper.cost_per_month)
            )
        }));
        sentences.extend(self.describe_current_sku(Some(best)));
        sentences
    }

    fn describe_current_sku(&self, best: Option<&Candidate>) -> Vec<String> {
        let current = &self.plan.current;
        let describe = |candidate: &Candidate| {
            let mut verdict = describe_verdict(candidate);
            if !candidate.serves {
                verdict += &format!(" ({})", list_failure_phrases(candidate).join("; "));
            }
            if candidate.variant == Variant::Rules {
                return format!("The current {} {verdict}.", candidate.name);
            }
            let describe_cost = |priced: &Candidate| {
                let cost = format_cost(priced.cost_per_month);
                match best.map(|best| best.cost_per_month - priced.cost_per_month) {
                    Some(change @ ..0.0) => {
                        format!("{cost} (the answer saves {})", format_cost(-change))
                    }
                    Some(change) if change > 0.0 => {
                        format!("{cost} (the answer costs {} more)", format_cost(change))
                    }
                    _ => cost,
                }
            };
            let reserved = find_reserved(current, candidate).map(describe_cost);
            let reserved =
                reserved.map_or_else(String::new, |cost| format!(", or reserved {cost}"));
            format!(
                "The current {} {verdict}. A month costs {}{reserved}.",
                candidate.name,
                describe_cost(candidate)
            )
        };
        iter_pay_as_you_go(current).map(describe).collect()
    }

    pub(super) fn describe_goal(&self) -> String {
        let wait = format_seconds(self.options.goal.max_wait_p95.as_secs_f64());
        let lost = match self.plan.max_lost {
            0 => "no job lost".to_owned(),
            count => format!("at most {} lost", format_count(count)),
        };
        format!("a p95 wait of at most {wait} for the jobs that can wait, and {lost}")
    }

    pub(super) fn describe_scope(&self) -> String {
        format!(
            "Replayed {}, repeated every {}. The goal is {}.",
            format_plural(self.history.jobs().len() as u64, "job"),
            format_seconds(self.plan.period.as_secs_f64()),
            self.describe_goal()
        )
    }

    pub(super) fn list_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.plan.period < WEEK {
            warnings.push(
                "The history is shorter than a week, so it may miss both peaks and idle time."
                    .to_owned(),
            );
        }
        for candidate in iter_pay_as_you_go(&self.plan.candidates) {
            warnings.extend(candidate.checked_down_to_cu.map(|cu| {
                format!(
                    "For {}, lower limits were replayed only down to {cu} CU.",
                    candidate.name
                )
            }));
        }
        warnings
    }

    pub(super) fn list_remarks(&self) -> Vec<String> {
        let notes = self.plan.input.notes.iter().map(ToString::to_string);
        [self.describe_scope()]
            .into_iter()
            .chain(notes)
            .chain(self.list_warnings())
            .collect()
    }

    pub(super) fn list_assumptions(&self) -> Vec<String> {
        let options = self.options;
        let other_workloads = match self.history.other_workloads().compute_mean_cu() {
            0.0 => "Only Spark load is seen. Add Power BI and other workloads with --other-workloads or --other-cu.".to_owned(),
            cu => format!("Other workloads use {} CU on average, smoothed over 24 hours.", format_decimal(cu, 2)),
        };
        let base_sku = match options.base_sku {
            Sku::F0 => {
                "Autoscale billing can run on an F0, which is in preview and free (--base-sku)."
                    .to_owned()
            }
            sku => format!(
                "Autoscale billing runs on an {sku} or larger, whose cost is counted (--base-sku)."
            ),
        };
        let quota = match options.quota_cu {
            Some(quota_cu) => format!("The max CU is at most the quota of {quota_cu}."),
            None => "The subscription's quota allows the max CU (--quota-cu).".to_owned(),
        };
        vec![
            other_workloads,
            format!(
                "A CU-hour costs {} (--price), or {} reserved for a year or more (--reserved-price). A SKU is never paused.",
                options.price,
                format_decimal(options.get_reserved_price(), 4)
            ),
            base_sku,
            quota,
            "A mix is two capacities, because one capacity has one billing model.".to_owned(),
            "A job does the same work at any size, and a lost job is not submitted again."
                .to_owned(),
            format!(
                "P1 to P4 have the limits of F64 to F512. A trial capacity, which is not for sale, {}.",
                describe_verdict(&self.plan.trial)
            ),
        ]
    }

    /// One row per set of capacities, in ascending order of its lowest cost.
    pub(super) fn build_option_table(&self) -> Table {
        let header = [
            "Option",
            "A month",
            "Reserved",
            "Lost",
            "p95 wait",
            "Throttled",
            "Verdict",
        ];
        let mut table = Table::new(header).with_text_column(6);
        let candidates = &self.plan.candidates;
        let best = self.plan.find_recommended();
        let mut rows: Vec<_> = iter_pay_as_you_go(candidates).collect();
        rows.sort_by_key(|row| {
            candidates
                .iter()
                .position(|other| other.has_same_capacities(row))
        });
        for candidate in rows {
            let is_best = best.is_some_and(|best| best.has_same_capacities(candidate));
            let name = match candidate.setup {
                Setup::Autoscale { base_sku, .. } => format!("{} on {base_sku}", candidate.name),
                _ => candidate.name.clone(),
            };
            table.add_row([
                name,
                format_monthly_cost(candidate),
                find_reserved(candidates, candidate)
                    .map_or_else(|| "-".to_owned(), format_monthly_cost),
                format_count(candidate.service.outcomes.lost),
                format_seconds(candidate.service.wait_p95_s),
                format_hours(candidate.throttled_hours_per_month.delayed_or_rejected),
                describe_verdict(candidate) + if is_best { ", and is cheapest" } else { "" },
            ]);
        }
        table
    }
}

impl fmt::Display for PlanReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.list_answer_sentences().join("\n"))?;
        writeln!(f, "{}\n", self.list_remarks().join("\n"))?;
        write!(f, "{}\n\nAssumptions", self.build_option_table())?;
        self.list_assumptions()
            .iter()
            .try_for_each(|assumption| write!(f, "\n- {assumption}"))
    }
}

pub fn iter_pay_as_you_go(candidates: &[Candidate]) -> impl Iterator<Item = &Candidate> + Clone {
    candidates
        .iter()
        .filter(|candidate| candidate.pricing == Pricing::PayAsYouGo)
}

fn find_reserved<'a>(candidates: &'a [Candidate], candidate: &Candidate) -> Option<&'a Candidate> {
    let mut others = candidates.iter();
    others.find(|other| other.pricing == Pricing::Reserved && other.has_same_capacities(candidate))
}

pub fn format_monthly_cost(candidate: &Candidate) -> String {
    format_range(candidate.cost_per_month, candidate.cost_per_month_max)
}

fn describe_candidate(candidate: &Candidate) -> String {
    let name = &candidate.name;
    match candidate.setup {
        Setup::Autoscale { base_sku, .. } if candidate.pricing == Pricing::PayAsYouGo => {
            format!("{name} on an {base_sku}")
        }
        Setup::Mix { sku, .. } => {
            format!("{name} (scheduled work on the {sku}, the rest on autoscale)")
        }
        _ => name.clone(),
    }
}

fn describe_headroom(candidate: &Candidate) -> Option<String> {
    let (Setup::Autoscale { max_cu, .. } | Setup::Mix { max_cu, .. }) = candidate.setup else {
        return None;
    };
    let recommended_cu = candidate.recommended_max_cu.filter(|cu| *cu > max_cu)?;
    Some(format!(
        "Set the autoscale limit to {recommended_cu} CU rather than {max_cu}: headroom is free, because only usage is billed."
    ))
}

pub fn describe_verdict(candidate: &Candidate) -> String {
    if candidate.serves {
        return "serves".to_owned();
    }
    let names = candidate
        .fails_on
        .iter()
        .map(|bottleneck| match bottleneck {
            Bottleneck::Queue => "queue",
            Bottleneck::Expiry => "expiry",
            Bottleneck::SmoothingDebt => "smoothing debt",
            Bottleneck::WorkspaceCeiling => "workspace ceiling",
            _ => "cores",
        });
    let verdict = format!("fails on {}", names.collect::<Vec<_>>().join(", "));
    match (&candidate.fails_on[..], candidate.refused_from_day) {
        ([Bottleneck::SmoothingDebt], Some(day)) => {
            format!("{verdict} from day {}", format_count(day))
        }
        _ => verdict,
    }
}

pub fn list_failure_phrases(candidate: &Candidate) -> Vec<String> {
    let describe_failure = |failure: &Failure| match *failure {
        Failure::Lost(cause, count) => format!("{} {}", format_count(count), describe_cause(cause)),
        Failure::Wait(seconds) => format!("p95 wait of {}", format_seconds(seconds)),
        Failure::UnboundedDebt => "the smoothing debt grows without bound".to_owned(),
    };
    candidate.failures.iter().map(describe_failure).collect()
}
