//! Builds each limiter, and runs the load on it.

mod capacity;
mod peer;

use std::sync::Arc;

use vcore_comparison::peers::{
    AsyncWeighted, Asyncband, FuturesIntrusive, MaitakeSync, ParkingLot, Tokio,
};
use vcore_comparison::workers::pin_thread;
use vcore_verify::GateLimiter;
use vcore_verify::audit::{AuditOptions, AuditReport, RoundReport, run_load};

use super::plan::{LimiterKind, Plan};
pub use capacity::convert_cause;
use peer::PeerLimiter;

/// Runs the plan's load once, on a new limiter of `kind`.
pub fn run_limiter(
    plan: &Plan,
    kind: LimiterKind,
    thread_count: usize,
    observe_round: &mut dyn FnMut(RoundReport<'_>),
) -> anyhow::Result<AuditReport> {
    let config = &plan.create_config(kind);
    let options = &AuditOptions {
        thread_count,
        skipped_checks: plan
            .find_skipped_checks(kind)
            .map_or_else(Vec::new, |(checks, _)| checks.to_vec()),
        on_thread_start: if thread_count > 1 { pin_thread } else { |_| () },
        ..plan.options.clone()
    };
    macro_rules! run_on {
        ($limiter:expr) => {
            run_load(config, &[Arc::new($limiter)], options, observe_round)
        };
    }
    Ok(match kind {
        _ if plan.is_capacity(kind) => run_load(
            config,
            &capacity::create_handles(&plan.capacity, config)?,
            options,
            observe_round,
        ),
        LimiterKind::Vcore | LimiterKind::Gate => run_on!(GateLimiter::new(config)?),
        LimiterKind::Tokio => run_on!(PeerLimiter::<Tokio>::new(config, options)),
        LimiterKind::Asyncband => run_on!(PeerLimiter::<Asyncband>::new(config, options)),
        LimiterKind::MaitakeSync => run_on!(PeerLimiter::<MaitakeSync>::new(config, options)),
        LimiterKind::FuturesIntrusive => {
            run_on!(PeerLimiter::<FuturesIntrusive>::new(config, options))
        }
        LimiterKind::AsyncWeightedSemaphore => {
            run_on!(PeerLimiter::<AsyncWeighted>::new(config, options))
        }
        LimiterKind::ParkingLot => run_on!(PeerLimiter::<ParkingLot>::new(config, options)),
    }?)
}
