//! Records which workspaces submit jobs, so that a checkpoint does not read the idle ones.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

type NameSet = Mutex<HashSet<String>>;

/// The workspaces that have submitted a job since the last call of [`Self::take_names`].
#[derive(Clone, Default)]
pub struct WorkspaceActivity(Arc<Mutex<Vec<Arc<NameSet>>>>);

/// One worker's part of a [`WorkspaceActivity`]. Only a checkpoint contends for its lock.
pub struct ActivityShard(Arc<NameSet>);

impl WorkspaceActivity {
    pub fn create_shard(&self) -> ActivityShard {
        let shard = Arc::default();
        let mut shards = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        shards.push(Arc::clone(&shard));
        ActivityShard(shard)
    }

    pub(super) fn take_names(&self) -> HashSet<String> {
        let mut names = HashSet::new();
        let mut shards = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        shards.retain(|shard| {
            // Read first: a shard that was already dropped cannot gain a name.
            let is_in_use = Arc::strong_count(shard) > 1;
            let taken = std::mem::take(&mut *shard.lock().unwrap_or_else(PoisonError::into_inner));
            names.extend(taken);
            is_in_use
        });
        names
    }
}

impl ActivityShard {
    /// Call this after the job is submitted, so that a checkpoint that takes `name` also sees the job.
    pub fn record_submission(&self, name: &str) {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !names.contains(name) {
            names.insert(name.to_owned());
        }
    }
}
