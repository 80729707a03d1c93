//! The interface that a gate, a capacity and a fleet have in common, so that middleware, overload
//! control and telemetry are written once.

mod admit;
mod demand;
mod denial;
mod gate;

pub use self::admit::{Admit, Hold, RunObserver};
pub use self::demand::Demand;
pub use self::denial::Denial;
pub use crate::gate::Admission;
