//! The output of `vcore plan --json`.

use serde::Serialize;
use vcore_planner::plan::Candidate;
use vcore_planner::replay::InputSummary;

use super::plan_text::{PlanReport, list_failure_phrases};

#[derive(Serialize)]
struct PlanJson<'a> {
    answer: String,
    recommended: Option<CandidateJson<'a>>,
    recommended_pay_as_you_go: Option<CandidateJson<'a>>,
    recommended_at_max_allocation: Option<CandidateJson<'a>>,
    current: Vec<CandidateJson<'a>>,
    jobs: usize,
    goal: String,
    max_wait_p95_s: f64,
    max_lost: u64,
    price: f64,
    reserved_price: f64,
    period_s: f64,
    other_cu: f64,
    options: Vec<CandidateJson<'a>>,
    trial: CandidateJson<'a>,
    warnings: Vec<String>,
    assumptions: Vec<String>,
    #[serde(flatten)]
    input: &'a InputSummary,
}

#[derive(Serialize)]
struct CandidateJson<'a> {
    #[serde(flatten)]
    candidate: &'a Candidate,
    failures: Vec<String>,
}

impl<'a> From<&'a Candidate> for CandidateJson<'a> {
    fn from(candidate: &'a Candidate) -> Self {
        Self {
            candidate,
            failures: list_failure_phrases(candidate),
        }
    }
}

impl PlanReport<'_> {
    /// Returns the object that `--json` prints.
    pub fn to_json(&self) -> impl Serialize {
        let (plan, options) = (self.plan, self.options);
        PlanJson {
            answer: self.list_answer_sentences().join(" "),
            recommended: plan.find_recommended().map(Into::into),
            recommended_pay_as_you_go: plan.find_recommended_pay_as_you_go().map(Into::into),
            recommended_at_max_allocation: plan
                .recommended_at_max_allocation
                .as_ref()
                .map(Into::into),
            current: plan.current.iter().map(Into::into).collect(),
            jobs: self.history.jobs().len(),
            goal: self.describe_goal(),
            max_wait_p95_s: options.goal.max_wait_p95.as_secs_f64(),
            max_lost: plan.max_lost,
            price: options.price,
            reserved_price: options.get_reserved_price(),
            period_s: plan.period.as_secs_f64(),
            other_cu: self.history.other_workloads().compute_mean_cu(),
            options: plan.candidates.iter().map(Into::into).collect(),
            trial: (&plan.trial).into(),
            warnings: self.list_warnings(),
            assumptions: self.list_assumptions(),
            input: &plan.input,
        }
    }
}
