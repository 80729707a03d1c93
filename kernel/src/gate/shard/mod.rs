//! Admission without a shared cache line, for a gate that is used heavily while no job is queued.
//!
//! The free cores are divided among *shards*, about one per CPU. A thread admits and releases with
//! one compare-and-swap on its own shard. If that shard is short, it pulls cores from the others
//! (`ring`), and it refuses a job only on a consistent reading of all of them.
//!
//! A thread that has had a shard to itself for long, with no shortage, moves the shard's cores into
//! its *cache*, where it counts with plain stores (`cache`). Any thread can revoke a cache.
//!
//! No core is ever in transit, so a suspended thread holds none, and any thread can sum the shards
//! back into the state word.

mod cache;
mod ring;
mod shard_word;
mod shards;
mod thread_state;

pub(super) use self::ring::Epoch;
pub(super) use self::shards::{LocalShard, ShardResult, Shards};
