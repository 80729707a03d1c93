//! Connects a client connection to the pipeline.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use http::{Request, Response, Version};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::context::{Client, Proxy};
use super::handler::SharedHandler;
use super::inline_task::InlineTask;
use super::pipeline::process_request;
use super::response_channel::{ResponseBody, ResponseReceiver, create_channel};
use super::transaction::Transaction;
use crate::transport::body::IncomingBody;
use crate::transport::connection::{ConnectionOptions, InFlightGuard, serve_connection};

/// Serves the client at `address` until `stream` closes. Once `drain` is cancelled, that happens
/// after the requests in flight.
pub(crate) async fn serve_client(
    proxy: Arc<Proxy>,
    handler: SharedHandler,
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    drain: CancellationToken,
) {
    let options = ConnectionOptions {
        client_timeout: proxy.settings.timeouts.client,
        tls,
        drain,
    };
    let client = Arc::new(Client::new(proxy, address, options.tls.is_some()));
    let handle_request =
        move |request, guard| start_request(Arc::clone(&client), handler.clone(), request, guard);
    serve_connection(stream, options, handle_request).await;
}

/// Returns the future that the connection polls for the response. An error resets the stream.
fn start_request(
    client: Arc<Client>,
    handler: SharedHandler,
    request: Request<IncomingBody>,
    guard: InFlightGuard,
) -> impl Future<Output = Result<Response<ResponseBody>, h2::Error>> {
    let (sender, receiver) = create_channel(request.version() == Version::HTTP_2);
    let mut transaction = Transaction::new(client, request, sender, guard);
    let mut task =
        InlineTask::new(async move { process_request(&mut transaction, &handler).await });
    let mut receiver = Some(receiver);
    poll_fn(move |cx| {
        task.drive(cx);
        ResponseReceiver::take_response(&mut receiver).map_or(Poll::Pending, Poll::Ready)
    })
}
