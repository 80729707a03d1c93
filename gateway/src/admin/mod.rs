//! The admin port, and the JSON types of its responses.

mod access;
mod api;
mod jobs;
mod limits;
mod state;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tower_service::Service;

pub use self::jobs::JobRow;
pub(crate) use self::state::AdminState;
use crate::backend::Backend;
use crate::transport::connection::{ConnectionOptions, serve_connection};
use crate::transport::listener::Listener;

/// Covers a whole exchange, because no admin request marks its connection as busy.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until the runtime stops, so the port stays open during the drain.
pub(crate) async fn serve_admin_port<B: Backend>(listener: Listener, state: AdminState<B>) {
    let router = api::build_router(Arc::new(state));
    loop {
        let (stream, _, permit) = listener.accept_connection(None).await;
        let router = router.clone();
        let handler = move |request, _| router.clone().call(request);
        tokio::spawn(async move {
            let options = ConnectionOptions {
                client_timeout: CONNECTION_TIMEOUT,
                tls: None,
                drain: CancellationToken::new(),
            };
            serve_connection(stream, options, handler).await;
            drop(permit);
        });
    }
}
