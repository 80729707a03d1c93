//! The interim (1xx) responses to one request, within their limits.

use http::{Response, StatusCode};

use crate::telemetry::{ErrorCause, report_error};
use crate::transport::interim::compute_header_size;

pub(super) const MAX_RESPONSE_COUNT: usize = 100;
/// The limit on the headers of all of a request's interim responses.
const MAX_HEADER_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct InterimResponses {
    /// Those that have yet to be relayed.
    pub pending: Vec<Response<()>>,
    /// The number of responses that were within the limits.
    pub accepted_count: usize,
    header_bytes: usize,
    is_over_limit: bool,
}

impl InterimResponses {
    /// Keeps `response`, unless it or an earlier one is over a limit.
    #[cold]
    pub fn add_response(&mut self, response: Response<()>) {
        if self.is_over_limit {
            return;
        }
        self.header_bytes += compute_header_size(response.headers());
        if self.accepted_count == MAX_RESPONSE_COUNT || self.header_bytes > MAX_HEADER_BYTES {
            self.is_over_limit = true;
            let message = format_args!(
                "the interim responses to a request exceed {MAX_RESPONSE_COUNT} responses \
                 or {MAX_HEADER_BYTES} header bytes"
            );
            return report_error(ErrorCause::InterimResponseDropped, &message);
        }
        // HTTP/2 has no such status, and an HTTP/1.1 client would take it for the final one.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let message = "an HTTP/2 upstream sent status 101";
            return report_error(ErrorCause::InterimResponseDropped, &message);
        }
        self.accepted_count += 1;
        self.pending.push(response);
    }
}
