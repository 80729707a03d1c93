//! All of the crate's unsafe code.
#![allow(unsafe_code)]

pub(crate) mod fork;
pub(crate) mod oneshot;
pub(crate) mod sharded_arc;
