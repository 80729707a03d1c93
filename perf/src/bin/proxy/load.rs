//! Clients that send at a fixed rate, and an upstream that counts its concurrent requests.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use crate::servers::parse_field;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    fn increment(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn get_value(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What the clients have seen.
#[derive(Default)]
pub struct ClientCounters {
    pub sent: Counter,
    pub served: Counter,
    pub refused: Counter,
    pub disconnected: Counter,
}

/// Clients with one connection each.
#[derive(Clone, Copy)]
pub struct Load {
    pub connection_count: u32,
    /// The time between one client's requests, unless a response takes longer.
    pub period: Duration,
    /// The probability that a client disconnects after a random wait of up to `max_wait`.
    pub disconnect_probability: f64,
    pub max_wait: Duration,
}

impl Load {
    /// The clients run until the returned set is dropped. One ends earlier only if it fails.
    pub fn spawn_clients(
        self,
        gateway: SocketAddr,
    ) -> (JoinSet<anyhow::Result<()>>, Arc<ClientCounters>) {
        let counters = Arc::new(ClientCounters::default());
        let clients = (0..self.connection_count)
            .map(|seed| self.run_client(gateway, seed.into(), Arc::clone(&counters)));
        (clients.collect(), counters)
    }

    async fn run_client(
        self,
        gateway: SocketAddr,
        seed: u64,
        counters: Arc<ClientCounters>,
    ) -> anyhow::Result<()> {
        let mut random = fastrand::Rng::with_seed(seed);
        sleep(self.period.mul_f64(random.f64())).await;
        let mut ticks = tokio::time::interval(self.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let mut stream = BufReader::with_capacity(1024, TcpStream::connect(gateway).await?);
            loop {
                ticks.tick().await;
                counters.sent.increment();
                let wait = match random.f64() < self.disconnect_probability {
                    true => self.max_wait.mul_f64(random.f64()),
                    false => Duration::MAX,
                };
                let Ok(response) = timeout(wait, send_get(&mut stream, "/")).await else {
                    counters.disconnected.increment();
                    break;
                };
                let (status, body) = response?;
                ensure!(status == 200 || status == 430, "status {status}: {body}");
                let counter = if status == 200 {
                    &counters.served
                } else {
                    &counters.refused
                };
                counter.increment();
            }
        }
    }
}

/// Spawns an upstream that takes `run_time` for each request, even if the connection has closed.
/// Returns its address and its peak number of concurrent requests.
pub async fn spawn_upstream(run_time: Duration) -> anyhow::Result<(SocketAddr, Arc<Counter>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (active_count, peak_count) = (Arc::new(Counter::default()), Arc::new(Counter::default()));
    let result = (listener.local_addr()?, Arc::clone(&peak_count));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (active_count, peak_count) = (Arc::clone(&active_count), Arc::clone(&peak_count));
            tokio::spawn(async move {
                let mut stream = BufReader::new(stream);
                while read_head(&mut stream).await.is_ok() {
                    peak_count
                        .0
                        .fetch_max(active_count.increment(), Ordering::Relaxed);
                    sleep(run_time).await;
                    active_count.0.fetch_sub(1, Ordering::Relaxed);
                    let _ = stream
                        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
                        .await;
                }
            });
        }
    });
    Ok(result)
}

/// Returns the status and the body of the response.
pub async fn send_get(
    stream: &mut BufReader<TcpStream>,
    path: &str,
) -> anyhow::Result<(u16, String)> {
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let head = read_head(stream).await?;
    let mut body = vec![0; parse_field(&head, "content-length:")?];
    stream.read_exact(&mut body).await?;
    Ok((parse_field(&head, "HTTP/1.1")?, String::from_utf8(body)?))
}

async fn read_head(stream: &mut BufReader<TcpStream>) -> anyhow::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head).await? > 0, "connection closed");
    }
    Ok(head)
}
