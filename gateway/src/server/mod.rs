//! A gateway's lifecycle: start, accept, reload and drain.

mod control;
mod data_plane;
mod handle;
mod open_files;
mod reload;
mod startup;
mod tls;
mod validated;
mod workers;

pub use self::control::GatewayInfo;
pub use self::handle::Gateway;
