//! The auditor's state that all workers share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

use super::class::{MAX_CLASS_COUNT, QueueClasses};
use crate::Config;
use crate::audit::options::AuditOptions;
use crate::audit::report::{Check, Violation};
use crate::mutex::lock_mutex;

/// A ceiling and a queue limit, or a number of cores and of queued jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub cores: u32,
    pub queued: u32,
}

impl Limits {
    pub fn from_config(config: &Config) -> Self {
        Self {
            cores: config.ceiling,
            queued: config.queue_limit,
        }
    }

    /// Returns the larger value of each field.
    pub fn compute_max(self, other: Self) -> Self {
        Self {
            cores: self.cores.max(other.cores),
            queued: self.queued.max(other.queued),
        }
    }
}

/// Running totals and violations. If `is_enabled` is `false`, nothing shared is written.
pub struct AuditState {
    pub config: Config,
    pub classes: QueueClasses,
    pub is_enabled: bool,
    skipped_checks: Vec<Check>,
    /// The lowest ceiling that the run sets.
    pub(super) min_ceiling: u32,
    /// The most cores in use and the most queued jobs that a correct limiter can currently have.
    max_cores: AtomicU64,
    max_queued: AtomicU64,
    peak_cores: AtomicU64,
    peak_queue: AtomicU64,
    cores: CachePadded<AtomicU64>,
    order: CachePadded<OrderState>,
    violations: Mutex<BTreeMap<Check, Violation>>,
}

#[derive(Default)]
#[repr(C)]
struct OrderState {
    next_sequence: AtomicU64,
    /// Every job of a class whose sequence number is below the class's watermark had to leave the
    /// queue before some job that has started.
    watermarks: [AtomicU64; MAX_CLASS_COUNT],
}

impl AuditState {
    pub fn new(
        config: Config,
        classes: QueueClasses,
        min_ceiling: u32,
        options: &AuditOptions,
    ) -> Self {
        Self {
            config,
            classes,
            is_enabled: options.check_outcomes,
            skipped_checks: options.skipped_checks.clone(),
            min_ceiling,
            max_cores: AtomicU64::new(config.ceiling.into()),
            max_queued: AtomicU64::new(config.queue_limit.into()),
            peak_cores: AtomicU64::new(0),
            peak_queue: AtomicU64::new(0),
            cores: CachePadded::default(),
            order: CachePadded::default(),
            violations: Mutex::default(),
        }
    }

    /// Sets the values that the counts are checked against. No worker may be running.
    pub fn set_bounds(&self, bounds: Limits) {
        self.max_cores.store(bounds.cores.into(), Ordering::Relaxed);
        self.max_queued
            .store(bounds.queued.into(), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn get_max_cores(&self) -> u64 {
        self.max_cores.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn get_max_queued(&self) -> usize {
        self.max_queued.load(Ordering::Relaxed) as usize
    }

    pub fn get_cores(&self) -> u32 {
        self.cores.load(Ordering::Acquire) as u32
    }

    /// Adds `granted` cores, then subtracts the `releasing` cores that are about to be released.
    /// Checks and returns the total between the two steps.
    #[inline]
    pub(super) fn publish_cores(&self, granted: u64, releasing: u64) -> u64 {
        if !self.is_enabled {
            return 0;
        }
        let total = self
            .cores
            .fetch_add(granted.wrapping_sub(releasing), Ordering::AcqRel)
            + granted;
        if total > self.peak_cores.load(Ordering::Relaxed) {
            self.peak_cores.fetch_max(total, Ordering::Relaxed);
        }
        let max_cores = self.get_max_cores();
        if total > max_cores {
            let message = format_args!("{total} cores in use, above the ceiling of {max_cores}");
            self.record_violation(Check::Ceiling, message);
        }
        total
    }

    /// Checks a number of jobs that are known to have been queued at one instant.
    pub(super) fn check_queue_length(&self, job_count: usize, has_limit: bool) {
        self.peak_queue
            .fetch_max(job_count as u64, Ordering::Relaxed);
        let max_queued = self.get_max_queued();
        if has_limit && job_count > max_queued {
            let message = format_args!("{job_count} jobs queued, above the limit of {max_queued}");
            self.record_violation(Check::QueueLimit, message);
        }
    }

    #[inline]
    pub(super) fn take_sequence_number(&self) -> u64 {
        if !self.is_enabled {
            return 0;
        }
        self.order.next_sequence.fetch_add(1, Ordering::AcqRel)
    }

    #[inline]
    pub(super) fn get_next_sequence_number(&self) -> u64 {
        self.order.next_sequence.load(Ordering::Acquire)
    }

    /// Publishes a worker's watermark for `class`, and returns the highest of all workers.
    #[inline]
    pub(super) fn merge_watermark(&self, class: usize, watermark: u64) -> u64 {
        let shared = &self.order.watermarks[class];
        match shared.load(Ordering::Acquire) {
            published if published >= watermark || !self.is_enabled => published,
            _ => watermark.max(shared.fetch_max(watermark, Ordering::AcqRel)),
        }
    }

    #[cold]
    pub(super) fn record_violation(&self, check: Check, message: impl fmt::Display) {
        if self.is_enabled && !self.skipped_checks.contains(&check) {
            let create_violation = || Violation {
                check,
                count: 0,
                first: message.to_string(),
            };
            lock_mutex(&self.violations)
                .entry(check)
                .or_insert_with(create_violation)
                .count += 1;
        }
    }

    pub fn list_violations(&self) -> Vec<Violation> {
        lock_mutex(&self.violations).values().cloned().collect()
    }

    /// Returns the peaks of the cores in use and of the queued jobs.
    pub fn get_peaks(&self) -> [u64; 2] {
        [&self.peak_cores, &self.peak_queue].map(|peak| peak.load(Ordering::Relaxed))
    }
}
