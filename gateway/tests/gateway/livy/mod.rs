//! `protocol = "livy"`, between HTTP clients and a mock of each dialect.

mod clients;
mod fixture;
mod lifetime;
mod polling;
mod queueing;
mod restart;
mod sizing;
