//! What a gateway keeps on disk across a restart or a crash.

mod activity;
mod directory;
mod limits;
mod usage;

pub use self::activity::{ActivityShard, WorkspaceActivity};
pub use self::directory::StateDirectory;
pub use self::limits::LimitsStore;
pub use self::usage::{UsageMap, UsageStore, add_usage};
