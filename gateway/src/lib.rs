//! A reverse proxy that admits, queues or refuses each request. `vcore gateway` is its command line.
//!
//! ```no_run
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! use vcore_gateway::{Config, Gateway};
//!
//! let config: Config = vcore::fabric::parse_toml(
//!     r#"
//!     upstream = "http://127.0.0.1:8000"
//!     capacity = { ceiling = 64, queue_limit = 256 }
//!     "#,
//! )?;
//! let gateway = Gateway::start(config).await?;
//! println!("listening on {}", gateway.get_info().listen_address);
//! gateway.wait_for_exit().await?;
//! # Ok(())
//! # }
//! ```

pub mod admin;
mod backend;
pub mod config;
mod error;
pub mod fleet;
mod limits;
mod livy;
mod proxy;
mod proxy_error;
mod readiness;
mod routing;
mod server;
mod settings;
mod state;
mod telemetry;
mod transport;
mod upstream;

pub use self::config::Config;
pub use self::error::Error;
pub use self::server::{Gateway, GatewayInfo};
pub use self::telemetry::ACCESS_LOG_TARGET;
