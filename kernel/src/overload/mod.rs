//! Feedback control for overload: a limit on waiting that preserves goodput, and an adaptive ceiling.
//!
//! [`OverloadControl`] wraps a gate, a capacity or a fleet, and learns from the [`Outcome`] of each
//! job. The tower layers have one built in. It needs no runtime, starts no thread, and no call of it
//! waits for another thread.
//!
//! ```
//! use vcore::Gate;
//! use vcore::admission::Demand;
//! use vcore::overload::{AdaptiveCeiling, Outcome, OverloadControl};
//!
//! let control = OverloadControl::new(Gate::new(1_000, 1_000)?).adaptive(AdaptiveCeiling::new());
//!
//! let mut permit = control.request(&Demand::background(1))?.wait()?; // or `.await?`
//! // Call the backend here.
//! permit.record_outcome(Outcome::Succeeded);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adaptive;
mod control;
mod goodput;
mod outcome;
mod permit;
mod tracker;
mod wait;
mod waiters;

pub use self::adaptive::AdaptiveCeiling;
pub use self::control::OverloadControl;
#[cfg(feature = "tower")]
pub(crate) use self::control::TrackedAdmission;
pub use self::outcome::Outcome;
pub use self::permit::TrackedPermit;
pub use self::wait::TrackedWait;
