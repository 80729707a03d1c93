//! The end of a run: every job finishes, and the idle limiter is checked.

use std::collections::VecDeque;

use super::checkpoint::Checkpoint;
use super::class::{TENANT_COUNT, create_tenant_options};
use super::client::Client;
use super::state::AuditState;
use crate::audit::report::Check;
use crate::{Capabilities, Limiter, Rejection, Submission};

/// Each tenant's job size in the fair-share check. At most two such jobs run at once.
const TENANT_CORES: [u32; TENANT_COUNT] = [4, 2, 3, 2];
const SHARED_CORES: u32 = 4;
const BACKLOG_PER_TENANT: usize = 3;
const FAIR_SHARE_JOB_COUNT: usize = 1_000;
/// The relative error that is allowed in a tenant's share.
const FAIR_SHARE_TOLERANCE: f64 = 0.05;

/// Runs every remaining job to its end.
pub fn drain_jobs<L: Limiter>(checkpoint: &mut Checkpoint<'_, L>) {
    let mut clients: Vec<&mut Client<L>> = checkpoint
        .clients
        .iter_mut()
        .map(|client| &mut **client)
        .collect();
    let mut has_progressed = true;
    while std::mem::take(&mut has_progressed) {
        clients.retain_mut(|client| {
            client.collect_outcomes(0);
            while client.count_running() > 0 {
                has_progressed = true;
                client.release_oldest_jobs(usize::MAX, 0);
                client.collect_outcomes(0);
            }
            client.count_queued() > 0
        });
    }
    for client in clients {
        let message = format_args!(
            "{} queued jobs never received an outcome",
            client.count_queued()
        );
        checkpoint
            .state
            .record_violation(Check::OneOutcome, message);
        client.drop_all_tickets();
    }
}

/// Checks that an idle limiter grants its whole ceiling.
pub fn check_all_cores_free<L: Limiter>(limiter: &L, state: &AuditState) {
    // Another rejection, such as a tenant's own limit, says nothing about the ceiling.
    if let Err(Rejection::NoFreeCores) = acquire_cores(limiter, state.config.ceiling) {
        let message = format_args!(
            "fewer than {} cores are free after the last job ended",
            state.config.ceiling
        );
        state.record_violation(Check::StateAtRest, message);
    }
}

/// Keeps every tenant backlogged on an idle limiter, and checks the cores that each receives.
pub fn check_fair_shares<L: Limiter>(limiter: &L, state: &AuditState) {
    let can_hold_backlog = state.config.queue_limit as usize >= TENANT_COUNT * BACKLOG_PER_TENANT;
    let reserved_cores = state
        .config
        .ceiling
        .checked_sub(SHARED_CORES)
        .filter(|_| can_hold_backlog);
    let Some(granted_cores) = reserved_cores.and_then(|cores| measure_shares(limiter, cores))
    else {
        return;
    };
    let get_weight = |tenant| f64::from(create_tenant_options(tenant).weight);
    let total_weight: f64 = (0..TENANT_COUNT).map(get_weight).sum();
    let total_cores: u32 = granted_cores.iter().sum();
    for (tenant, cores) in granted_cores.into_iter().enumerate() {
        let expected = f64::from(total_cores) * get_weight(tenant) / total_weight;
        if (f64::from(cores) - expected).abs() > expected * FAIR_SHARE_TOLERANCE {
            let message = format_args!(
                "backlogged tenant {tenant} received {cores} of {total_cores} cores, expected {expected:.0}"
            );
            state.record_violation(Check::FairShare, message);
        }
    }
}

/// Returns the cores granted to each tenant, or `None` if a job was rejected.
fn measure_shares<L: Limiter>(limiter: &L, reserved_cores: u32) -> Option<[u32; TENANT_COUNT]> {
    let _reserved = acquire_cores(limiter, reserved_cores).ok()?;
    let (mut granted_cores, mut running) = ([0; TENANT_COUNT], VecDeque::new());
    let mut queues: [VecDeque<L::Ticket>; TENANT_COUNT] = Default::default();
    for _ in 0..FAIR_SHARE_JOB_COUNT {
        for (tenant, queue) in queues.iter_mut().enumerate() {
            let previous_count = running.len();
            while let Some(outcome) = queue
                .front_mut()
                .and_then(|ticket| limiter.poll_ticket(ticket, None))
            {
                running.push_back(outcome.ok()?);
                queue.pop_front();
            }
            // The second bound ends the loop on a limiter that ignores its ceiling.
            while queue.len() < BACKLOG_PER_TENANT && running.len() <= SHARED_CORES as usize {
                match limiter.submit(TENANT_CORES[tenant], create_tenant_options(tenant), None) {
                    Submission::Running(permit) => running.push_back(permit),
                    Submission::Queued(ticket) => queue.push_back(ticket),
                    Submission::Rejected(_) => return None,
                }
            }
            granted_cores[tenant] += (running.len() - previous_count) as u32 * TENANT_CORES[tenant];
        }
        running.pop_front();
    }
    Some(granted_cores)
}

/// Acquires `total_cores`, in jobs as large as the limiter allows.
fn acquire_cores<L: Limiter>(limiter: &L, total_cores: u32) -> Result<Vec<L::Permit>, Rejection> {
    let (mut permits, mut missing_cores) = (Vec::new(), total_cores);
    let mut max_job_cores = if L::CAPABILITIES.contains(Capabilities::WEIGHTS) {
        total_cores
    } else {
        1
    };
    while missing_cores > 0 {
        let cores = max_job_cores.min(missing_cores);
        match limiter.try_acquire(cores) {
            Ok(permit) => {
                permits.push(permit);
                missing_cores -= cores;
            }
            Err(Rejection::TooLarge) if cores > 1 => max_job_cores = cores / 2,
            Err(rejection) => return Err(rejection),
        }
    }
    Ok(permits)
}
