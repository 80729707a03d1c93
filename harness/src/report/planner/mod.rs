//! Text, JSON and HTML for the results of `replay` and `plan`.

mod labels;
mod plan_json;
mod plan_page;
mod plan_text;
mod replay_page;
mod replay_text;
mod timeline_charts;

pub use self::plan_page::build_plan_page;
pub use self::plan_text::PlanReport;
pub use self::replay_page::build_replay_page;
pub use self::replay_text::{Baseline, ReplayReport};
