//! Fits the connection limit to the process's open-file limit.

use anyhow::{Context, ensure};

use crate::transport::listener::MAX_REJECTIONS;

/// Standard streams, listeners, the control runtime, state files, DNS, etcd and health probes.
const BASE_FILES: u64 = 48;
/// A worker's runtime, and its HTTP/2 and probe connections to the upstream.
const FILES_PER_WORKER: u64 = 8;
/// The client's socket, and one upstream socket for its request.
const FILES_PER_CONNECTION: u64 = 2;
/// Connections over the limit that are being sent status 503, on both ports.
const REJECTION_FILES: u64 = 2 * MAX_REJECTIONS as u64;
const MAX_ADMIN_CONNECTIONS: u32 = 256;

#[derive(Debug, PartialEq)]
pub struct ConnectionLimits {
    pub client: u32,
    pub admin: u32,
}

/// Raises the soft open-file limit to the hard limit, and returns the connection limits that fit it.
pub fn fit_connection_limits(
    max_connections: u32,
    thread_count: usize,
) -> anyhow::Result<ConnectionLimits> {
    let file_limit = rlimit::increase_nofile_limit(u64::MAX);
    let file_limit = file_limit.context("cannot raise the open-file limit")?;
    let limits = divide_files(file_limit, max_connections, thread_count as u64)?;
    if limits.client < max_connections {
        tracing::warn!(
            "--max-connections lowered from {max_connections} to {} to fit the open-file limit \
             of {file_limit}: raise it with `ulimit -n` or LimitNOFILE",
            limits.client
        );
    }
    Ok(limits)
}

fn divide_files(
    file_limit: u64,
    max_connections: u32,
    thread_count: u64,
) -> anyhow::Result<ConnectionLimits> {
    let admin = (file_limit / 16).min(MAX_ADMIN_CONNECTIONS.into());
    let reserved = BASE_FILES + REJECTION_FILES + FILES_PER_WORKER * thread_count + admin;
    let client = file_limit.saturating_sub(reserved) / FILES_PER_CONNECTION;
    ensure!(
        client > 0,
        "the open-file limit ({file_limit}) is too low for {thread_count} threads: \
         raise it with `ulimit -n`, or lower --threads"
    );
    Ok(ConnectionLimits {
        client: client.min(max_connections.into()).try_into()?,
        admin: admin.try_into()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divide_files_lowers_limits_only_if_files_are_short() {
        for (file_limit, client, admin) in [(u64::MAX, 16_384, 256), (1024, 416, 64)] {
            let limits = divide_files(file_limit, 16_384, 2).unwrap();
            assert_eq!(limits, ConnectionLimits { client, admin });
        }
        assert!(divide_files(64, 16_384, 2).is_err());
    }
}
