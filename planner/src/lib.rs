//! Reads job histories, replays them through [`vcore::fabric::Capacity`] and sizes a capacity.
//!
//! ```
//! use vcore::fabric::{Capacity, Sku};
//! use vcore_planner::history::{History, ReadOptions};
//! use vcore_planner::replay::replay_history;
//!
//! let csv = "submit,duration,cores,kind\n0,3600,40,pipeline\n60,600,16,notebook\n";
//! let history = History::from_bytes("jobs.csv", csv.as_bytes(), &ReadOptions::default())?;
//! let summary = replay_history(&history, Capacity::builder(Sku::F8), 0.18, &mut ())?;
//! assert_eq!(summary.all.outcomes.rejected, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod history;
mod memory;
pub mod plan;
pub mod replay;
pub mod sample;
mod time;

pub use self::memory::OutOfMemory;
pub use self::time::Micros;
