//! The data plane. Start with `pipeline`, which has the phases of a request in order.

mod admitter;
mod context;
mod handler;
mod headers;
mod inline_task;
mod location;
mod pipeline;
mod response_channel;
mod service;
mod transaction;
mod websocket;

pub(crate) use self::admitter::{Admitter, Job, QueuedJob};
pub(crate) use self::context::Proxy;
pub(crate) use self::handler::{HandlerAction, HandlerFuture, RouteHandler, SharedHandler};
pub(crate) use self::headers::ViaEntries;
pub(crate) use self::service::serve_client;
pub(crate) use self::transaction::Transaction;
