//! Clocks, deadlines and the timer. This module knows nothing of gates.

mod clock;
mod nanos;
mod timer;

pub(crate) use self::clock::ClockReader;
pub use self::clock::{Clock, ManualClock};
pub(crate) use self::nanos::Nanos;
pub(crate) use self::timer::TimerRegistration;
pub(crate) use crate::sys::timer::TimerCallback;
