//! Fabric's rules, through the public interface.

mod changes;
#[cfg(feature = "serde")]
mod config;
mod examples;
mod ledger;
mod meter;
mod model;
mod pools;
mod races;
mod scheduling;
mod smoothing;
mod submit;
mod support;
mod table;
mod tenants;
mod throttling;
mod workspaces;
