//! The public handles, `Capacity` and `Workspace`, with their methods grouped by topic.

mod admit;
pub(super) mod builder;
pub(super) mod changes;
#[cfg(feature = "serde")]
pub(super) mod config;
pub(super) mod control;
pub(super) mod handle;
pub(super) mod job_list;
#[allow(dead_code, reason = "only a fleet uses it")]
mod replica;
#[cfg(feature = "serde")]
pub(super) mod toml_file;
mod usage;
pub(super) mod workspace;
mod workspace_map;
mod workspaces;
