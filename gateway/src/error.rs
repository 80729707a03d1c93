//! The errors of the public API.

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a gateway did not start, reload or stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration, or a file that it names, is invalid.
    #[error(transparent)]
    Config(BoxError),
    /// A resource is unavailable: a port, a thread, the state directory or etcd.
    #[error(transparent)]
    Resource(BoxError),
    /// `drain_timeout` elapsed, or shutdown was requested again, while requests were in progress.
    #[error(
        "drain interrupted: {cancelled_count} running requests cancelled, \
         {refused_count} queued requests refused, {aborted_count} connections aborted"
    )]
    DrainInterrupted {
        /// Requests that had been forwarded.
        cancelled_count: usize,
        /// Requests that had not been forwarded.
        refused_count: usize,
        /// Connections that were still open, such as those of exempt requests.
        aborted_count: usize,
    },
    /// The gateway is shutting down or has exited.
    #[error("the gateway is not running")]
    Stopped,
}

impl Error {
    pub(crate) fn from_config(source: impl Into<BoxError>) -> Self {
        Self::Config(source.into())
    }

    pub(crate) fn from_resource(source: impl Into<BoxError>) -> Self {
        Self::Resource(source.into())
    }
}
