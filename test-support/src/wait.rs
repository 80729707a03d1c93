//! Polling for a condition, in place of fixed sleeps.

use std::time::{Duration, Instant};

/// How long a test waits for an event that must happen. It is long because machines are loaded.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Blocks until `condition` returns `true`.
///
/// # Panics
/// After [`TEST_TIMEOUT`], with `description` in the message.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        check_timeout(start, description);
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// [`wait_until`] for a test that runs on tokio.
///
/// # Panics
/// After [`TEST_TIMEOUT`], with `description` in the message.
pub async fn wait_until_async(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        check_timeout(start, description);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[track_caller]
fn check_timeout(start: Instant, description: &str) {
    assert!(
        start.elapsed() < TEST_TIMEOUT,
        "timed out after {TEST_TIMEOUT:?} waiting until {description}"
    );
}
