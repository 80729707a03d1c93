//! The middleware and its telemetry in real axum, hyper and tonic servers on loopback.

mod backpressure;
mod faults;
mod grpc;
mod readiness;
mod support;
mod telemetry;
