//! Evaluates every option and selects the cheapest that serves.

use rayon::prelude::*;
use vcore::fabric::Sku;

use super::candidate::{Candidate, Evaluation};
use super::evaluator::{Evaluator, create_capacity};
use super::goal::Budget;
use super::options::PlanOptions;
use super::period::resolve_period;
use super::score::Score;
use super::search::LimitSearch;
use super::setup::{JobFilter, Pricing, Setup, Variant};
use crate::history::{History, Note};
use crate::replay::{InputSummary, ReplayError};
use crate::time::Micros;

/// The options for one history.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Every option for sale, cheapest first. Never empty.
    pub candidates: Vec<Candidate>,
    /// The result of a trial capacity, which is not for sale.
    pub trial: Candidate,
    /// The results of [`PlanOptions::current_sku`] under each pricing, then with the rules.
    pub current: Vec<Candidate>,
    /// The cheapest option that serves if every job with dynamic allocation uses its maximum.
    pub recommended_at_max_allocation: Option<Candidate>,
    /// The interval at which the history repeats.
    pub period: Micros,
    /// The goal's limit on lost jobs, as a count.
    pub max_lost: u64,
    /// How the history was read.
    pub input: InputSummary,
}

impl Plan {
    /// Returns the cheapest option that serves.
    pub fn find_recommended(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.serves)
    }

    /// Returns the cheapest option that serves without a reservation.
    pub fn find_recommended_pay_as_you_go(&self) -> Option<&Candidate> {
        let mut candidates = self.candidates.iter();
        candidates.find(|candidate| candidate.serves && candidate.pricing == Pricing::PayAsYouGo)
    }

    /// Returns the option that loses the fewest jobs, and among those waits least.
    pub fn find_closest(&self) -> &Candidate {
        let closest = self.candidates.iter().min_by_key(|candidate| {
            let wait = Micros::from_secs_f64(candidate.service.wait_p95_s);
            (candidate.service.outcomes.lost, wait)
        });
        closest.expect("a plan has an autoscale option")
    }
}

/// Plans `history` on all CPU cores. `on_replay` is called once per replay.
///
/// # Errors
///
/// Returns an error if `options` are invalid, or a replay exceeds a limit on time or memory.
pub fn create_plan(
    history: &History,
    options: &PlanOptions,
    on_replay: &(dyn Fn() + Sync),
) -> Result<Plan, ReplayError> {
    let evaluator = Evaluator {
        history,
        options,
        period: resolve_period(history, options.period)?,
        budget: Budget::new(options.goal, history),
        on_replay,
    };
    let mut input = InputSummary::from(history);
    if options.rules.is_some() {
        let target = create_capacity(history, options, Sku::F2.into(), Variant::Rules)?;
        input.notes.extend(
            target
                .unmatched_workspaces
                .into_iter()
                .map(Note::UnmatchedWorkspace),
        );
    }
    let (candidates, (trial, current)) = rayon::join(
        || list_candidates(&evaluator),
        || {
            (
                evaluate_sku(&evaluator, Sku::Trial, Variant::Standard),
                evaluate_current_sku(&evaluator),
            )
        },
    );
    let recommended_at_max_allocation = match history.to_max_allocation()? {
        Some(history) => {
            let candidates = list_candidates(&Evaluator {
                history: &history,
                ..evaluator
            })?;
            candidates.into_iter().find(|candidate| candidate.serves)
        }
        None => None,
    };
    Ok(Plan {
        candidates: candidates?,
        trial: trial?.build_candidate(Pricing::PayAsYouGo, &evaluator),
        current: current?,
        recommended_at_max_allocation,
        period: evaluator.period,
        max_lost: evaluator.budget.max_lost,
        input,
    })
}

fn list_candidates(evaluator: &Evaluator) -> Result<Vec<Candidate>, ReplayError> {
    let (skus, (autoscale, mixes)) = rayon::join(
        || evaluate_all_skus(evaluator),
        || {
            rayon::join(
                || evaluate_autoscale(evaluator),
                || evaluate_mixes(evaluator),
            )
        },
    );
    let evaluations = skus?.into_iter().chain([autoscale?]).chain(mixes?);
    let mut candidates: Vec<_> = evaluations
        .flat_map(|evaluation| evaluation.list_candidates(evaluator))
        .collect();
    candidates.sort_by(|a, b| a.bill.cost.total_cmp(&b.bill.cost));
    Ok(candidates)
}

/// Returns the F SKUs of at least `min_cu`, in ascending order.
fn list_f_skus(min_cu: u32) -> Vec<Sku> {
    let mut skus: Vec<Sku> = Sku::ALL.to_vec();
    skus.retain(|sku| sku.is_f_sku() && sku.cu() >= min_cu);
    skus.sort_by_key(|sku| sku.cu());
    skus
}

/// Returns the SKUs on which the plan may run Spark jobs.
fn list_spark_skus(evaluator: &Evaluator) -> Vec<Sku> {
    list_f_skus(evaluator.options.min_sku.cu().max(1))
}

fn create_sku_evaluation(sku: Sku, variant: Variant, score: Score) -> Evaluation {
    Evaluation {
        setup: Setup::Sku { sku },
        variant,
        score,
        search: None,
    }
}

fn evaluate_sku(
    evaluator: &Evaluator,
    sku: Sku,
    variant: Variant,
) -> Result<Evaluation, ReplayError> {
    let score = evaluator.evaluate_sku(sku, variant, JobFilter::All)?;
    Ok(create_sku_evaluation(sku, variant, score))
}

fn evaluate_all_skus(evaluator: &Evaluator) -> Result<Vec<Evaluation>, ReplayError> {
    // A SKU whose CU cover the peak has no waits and no debt, so all such SKUs have one score.
    let peak_cu = evaluator.compute_peak_cu(JobFilter::All, u32::MAX, |job| job.cores) as f64
        + evaluator.history.other_workloads().compute_peak_cu();
    let overlaps_next_period = evaluator.history.compute_span() > evaluator.period;
    let (small_skus, large_skus): (Vec<Sku>, Vec<Sku>) = list_spark_skus(evaluator)
        .into_iter()
        .partition(|sku| f64::from(sku.cu()) < peak_cu || overlaps_next_period);

    let evaluate_standard = |&sku: &Sku| evaluate_sku(evaluator, sku, Variant::Standard);
    let mut evaluations: Vec<_> = small_skus
        .par_iter()
        .map(evaluate_standard)
        .collect::<Result<_, _>>()?;
    let variants = evaluate_variants(evaluator, &small_skus, &evaluations)?;
    evaluations.extend(variants);
    if let Some(&smallest) = large_skus.first() {
        let score = evaluator.evaluate_once(smallest.into(), JobFilter::All, &Score::default())?;
        let create_evaluation = |sku| create_sku_evaluation(sku, Variant::Standard, score.clone());
        evaluations.extend(large_skus.into_iter().map(create_evaluation));
    }
    Ok(evaluations)
}

/// Tries overage on the SKUs that fail only on debt, and the rules on the largest that fail.
fn evaluate_variants(
    evaluator: &Evaluator,
    skus: &[Sku],
    standard_evaluations: &[Evaluation],
) -> Result<Vec<Evaluation>, ReplayError> {
    let mut variants = Vec::new();
    let mut should_try_rules = evaluator.options.rules.is_some();
    for (&sku, standard) in skus.iter().zip(standard_evaluations).rev() {
        if standard.fails_only_on_debt(evaluator.budget) {
            variants.push(evaluate_sku(evaluator, sku, Variant::Overage)?);
        }
        if should_try_rules && !standard.score.meets_goal(evaluator.budget) {
            let evaluation = variants.push_mut(evaluate_sku(evaluator, sku, Variant::Rules)?);
            should_try_rules = evaluation.score.meets_goal(evaluator.budget);
        }
    }
    Ok(variants)
}

fn evaluate_current_sku(evaluator: &Evaluator) -> Result<Vec<Candidate>, ReplayError> {
    let Some(sku) = evaluator.options.current_sku else {
        return Ok(Vec::new());
    };
    let mut candidates =
        evaluate_sku(evaluator, sku, Variant::Standard)?.list_candidates(evaluator);
    if evaluator.options.rules.is_some() {
        candidates.extend(evaluate_sku(evaluator, sku, Variant::Rules)?.list_candidates(evaluator));
    }
    Ok(candidates)
}

/// Returns the smallest allowed SKU that sustains the other workloads, and its score.
fn select_base_sku(evaluator: &Evaluator) -> Result<(Sku, Score), ReplayError> {
    let options = evaluator.options;
    let skus = list_f_skus(options.base_sku.cu().max(options.min_sku.cu()));
    let other_cu = evaluator.history.other_workloads().compute_mean_cu();
    if other_cu == 0.0 {
        return Ok((skus[0], Score::default()));
    }
    let sufficient_sku = skus.iter().find(|sku| f64::from(sku.cu()) >= other_cu);
    let sku = *sufficient_sku.unwrap_or(&skus[skus.len() - 1]);
    let mut score = evaluator.evaluate_sku(sku, Variant::Standard, JobFilter::Empty)?;
    // One period can be busier than the mean of a longer export.
    score.has_unbounded_debt = sufficient_sku.is_none();
    Ok((sku, score))
}

fn evaluate_autoscale(evaluator: &Evaluator) -> Result<Evaluation, ReplayError> {
    let (base_sku, base_score) = select_base_sku(evaluator)?;
    let (search, score) =
        LimitSearch::new(evaluator, JobFilter::All)?.find_smallest_limit(&base_score)?;
    Ok(Evaluation {
        setup: Setup::Autoscale {
            base_sku,
            max_cu: search.max_cu,
        },
        variant: Variant::Standard,
        score,
        search: Some(search),
    })
}

/// Evaluates the mix on each SKU up to the first that serves, if both kinds of job occur.
fn evaluate_mixes(evaluator: &Evaluator) -> Result<Vec<Evaluation>, ReplayError> {
    let has_jobs = |filter: JobFilter| filter.iter_jobs(evaluator.history).next().is_some();
    if !has_jobs(JobFilter::Scheduled) || !has_jobs(JobFilter::AdHoc) {
        return Ok(Vec::new());
    }
    let limit_search = LimitSearch::new(evaluator, JobFilter::AdHoc)?;
    let mut mixes = Vec::new();
    for sku in list_spark_skus(evaluator) {
        let scheduled_score =
            evaluator.evaluate_sku(sku, Variant::Standard, JobFilter::Scheduled)?;
        let (search, score) = limit_search.find_smallest_limit(&scheduled_score)?;
        let serves = score.meets_goal(evaluator.budget);
        mixes.push(Evaluation {
            setup: Setup::Mix {
                sku,
                base_sku: evaluator.options.base_sku,
                max_cu: search.max_cu,
            },
            variant: Variant::Standard,
            score,
            search: Some(search),
        });
        if serves {
            break;
        }
    }
    Ok(mixes)
}
