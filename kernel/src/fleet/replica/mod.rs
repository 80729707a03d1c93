//! What every replica does: admit within its share, report its demand and record its usage.

mod context;
mod job_records;
mod pending;
mod remote_usage;
mod rules;
mod running_work;
mod session;
mod state;
mod state_file;
mod status;
mod transfers;
mod usage_backlog;
mod usage_writer;
mod waiter;
mod workspace_allocator;
mod workspace_share;

pub(super) use self::context::{ReplicaContext, ReplicaOptions};
pub use self::job_records::{AdoptedJob, JobRecord};
pub use self::pending::Pending;
pub(super) use self::running_work::RunningWork;
pub(super) use self::session::Session;
pub(super) use self::state::ReplicaState;
pub use self::status::Status;
pub(super) use self::waiter::{JobRequest, is_share_refusal};
