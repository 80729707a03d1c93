//! What only the leader does: allocate shares, assign job records, merge usage records and compact
//! etcd's history.

mod election;
mod history;
mod jobs;
mod shares;
mod usage;
mod usage_merge;

pub(super) use self::election::Candidate;
