//! A job from submission to release.

mod accounting;
mod cancel;
pub(super) mod queued;
mod quota;
pub(super) mod request;
pub(super) mod running;
pub(super) mod submit;
mod waiter;
