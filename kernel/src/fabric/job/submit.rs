//! Submission: Fabric's rules, then the workspace's quota, then the gate.
//!
//! The path on which a job starts at once is inlined whole into the caller. Passing its values
//! through memory would cost more than all the rest.

use super::queued::{QueuedJob, Submission};
use super::request::{JobRequest, ValidJob};
use super::running::Job;
use crate::fabric::refusal::Refusal;
use crate::fabric::state::{CapacityRef, CapacityState};
use crate::fabric::table::slot::JobRecord;
use crate::fabric::trigger::Trigger;
use crate::fabric::workspace::quota::{QuotaMode, Reservation};
use crate::fabric::workspace::state::WorkspaceState;
use crate::fabric::workspace::table::WorkspaceTable;
use crate::{Admission, JobOptions, Priority, QueuePolicy, Refused, Submitted};

/// Whether a job may enter the gate's queue.
enum QueueAccess {
    /// Its trigger never queues.
    Never,
    /// It may. If its workspace counts it, the queued quota is reserved.
    Allowed,
    /// Its workspace is at `max_queued_cores`.
    Denied(Refusal),
}

/// Runs, queues or rejects a job. `create_ref` returns the reference that a running job keeps.
#[inline(always)]
pub(crate) fn submit_job<'a>(
    capacity: &CapacityRef<'_>,
    workspace_index: u32,
    request: JobRequest,
    create_ref: impl FnOnce() -> CapacityRef<'a>,
) -> Result<Submission<'a>, Refusal> {
    let state: &CapacityState = capacity;
    let (workspace, job) = state.validate_in_workspace(workspace_index, request)?;
    if (job.record.is_counted || !state.gate.raw().try_acquire_fast(job.record.cores))
        && let Some(submission) = submit_slow(capacity, &{ job })?
    {
        return Ok(submission);
    }
    Ok(Submission::Running(start_job(create_ref(), workspace, job)))
}

/// Runs or rejects a job, whatever its trigger.
#[inline(always)]
pub(crate) fn try_admit_job<'a>(
    capacity: &CapacityRef<'_>,
    workspace_index: u32,
    request: JobRequest,
    create_ref: impl FnOnce() -> CapacityRef<'a>,
) -> Result<Job<'a>, Refusal> {
    let state: &CapacityState = capacity;
    let (workspace, job) = state.validate_in_workspace(workspace_index, request)?;
    match job.record.is_counted {
        true => acquire_counted_cores(state, workspace_index, job.record.cores)?,
        false => state.gate.raw().try_acquire(job.record.cores)?,
    }
    Ok(start_job(create_ref(), workspace, job))
}

/// Starts a job if that is cheap, and passes no queued job. `None` is not a rejection.
#[inline(always)]
pub(crate) fn try_start_job(
    capacity: &CapacityRef<'_>,
    workspace_index: u32,
    request: JobRequest,
) -> Option<Job<'static>> {
    let state: &CapacityState = capacity;
    let (workspace, job) = state.validate_in_workspace(workspace_index, request).ok()?;
    let is_acquired = match job.record.is_counted {
        true => try_acquire_counted_cores_fast(state, workspace_index, job.record.cores),
        false => state.gate.raw().try_acquire_fast(job.record.cores),
    };
    if !is_acquired {
        return None;
    }
    Some(start_job(capacity.to_counted(), workspace, job))
}

/// [`acquire_counted_cores`] that never overtakes, and whose `false` is not a rejection.
fn try_acquire_counted_cores_fast(capacity: &CapacityState, index: u32, cores: u32) -> bool {
    let Ok(reservation) = capacity.reserve_quota(index, cores, QuotaMode::Reject) else {
        return false;
    };
    let is_acquired = capacity.gate.raw().try_acquire_fast(cores);
    if !is_acquired {
        capacity.release_quota(index, reservation, cores);
    }
    is_acquired
}

/// Starts a job that already runs elsewhere, without checking any limit. It is uncounted, so its
/// workspace's limits include its cores without a reservation.
pub(crate) fn adopt_job(
    capacity: &CapacityRef<'_>,
    workspace_index: u32,
    trigger: Trigger,
    cores: u32,
) -> Result<Job<'static>, Refusal> {
    if cores == 0 {
        return Err(Refused::ZeroCores.into());
    }
    capacity.gate.raw().force_acquire(cores)?;
    let (options, submit_time) = (JobOptions::new(), capacity.read_clock());
    let record = JobRecord {
        workspace_index,
        is_counted: false,
        trigger,
        priority: Priority::default(),
        node_cores: 1,
        cores,
        submit_time,
    };
    let job = ValidJob {
        record,
        size: cores.into(),
        options,
        settings: capacity.load_settings(),
    };
    capacity.debt.catch_up(submit_time);
    Ok(start_job(
        capacity.to_counted(),
        &capacity.workspaces[workspace_index],
        job,
    ))
}

/// Lists and meters a job that holds its cores.
#[inline(always)]
fn start_job<'a>(capacity: CapacityRef<'a>, workspace: &WorkspaceState, job: ValidJob) -> Job<'a> {
    let record = job.record;
    let account = record.to_account(job.settings.get_billing());
    // The caller has closed the timepoints before `submit_time`.
    capacity.record_core_delta(
        workspace,
        account,
        record.cores.cast_signed(),
        record.submit_time,
    );
    let id = capacity.table.insert_running(record, job.settings);
    Job::new(capacity, id, job.size, record.cores, account)
}

/// Acquires free cores from both the workspace and the gate, or from neither.
fn acquire_counted_cores(
    capacity: &CapacityState,
    workspace_index: u32,
    cores: u32,
) -> Result<(), Refusal> {
    capacity.reserve_quota(workspace_index, cores, capacity.get_immediate_quota_mode())?;
    capacity.gate.raw().try_acquire(cores).map_err(|refused| {
        capacity.release_quota(workspace_index, Reservation::Admitted, cores);
        refused.into()
    })
}

/// Returns `None` if the job holds its cores, and the caller is to start it.
#[inline(never)]
fn submit_slow<'a>(
    capacity: &CapacityRef<'_>,
    job: &ValidJob,
) -> Result<Option<Submission<'a>>, Refusal> {
    let (index, cores) = (job.record.workspace_index, job.record.cores);
    let may_queue = job.record.trigger.queues(job.settings.get_billing());
    match (job.record.is_counted, may_queue) {
        (false, false) => capacity.gate.raw().try_acquire(cores)?,
        (true, false) => acquire_counted_cores(capacity, index, cores)?,
        (false, true) => return submit_to_gate(capacity, job, QueueAccess::Allowed),
        (true, true) => return submit_counted(capacity, job),
    }
    Ok(None)
}

/// [`submit_slow`] for a job that may queue, in a workspace that has limits.
#[inline]
fn submit_counted<'a>(
    capacity: &CapacityRef<'_>,
    job: &ValidJob,
) -> Result<Option<Submission<'a>>, Refusal> {
    let (index, cores) = (job.record.workspace_index, job.record.cores);
    let reservation = capacity.reserve_quota(index, cores, QuotaMode::Defer)?;
    if reservation == Reservation::Admitted && capacity.gate.raw().try_acquire_fast(cores) {
        return Ok(None);
    }
    let access = capacity.reserve_queued_quota(index, cores);
    let access = access.map_or_else(QueueAccess::Denied, |()| QueueAccess::Allowed);
    match (reservation, access) {
        (Reservation::Admitted, access) => submit_to_gate(capacity, job, access),
        (Reservation::Deferred, QueueAccess::Denied(refusal)) => {
            capacity.release_quota(index, reservation, cores);
            Err(refusal)
        }
        (Reservation::Deferred, _) => defer_job(capacity, job).map(Some),
    }
}

/// [`submit_slow`] for a job whose quota, if it is counted, is reserved.
fn submit_to_gate<'a>(
    capacity: &CapacityRef<'_>,
    job: &ValidJob,
    access: QueueAccess,
) -> Result<Option<Submission<'a>>, Refusal> {
    let (index, cores) = (job.record.workspace_index, job.record.cores);
    let workspace = &capacity.workspaces[index];
    let options = match capacity.queue_rules.policy {
        QueuePolicy::Fair => {
            let (rules, _) = workspace.select_rules(&capacity.default_rules);
            capacity.add_tenant(job.options, workspace.get_name(), rules)
        }
        _ => job.options,
    };
    let holds_queued_quota = job.record.is_counted && matches!(access, QueueAccess::Allowed);
    let result = request_cores(capacity, cores, options, access);
    if holds_queued_quota && !matches!(result, Ok(Admission::Queued(_))) {
        workspace.quota.release_queued(cores);
    }
    if job.record.is_counted && result.is_err() {
        capacity.release_quota(index, Reservation::Admitted, cores);
    }
    register_admission(capacity, job, result?)
}

fn request_cores(
    capacity: &CapacityState,
    cores: u32,
    options: JobOptions,
    access: QueueAccess,
) -> Result<Submitted<'_>, Refusal> {
    let gate = &capacity.gate;
    match access {
        QueueAccess::Allowed => Ok(gate.submit_with(cores, options)?),
        QueueAccess::Never => Ok(Admission::Running(gate.try_admit(cores)?)),
        // A job that may queue never overtakes.
        QueueAccess::Denied(refusal) if gate.snapshot().queued > 0 => Err(refusal),
        QueueAccess::Denied(refusal) => match gate.try_admit(cores) {
            Err(Refused::NoFreeCores { .. }) => Err(refusal),
            result => Ok(Admission::Running(result?)),
        },
    }
}

/// Takes over the gate's permit or ticket. Returns `None` for a permit.
fn register_admission<'a>(
    capacity: &CapacityRef<'_>,
    job: &ValidJob,
    admission: Submitted<'_>,
) -> Result<Option<Submission<'a>>, Refusal> {
    match admission {
        Admission::Running(permit) => {
            permit.into_cores();
            Ok(None)
        }
        Admission::Queued(ticket) => {
            let ticket = ticket.into_owned();
            QueuedJob::register_queued(capacity.to_counted(), *job, ticket).map(Some)
        }
    }
}

/// Queues a job, whose deferred and queued quota is reserved, in its workspace.
#[cold]
fn defer_job<'a>(capacity: &CapacityRef<'_>, job: &ValidJob) -> Result<Submission<'a>, Refusal> {
    let (index, needed) = (job.record.workspace_index, job.record.cores);
    let workspace = &capacity.workspaces[index];
    let (rules, _) = workspace.select_rules(&capacity.default_rules);
    let options = capacity.add_tenant(job.options, workspace.get_name(), rules);
    let refused = match capacity.deferred.gate.submit_owned_with(needed, options) {
        Ok(Admission::Queued(ticket)) => {
            return QueuedJob::register_deferred(capacity.to_counted(), *job, ticket);
        }
        Ok(Admission::Running(_)) => unreachable!("the deferred queue's gate has a share of zero"),
        Err(refused) => refused,
    };
    workspace.quota.release_queued(needed);
    capacity.release_quota(index, Reservation::Deferred, needed);
    Err(match refused {
        Refused::QueueFull { .. } => Refusal::WorkspaceRunningFull {
            needed,
            running: workspace.get_load().running,
            limit: capacity.get_local_limits(workspace).running,
        },
        _ => refused.into(),
    })
}

/// Submits the first job of the workspace `name`. `create_workspace` returns the workspace's index,
/// and is called only after the gate has admitted or queued the job.
#[cold]
pub(crate) fn submit_first_job<E: From<Refusal>>(
    capacity: &CapacityRef<'_>,
    name: &str,
    request: JobRequest,
    create_workspace: impl FnOnce() -> Result<u32, E>,
) -> Result<Submission<'static>, E> {
    let rules = (&capacity.default_rules, capacity.default_rules.load_flags());
    let mut job = capacity.validate_job(WorkspaceTable::DEFAULT_INDEX, rules, request)?;
    let (needed, limit) = (job.record.cores, rules.0.limits.load().queued);
    let access = match job.record.trigger.queues(job.settings.get_billing()) {
        false => QueueAccess::Never,
        true if needed <= limit => QueueAccess::Allowed,
        true => QueueAccess::Denied(Refusal::WorkspaceQueueFull {
            needed,
            queued: 0,
            limit,
        }),
    };
    let options = capacity.add_tenant(job.options, name, rules.0);
    let admission = request_cores(capacity, needed, options, access)?;

    let index = create_workspace()?;
    job.record.workspace_index = index;
    let is_queued = matches!(admission, Admission::Queued(_));
    if job.record.is_counted && !try_reserve_first_quota(capacity, index, needed, is_queued) {
        // Another thread filled the workspace first, or this replica has no share of it.
        drop(admission);
        return Ok(submit_job(capacity, index, request, || {
            capacity.to_counted()
        })?);
    }
    let start = || {
        Submission::Running(start_job(
            capacity.to_counted(),
            &capacity.workspaces[index],
            job,
        ))
    };
    Ok(register_admission(capacity, &job, admission)?.unwrap_or_else(start))
}

fn try_reserve_first_quota(
    capacity: &CapacityState,
    index: u32,
    cores: u32,
    is_queued: bool,
) -> bool {
    if capacity
        .reserve_quota(index, cores, QuotaMode::Reject)
        .is_err()
    {
        return false;
    }
    let is_reserved = !is_queued || capacity.reserve_queued_quota(index, cores).is_ok();
    if !is_reserved {
        capacity.release_quota(index, Reservation::Admitted, cores);
    }
    is_reserved
}
