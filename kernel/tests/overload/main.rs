//! The controllers in seeded simulations, which run the real gate on a manual clock.

mod adaptive;
mod backend;
mod goodput;
mod scenario;
mod simulator;
mod tracking;
mod weights;
