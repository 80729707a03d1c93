//! What the admin port's handlers share.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use axum::extract::State;
use tokio_util::sync::CancellationToken;
use vcore::Gate;
use vcore::overload::OverloadControl;
use vcore::telemetry::Observed;

use crate::backend::Backend;
use crate::config::AdminToken;
use crate::livy::Tracker;
use crate::readiness::Readiness;
use crate::state::{LimitsStore, UsageMap};
use crate::telemetry::MetricsRecorder;
use crate::upstream::UpstreamGroup;

pub type SharedState<B> = State<Arc<AdminState<B>>>;

pub struct AdminState<B> {
    pub admitter: OverloadControl<Observed<B>>,
    pub token: Arc<ArcSwapOption<AdminToken>>,
    pub recorder: MetricsRecorder,
    pub readiness: Readiness,
    pub upstreams: Arc<ArcSwap<UpstreamGroup>>,
    /// Each open client connection holds one core.
    pub connections: Gate,
    pub livy: Option<Arc<Tracker>>,
    /// The usage of earlier processes.
    pub restored_usage: Arc<UsageMap>,
    pub limits_store: Option<Arc<LimitsStore>>,
    pub drain_token: CancellationToken,
}

impl<B: Backend> AdminState<B> {
    pub fn get_backend(&self) -> &B {
        self.admitter.admitter().inner()
    }
}
