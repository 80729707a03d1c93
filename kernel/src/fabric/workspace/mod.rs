//! The rules, quota and usage of each workspace.

pub(super) mod deferred;
pub(super) mod quota;
pub(super) mod rules;
pub(super) mod state;
pub(super) mod table;
