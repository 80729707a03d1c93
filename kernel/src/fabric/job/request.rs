//! A job's request, and the checks that reserve nothing.

use std::sync::atomic::Ordering;

use crate::JobOptions;
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::packed::PackedSettings;
use crate::fabric::settings::size::Size;
use crate::fabric::state::CapacityState;
use crate::fabric::table::slot::JobRecord;
use crate::fabric::trigger::Trigger;
use crate::fabric::workspace::rules::{AtomicRules, RuleFlags};
use crate::fabric::workspace::state::WorkspaceState;

/// The arguments of a submission.
#[derive(Clone, Copy)]
pub(crate) struct JobRequest {
    pub(crate) trigger: Trigger,
    pub(crate) size: Size,
    pub(crate) options: JobOptions,
}

/// A request that has passed [`CapacityState::validate_job`].
#[derive(Clone, Copy)]
pub(super) struct ValidJob {
    pub(super) record: JobRecord,
    pub(super) size: Size,
    pub(super) options: JobOptions,
    /// The settings that it was checked against.
    pub(super) settings: PackedSettings,
}

/// Returns the cores on which a job of `size` is admitted.
#[inline(always)]
pub(crate) fn compute_initial_cores(
    size: Size,
    settings: PackedSettings,
    (rules, flags): (&AtomicRules, RuleFlags),
) -> u32 {
    if !flags.reserves_maximum() {
        return size.start_cores;
    }
    let workspace_limit = rules.limits.load().get_max_job_cores();
    size.compute_reserved_cores(settings.get_max_job_cores().min(workspace_limit))
}

/// Checks that one job of `size` may hold `needed` cores, in the capacity and in its workspace.
#[inline(always)]
pub(super) fn check_job_size(
    needed: u32,
    size: Size,
    settings: PackedSettings,
    (rules, flags): (&AtomicRules, RuleFlags),
) -> Result<(), Refusal> {
    settings.check_job_size(needed, size.get_indivisible_cores())?;
    if flags.has_limits()
        && let ceiling = rules.limits.load().get_max_job_cores()
        && needed > ceiling
    {
        return Err(Refusal::OverWorkspaceCeiling { needed, ceiling });
    }
    Ok(())
}

impl CapacityState {
    /// [`validate_job`](Self::validate_job) under the rules of an existing workspace, which it
    /// returns too.
    #[inline(always)]
    pub(super) fn validate_in_workspace(
        &self,
        workspace_index: u32,
        request: JobRequest,
    ) -> Result<(&WorkspaceState, ValidJob), Refusal> {
        let workspace = &self.workspaces[workspace_index];
        let rules = workspace.select_rules(&self.default_rules);
        Ok((
            workspace,
            self.validate_job(workspace_index, rules, request)?,
        ))
    }

    /// Checks the size, the lease and the debt without reserving cores. Size errors take precedence.
    #[inline(always)]
    pub(super) fn validate_job(
        &self,
        workspace_index: u32,
        rules: (&AtomicRules, RuleFlags),
        request: JobRequest,
    ) -> Result<ValidJob, Refusal> {
        let JobRequest {
            trigger,
            size,
            options,
        } = request;
        let (settings, now) = (self.load_settings(), self.read_clock());
        let cores = compute_initial_cores(size, settings, rules);
        check_job_size(cores, size, settings, rules)?;
        self.check_lease(now)?;
        self.debt.check_debt(now)?;
        let record = JobRecord {
            workspace_index,
            is_counted: rules.1.has_limits(),
            trigger,
            priority: options.priority,
            node_cores: size.get_indivisible_cores(),
            cores,
            submit_time: now,
        };
        Ok(ValidJob {
            record,
            size,
            options,
            settings,
        })
    }

    /// Returns `options` with the workspace `name`, which has `rules`, as the tenant.
    pub(super) fn add_tenant(
        &self,
        options: JobOptions,
        name: &str,
        rules: &AtomicRules,
    ) -> JobOptions {
        options.tenant(self.hash_name(name), rules.weight.load(Ordering::Relaxed))
    }
}
