//! The names of the histograms, for configuring an exporter.

/// The histogram of the waits of jobs that were queued and then granted.
pub const WAIT_SECONDS: &str = "vcore_queue_wait_seconds";

/// The histogram of the waits of all queued jobs, by priority, workspace and outcome.
pub const JOB_WAIT_SECONDS: &str = "vcore_job_wait_seconds";

/// The histogram of the time that jobs held their cores, by priority and workspace.
pub const JOB_RUN_SECONDS: &str = "vcore_job_run_seconds";

/// Bucket bounds that suit HTTP, for each of the histograms.
pub const WAIT_BUCKETS: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];
