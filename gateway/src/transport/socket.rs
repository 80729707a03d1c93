//! A TCP stream that can be observed, half-closed and reset while hyper or rustls owns it.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;

use super::write_batch::{DeferredWrite, defer_write};

/// Writes are copied and deferred up to this size. Larger ones are sent directly.
const MAX_DEFERRED_BYTES: usize = 4096;

/// The limit on unsent bytes in the kernel. Without it, a slow peer must drain megabytes before the
/// socket is writable again, and looks stalled until then.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 * 1024;

/// A [`Socket`], with or without TLS on top.
pub(crate) type BoxedStream = Box<dyn Stream>;

/// The bounds that hyper needs of a stream.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The side of a TCP stream that is read and written.
pub(crate) struct Socket {
    reader: OwnedReadHalf,
    handle: Arc<SocketHandle>,
    ignores_write_reset: bool,
}

/// The shared side of a [`Socket`]. Its atomics publish no other data, so they are `Relaxed`.
pub(crate) struct SocketHandle {
    /// `None` only during `drop`.
    writer: Option<OwnedWriteHalf>,
    read_count: AtomicU64,
    write_count: AtomicU64,
    is_write_blocked: AtomicBool,
    resets_on_close: AtomicBool,
    deferred: Mutex<Deferred>,
    socket_dropped: Notify,
}

/// What has been written to a [`Socket`], and not yet sent.
#[derive(Default)]
struct Deferred {
    bytes: Vec<u8>,
    /// Whether `FIN` follows `bytes`.
    has_shutdown: bool,
    /// Once a send has failed, writes are direct, so that the caller sees the error.
    has_failed: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<(Self, Arc<SocketHandle>)> {
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
        let (reader, writer) = stream.into_split();
        let handle = Arc::new(SocketHandle {
            writer: Some(writer),
            read_count: AtomicU64::new(0),
            write_count: AtomicU64::new(0),
            is_write_blocked: AtomicBool::new(false),
            resets_on_close: AtomicBool::new(false),
            deferred: Mutex::default(),
            socket_dropped: Notify::new(),
        });
        let socket = Self {
            reader,
            handle: Arc::clone(&handle),
            ignores_write_reset: false,
        };
        Ok((socket, handle))
    }

    /// Discards writes once the peer has closed, so that only a read reports the close. A server
    /// may respond and close without reading the body, and a write error would lose that response.
    pub fn ignore_write_reset(mut self) -> Self {
        self.ignores_write_reset = true;
        self
    }
}

impl SocketHandle {
    /// Returns the number of completed reads.
    pub fn get_read_count(&self) -> u64 {
        self.read_count.load(Ordering::Relaxed)
    }

    /// Returns the number of completed writes.
    pub fn get_write_count(&self) -> u64 {
        self.write_count.load(Ordering::Relaxed)
    }

    /// Returns `true` if the last write is still pending.
    pub fn is_write_blocked(&self) -> bool {
        self.is_write_blocked.load(Ordering::Relaxed)
    }

    /// Returns `true` if closing the socket will send `RST`.
    pub fn resets_on_close(&self) -> bool {
        self.resets_on_close.load(Ordering::Relaxed)
    }

    /// Makes the close send `RST` and not `FIN`, unless the write side is shut down first.
    pub fn reset_on_close(&self) {
        self.resets_on_close.store(true, Ordering::Relaxed);
        if let Err(error) = SockRef::from(self.get_stream()).set_linger(Some(Duration::ZERO)) {
            tracing::debug!(%error, "cannot set SO_LINGER");
        }
    }

    /// Sends `FIN` after all written data. The peer can still respond.
    pub fn shut_down_write(&self) -> io::Result<()> {
        let socket = SockRef::from(self.get_stream());
        if self.resets_on_close.swap(false, Ordering::Relaxed) {
            socket.set_linger(None)?;
        }
        let mut deferred = self.lock_deferred();
        deferred.has_shutdown = !deferred.bytes.is_empty();
        match deferred.has_shutdown {
            true => Ok(()),
            false => socket.shutdown(Shutdown::Write),
        }
    }

    /// Completes when the peer's `FIN` arrives, even if data before it is unread. Only Linux
    /// reports this: elsewhere it never completes.
    pub async fn wait_for_peer_close(&self) {
        cfg_select! {
            // The stream is not registered for urgent data, so only a close makes this ready.
            target_os = "linux" => {
                let _ = self.get_stream().ready(Interest::PRIORITY).await;
            }
            _ => {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Completes when the connection is reset.
    pub async fn wait_for_reset(&self) {
        let _ = self.get_stream().ready(Interest::ERROR).await;
    }

    /// Discards input until the peer closes, or sends nothing for `idle_timeout`.
    pub async fn discard_input(&self, idle_timeout: Duration) {
        let stream = self.get_stream();
        let mut discard_buffer = Vec::new();
        while let Ok(Ok(())) = tokio::time::timeout(idle_timeout, stream.readable()).await {
            discard_buffer.resize(16 * 1024, 0);
            match stream.try_read(&mut discard_buffer) {
                Ok(1..) => tokio::task::yield_now().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
        }
    }

    fn get_stream(&self) -> &TcpStream {
        self.writer.as_ref().expect("only drop takes it").as_ref()
    }

    fn lock_deferred(&self) -> MutexGuard<'_, Deferred> {
        self.deferred
            .lock()
            .expect("nothing panics under this lock")
    }

    fn count_write(&self) {
        (self.write_count).store(self.get_write_count() + 1, Ordering::Relaxed);
    }

    /// Copies `slices`, of `length` bytes in all, for the thread's next batch if they fit.
    fn try_defer(self: &Arc<Self>, slices: &[IoSlice<'_>], length: usize) -> bool {
        let mut deferred = self.lock_deferred();
        let previous_length = deferred.bytes.len();
        if previous_length + length > MAX_DEFERRED_BYTES
            || deferred.has_failed
            || self.is_write_blocked()
        {
            return false;
        }
        deferred.bytes.reserve(length);
        for slice in slices {
            deferred.bytes.extend_from_slice(slice);
        }
        drop(deferred);
        self.count_write();
        if previous_length == 0 {
            defer_write(Arc::clone(self) as _);
        }
        true
    }

    /// Sends the deferred bytes. Returns `false` if some remain, because the socket is full.
    fn try_send_deferred(&self) -> bool {
        let mut deferred = self.lock_deferred();
        let (stream, socket) = (self.get_stream(), SockRef::from(self.get_stream()));
        while !deferred.bytes.is_empty() {
            let result = stream.try_io(Interest::WRITABLE, || socket.send(&deferred.bytes));
            let is_blocked =
                matches!(&result, Err(error) if error.kind() == io::ErrorKind::WouldBlock);
            self.is_write_blocked.store(is_blocked, Ordering::Relaxed);
            match result {
                Ok(length) => drop(deferred.bytes.drain(..length)),
                Err(_) if is_blocked => return false,
                Err(error) => {
                    tracing::debug!(%error, "cannot send");
                    deferred.has_failed = true;
                    deferred.bytes.clear();
                }
            }
        }
        if std::mem::take(&mut deferred.has_shutdown)
            && let Err(error) = socket.shutdown(Shutdown::Write)
        {
            tracing::debug!(%error, "cannot half-close");
        }
        true
    }

    fn poll_send_deferred(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.try_send_deferred() {
            ready!(self.get_stream().poll_write_ready(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_send(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = self.get_stream();
        // `send` and `sendmsg` bypass the file layer that `writev` goes through.
        let send = || match slices {
            [slice] => SockRef::from(stream).send(slice),
            _ => SockRef::from(stream).send_vectored(slices),
        };
        ready!(self.poll_send_deferred(cx))?;
        self.is_write_blocked.store(true, Ordering::Relaxed);
        // `WouldBlock` clears the readiness, so the next iteration waits.
        loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => {
                    self.is_write_blocked.store(false, Ordering::Relaxed);
                    self.count_write();
                    return Poll::Ready(result);
                }
            }
        }
    }
}

impl DeferredWrite for SocketHandle {
    fn send_deferred(self: Arc<Self>) {
        if self.try_send_deferred() {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return self.reset_on_close();
        };
        runtime.spawn(async move {
            let send = async {
                while self.get_stream().writable().await.is_ok() && !self.try_send_deferred() {}
            };
            tokio::select! {
                biased;
                () = send => {}
                // The peer must not take what it has received for the whole.
                () = self.socket_dropped.notified() => self.reset_on_close(),
            }
        });
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.handle.socket_dropped.notify_one();
    }
}

impl Drop for SocketHandle {
    fn drop(&mut self) {
        // Dropping the write half would send `FIN` ahead of a requested `RST`.
        if let Some(writer) = self.writer.take() {
            writer.forget();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = ready!(Pin::new(&mut self.reader).poll_read(cx, buffer));
        let handle = &self.handle;
        (handle.read_count).store(handle.get_read_count() + 1, Ordering::Relaxed);
        Poll::Ready(result)
    }
}

/// Writes are vectored. Otherwise hyper copies each body into a buffer that it never shrinks.
impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        let length = slices.iter().map(|slice| slice.len()).sum();
        if self.handle.try_defer(slices, length) {
            return Poll::Ready(Ok(length));
        }
        Poll::Ready(match ready!(self.handle.poll_send(cx, slices)) {
            Err(error)
                if self.ignores_write_reset
                    && matches!(error.kind(), BrokenPipe | ConnectionReset) =>
            {
                Ok(length)
            }
            result => result,
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.handle.poll_send_deferred(cx))?;
        Poll::Ready(self.handle.shut_down_write())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn connect_pair() -> (Socket, Arc<SocketHandle>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        let (socket, handle) = Socket::new(listener.accept().await.unwrap().0).unwrap();
        socket.handle.get_stream().writable().await.unwrap();
        (socket, handle, peer)
    }

    #[tokio::test]
    async fn mixed_write_sizes_arrive_in_order() {
        let (mut socket, _handle, mut peer) = connect_pair().await;
        let expected: Vec<u8> = (0..1_000_000u32).flat_map(u32::to_le_bytes).collect();
        let write_all = async {
            let (mut random, mut rest) = (fastrand::Rng::with_seed(1), &expected[..]);
            while !rest.is_empty() {
                let length = random.usize(1..2 * MAX_DEFERRED_BYTES).min(rest.len());
                socket
                    .write_all(rest.split_off(..length).unwrap())
                    .await
                    .unwrap();
                if random.bool() {
                    tokio::task::yield_now().await;
                }
            }
            socket.shutdown().await.unwrap();
        };
        let mut received = Vec::new();
        tokio::join!(write_all, peer.read_to_end(&mut received))
            .1
            .unwrap();
        assert!(received == expected);
    }

    #[tokio::test]
    async fn blocked_deferred_write_is_sent_before_half_close() {
        let (mut socket, handle, mut peer) = connect_pair().await;
        let mut written_length = 0;
        while !handle.is_write_blocked() {
            written_length += socket.write(&[0; MAX_DEFERRED_BYTES]).await.unwrap();
            tokio::task::yield_now().await;
        }
        handle.shut_down_write().unwrap();
        assert_eq!(
            peer.read_to_end(&mut Vec::new()).await.unwrap(),
            written_length
        );
    }
}
