//! The gateway in this process, between real clients and a real upstream on loopback.

mod admin;
mod admission;
mod balancing;
mod clients;
mod config;
mod disconnects;
mod drain;
mod forwarding;
mod interim;
mod livy;
mod reload;
mod routes;
mod state;
mod support;
mod upstreams;
mod websocket;
