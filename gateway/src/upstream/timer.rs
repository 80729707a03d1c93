//! The timeouts of an exchange, on one timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::upload::UploadState;
use crate::settings::Timeouts;

/// How long an upstream may continue after the client has closed, before it is cut off.
pub(super) const CLOSE_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// Which limit has elapsed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimeoutKind {
    Upstream,
    Client,
    Transfer,
    /// An HTTP/1.1 upstream has ignored a half close for the abandon timeout.
    Abandon,
    /// An HTTP/2 upstream has sent nothing for [`CLOSE_GRACE_PERIOD`] after the client's half close.
    GracePeriod,
}

/// The part of an exchange's state that selects its deadline.
pub(super) struct Progress {
    pub upload: UploadState,
    pub is_responding: bool,
    pub is_half_closed: bool,
    pub is_http2: bool,
}

pub(super) struct ExchangeTimer {
    pub timeouts: Timeouts,
    /// It passes from one exchange to the next with their connection, which saves registering it.
    pub sleep: Option<Pin<Box<Sleep>>>,
    /// When the request or response body that is in transfer began.
    transfer_start: Instant,
    /// When the current wait began or last made progress. `None` between waits.
    wait_start: Option<Instant>,
}

impl ExchangeTimer {
    pub fn new(timeouts: Timeouts, now: Instant) -> Self {
        Self {
            timeouts,
            sleep: None,
            transfer_start: now,
            wait_start: Some(now),
        }
    }

    /// Restarts the idle timeouts at the next wait.
    pub fn record_progress(&mut self) {
        self.wait_start = None;
    }

    /// Restarts the transfer timeout too.
    pub fn start_response(&mut self) {
        self.transfer_start = Instant::now();
        self.record_progress();
    }

    pub fn get_wait_start(&mut self) -> Instant {
        *self.wait_start.get_or_insert_with(Instant::now)
    }

    /// For a transfer that never has to wait, and so never polls the timer.
    pub fn is_transfer_overdue(&self) -> bool {
        self.transfer_start.elapsed() >= self.timeouts.transfer
    }

    pub fn poll_elapsed(&mut self, cx: &mut Context<'_>, progress: &Progress) -> Poll<TimeoutKind> {
        let (deadline, kind) = self.compute_deadline(progress);
        let sleep = (self.sleep).get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        // A timer that is set too early is corrected only when it fires, which is rare.
        if sleep.deadline() > deadline {
            sleep.as_mut().reset(deadline);
        }
        ready!(sleep.as_mut().poll(cx));
        if sleep.deadline() < deadline {
            sleep.as_mut().reset(deadline);
            ready!(sleep.as_mut().poll(cx));
        }
        Poll::Ready(kind)
    }

    /// Returns the earliest deadline that applies.
    fn compute_deadline(&mut self, progress: &Progress) -> (Instant, TimeoutKind) {
        let Timeouts {
            upstream,
            client,
            abandon,
            transfer,
        } = self.timeouts;
        let wait_start = self.get_wait_start();
        let (start, timeout, kind) = match progress.upload {
            // In a two-way stream, data in either direction counts as progress.
            UploadState::WaitingForClient { since } if progress.is_responding => (
                since.max(wait_start),
                upstream.max(client),
                TimeoutKind::Upstream,
            ),
            UploadState::WaitingForClient { since } => (since, client, TimeoutKind::Client),
            UploadState::WaitingForUpstream { since } => {
                (since.max(wait_start), upstream, TimeoutKind::Upstream)
            }
            _ if progress.is_half_closed && progress.is_http2 => {
                (wait_start, CLOSE_GRACE_PERIOD, TimeoutKind::GracePeriod)
            }
            _ if progress.is_half_closed && abandon <= upstream => {
                (wait_start, abandon, TimeoutKind::Abandon)
            }
            _ => (wait_start, upstream, TimeoutKind::Upstream),
        };
        let idle_deadline = (start + timeout, kind);
        match progress.is_responding || !progress.upload.is_finished() {
            true => idle_deadline.min((self.transfer_start + transfer, TimeoutKind::Transfer)),
            false => idle_deadline,
        }
    }
}
