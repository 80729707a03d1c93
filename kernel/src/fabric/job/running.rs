//! A running job.

use std::fmt;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use super::request::check_job_size;
use crate::Gate;
use crate::fabric::refusal::Refusal;
use crate::fabric::settings::size::Size;
use crate::fabric::state::{CapacityRef, CapacityState};
use crate::fabric::table::id::JobId;
use crate::fabric::table::slot::JobAccount;
use crate::fabric::workspace::quota::Reservation;
use crate::sync::fence;

/// A [`Job`] that borrows nothing.
pub type OwnedJob = Job<'static>;

/// A running job. It holds its cores, is listed and is metered until it is dropped.
#[must_use = "dropping a job releases its cores"]
pub struct Job<'a> {
    id: JobId,
    size: Size,
    cores: u32,
    /// A copy of what its slot holds, so that a release need not wait for that load.
    account: JobAccount,
    capacity: CapacityRef<'a>,
}

impl<'a> Job<'a> {
    /// For a job that holds `cores` of the gate, is `Running` in the table and is being metered.
    #[inline(always)]
    pub(super) fn new(
        capacity: CapacityRef<'a>,
        id: JobId,
        size: Size,
        cores: u32,
        account: JobAccount,
    ) -> Self {
        Self {
            id,
            size,
            cores,
            account,
            capacity,
        }
    }

    /// Its id in the job table.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The cores that it holds.
    #[inline]
    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// The nodes that it holds. For a job of plain cores, its cores.
    pub fn nodes(&self) -> u32 {
        self.cores / self.size.node_cores
    }

    /// Adds all of `nodes`, or none.
    ///
    /// It never waits, and is allowed while the capacity is overdrawn. It may take free cores while
    /// jobs are queued, unless [overtaking](crate::fabric::CapacityBuilder::overtaking) is off.
    ///
    /// # Errors
    /// The cores are not free, or would exceed the pool's maximum or a limit of the capacity or the
    /// workspace. The job then runs on unchanged.
    #[inline]
    pub fn scale_up(&mut self, nodes: u32) -> Result<(), Refusal> {
        if nodes == 0 {
            return Ok(());
        }
        let extra_cores = nodes.saturating_mul(self.size.node_cores);
        let (needed, maximum) = (self.cores.saturating_add(extra_cores), self.size.max_cores);
        if needed > maximum {
            return Err(Refusal::PoolAtMaximum { needed, maximum });
        }
        let capacity = &*self.capacity;
        let (account, now) = (self.account, capacity.read_clock());
        let (index, mode) = (account.workspace_index, capacity.get_immediate_quota_mode());
        let workspace = &capacity.workspaces[index];
        let rules = workspace.select_rules(&capacity.default_rules);
        check_job_size(needed, self.size, capacity.load_settings(), rules)?;
        capacity.check_lease(now)?;

        // An uncounted job under a later limit reserves its cores only until the meter has them.
        let needs_quota = account.is_counted || rules.1.has_limits();
        if needs_quota {
            capacity.reserve_quota(index, extra_cores, mode)?;
        }
        let acquired = capacity.gate.raw().try_acquire(extra_cores);
        if acquired.is_ok() {
            self.cores = needed;
            capacity.table.set_cores(self.id, needed);
            capacity.debt.catch_up(now);
            capacity.record_core_delta(workspace, account, extra_cores.cast_signed(), now);
        }
        if needs_quota && !(acquired.is_ok() && account.is_counted) {
            capacity.release_quota(index, Reservation::Admitted, extra_cores);
        }
        Ok(acquired?)
    }

    /// Adds nodes while they are free and the rules allow, and returns how many.
    pub fn scale_up_fully(&mut self) -> u32 {
        let initial_nodes = self.nodes();
        let max_extra_cores = self.size.max_cores.min(Gate::MAX_CEILING) - self.cores;
        let max_extra_nodes = max_extra_cores / self.size.node_cores;
        // A binary search for the number that fits. A refusal only means that this bit is zero.
        for bit in (0..u32::BITS - max_extra_nodes.leading_zeros()).rev() {
            let _refusal = self.scale_up(1 << bit);
        }
        self.nodes() - initial_nodes
    }

    /// Releases up to `nodes`, keeping its pool's minimum, and returns how many.
    #[inline]
    pub fn scale_down(&mut self, nodes: u32) -> u32 {
        let nodes = nodes.min((self.cores - self.size.get_min_cores()) / self.size.node_cores);
        let (capacity, cores) = (&*self.capacity, nodes * self.size.node_cores);
        if cores > 0 {
            self.cores -= cores;
            capacity.table.set_cores(self.id, self.cores);
            let (account, now) = (self.account, capacity.read_clock());
            capacity.release_cores(account, cores, now);
        }
        nodes
    }

    /// Whether it was cancelled. It holds its cores until it is dropped.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let state = self.capacity.table.get_state(self.id);
        state.is_cancelled(self.capacity.load_settings().get_epoch())
    }

    /// Ready once the job is cancelled. Only the waker of the latest call is woken.
    pub fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.capacity.table.register_waker(self.id, cx.waker());
        // Either this sees the cancellation, or the canceller sees this job and its waker.
        fence(Ordering::SeqCst);
        if self.is_cancelled() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Waits until the job is cancelled. The future is cancel safe.
    pub async fn cancelled(&mut self) {
        std::future::poll_fn(|cx| self.poll_cancelled(cx)).await;
    }
}

impl Drop for Job<'_> {
    // Passing only values lets the caller keep the job in registers.
    #[inline(always)]
    fn drop(&mut self) {
        finish_job(&self.capacity, self.id, self.cores, self.account);
    }
}

fn finish_job(capacity: &CapacityState, id: JobId, cores: u32, account: JobAccount) {
    let now = capacity.read_clock();
    capacity.table.remove_running(id);
    capacity.release_cores(account, cores, now);
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Job");
        fields.field("id", &self.id);
        fields.field("cores", &self.cores).finish()
    }
}
