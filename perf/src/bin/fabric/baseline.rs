//! What a user would build in place of `Capacity`: tokio's semaphore, a concurrent map for the job
//! table, and the same accounting. It reads the same coarse clock, and allocates nothing for a job.

use std::hint::black_box;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use dashmap::DashMap;
use tokio::sync::Semaphore;
use vcore::Clock;
use vcore::fabric::Trigger;

use crate::subject::{Setup, Subject};

/// What `JobInfo` shows. The usage of running jobs can be summed from these too.
#[allow(dead_code, reason = "only a listing would read them")]
pub struct Row {
    workspace: usize,
    trigger: Trigger,
    cores: u32,
    submit_time: Duration,
    is_cancelled: bool,
}

/// A concurrent map from a job's id to its row.
pub trait JobMap: Default + Send + Sync + 'static {
    const NAME: &'static str;
    fn insert_row(&self, id: u64, row: Row);
    fn remove_row(&self, id: u64);
}

/// The hash function that `Capacity` uses too.
type Hasher = foldhash::fast::RandomState;

pub type Dash = DashMap<u64, Row, Hasher>;
pub type Scc = scc::HashMap<u64, Row, Hasher>;

impl JobMap for Dash {
    const NAME: &'static str = "tokio + dashmap";

    fn insert_row(&self, id: u64, row: Row) {
        self.insert(id, row);
    }

    fn remove_row(&self, id: u64) {
        self.remove(&id);
    }
}

impl JobMap for Scc {
    const NAME: &'static str = "tokio + scc";

    fn insert_row(&self, id: u64, row: Row) {
        black_box(self.insert_sync(id, row).is_ok());
    }

    fn remove_row(&self, id: u64) {
        self.remove_sync(&id);
    }
}

struct Workspace {
    ceiling: Option<Semaphore>,
    core_micros: AtomicU64,
}

impl Workspace {
    fn new(setup: Setup) -> Self {
        Self {
            ceiling: setup
                .workspace_ceiling
                .map(|cores| Semaphore::new(cores as usize)),
            core_micros: AtomicU64::new(0),
        }
    }
}

pub struct BaselineCapacity<Map> {
    cores: CachePadded<Semaphore>,
    next_id: CachePadded<AtomicU64>,
    jobs: Map,
    default_workspace: CachePadded<Workspace>,
    workspaces: DashMap<Box<str>, Arc<Workspace>, Hasher>,
    /// A timer task would compute the debt, and set this.
    overdrawn_until_micros: AtomicU64,
    setup: Setup,
    clock: Clock,
}

impl<Map: JobMap> BaselineCapacity<Map> {
    fn get_or_create_workspace(&self, name: &str) -> Arc<Workspace> {
        if let Some(workspace) = self.workspaces.get(name) {
            return Arc::clone(&workspace);
        }
        let entry = self.workspaces.entry(name.into());
        Arc::clone(&entry.or_insert_with(|| Arc::new(Workspace::new(self.setup))))
    }
}

impl<Map: JobMap> Subject for Arc<BaselineCapacity<Map>> {
    const NAME: &'static str = Map::NAME;
    type Job<'a> = Job<Map, &'a BaselineCapacity<Map>>;
    type OwnedJob = Job<Map, Self>;

    fn create(setup: Setup) -> Self {
        Arc::new(BaselineCapacity {
            cores: Semaphore::new(setup.ceiling as usize).into(),
            next_id: CachePadded::default(),
            jobs: Map::default(),
            default_workspace: Workspace::new(setup).into(),
            workspaces: DashMap::default(),
            overdrawn_until_micros: AtomicU64::new(0),
            setup,
            clock: Clock::real(),
        })
    }

    #[inline(always)]
    fn start_job(&self, trigger: Trigger, cores: u32) -> Option<Self::Job<'_>> {
        Job::start(self, None, trigger, cores, || &**self)
    }

    #[inline(always)]
    fn request_job(&self, name: Option<&str>, cores: u32) -> Option<Self::OwnedJob> {
        let workspace = name.map(|name| self.get_or_create_workspace(name));
        Job::start(self, workspace, Trigger::INTERACTIVE, cores, || {
            Arc::clone(self)
        })
    }
}

/// A running job. `Ref` is a reference or an `Arc`.
pub struct Job<Map: JobMap, Ref: Deref<Target = BaselineCapacity<Map>>> {
    capacity: Ref,
    /// `None` for the default workspace.
    workspace: Option<Arc<Workspace>>,
    id: u64,
    cores: u32,
    start_time: Duration,
}

impl<Map: JobMap, Ref: Deref<Target = BaselineCapacity<Map>>> Job<Map, Ref> {
    #[inline]
    fn start(
        capacity: &BaselineCapacity<Map>,
        workspace: Option<Arc<Workspace>>,
        trigger: Trigger,
        cores: u32,
        create_ref: impl FnOnce() -> Ref,
    ) -> Option<Self> {
        let now = capacity.clock.coarse_now();
        if (now.as_micros() as u64) < capacity.overdrawn_until_micros.load(Ordering::Relaxed) {
            return None;
        }
        let workspace_permit = match &workspace
            .as_deref()
            .unwrap_or(&capacity.default_workspace)
            .ceiling
        {
            Some(ceiling) => Some(ceiling.try_acquire_many(cores).ok()?),
            None => None,
        };
        let capacity_permit = capacity.cores.try_acquire_many(cores).ok()?;
        std::mem::forget((workspace_permit, capacity_permit));
        let id = capacity.next_id.fetch_add(1, Ordering::Relaxed);
        let row = Row {
            workspace: workspace
                .as_ref()
                .map_or(0, |workspace| Arc::as_ptr(workspace).addr()),
            trigger,
            cores,
            submit_time: now,
            is_cancelled: false,
        };
        capacity.jobs.insert_row(id, row);
        Some(Self {
            capacity: create_ref(),
            workspace,
            id,
            cores,
            start_time: now,
        })
    }
}

impl<Map: JobMap, Ref: Deref<Target = BaselineCapacity<Map>>> Drop for Job<Map, Ref> {
    fn drop(&mut self) {
        let capacity = &*self.capacity;
        let workspace = self
            .workspace
            .as_deref()
            .unwrap_or(&capacity.default_workspace);
        capacity.jobs.remove_row(self.id);
        let run_time = capacity.clock.coarse_now() - self.start_time;
        let core_micros = run_time.as_micros() as u64 * u64::from(self.cores);
        workspace
            .core_micros
            .fetch_add(black_box(core_micros), Ordering::Relaxed);
        if let Some(ceiling) = &workspace.ceiling {
            ceiling.add_permits(self.cores as usize);
        }
        capacity.cores.add_permits(self.cores as usize);
    }
}
