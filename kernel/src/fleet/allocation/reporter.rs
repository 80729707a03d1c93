//! Turns samples of a replica's load into reports, and decides which reports are written.
//!
//! A report is *urgent* if a transfer depends on it, *corrective* if the last one could mislead an
//! allocation or a rejection, and otherwise *routine*. Routine reports are rate-limited, because
//! etcd stores every write until it is compacted. The random peaks of a steady load are not reported.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::messages::{
    Allocation, Grant, PerResource, Report, ResourceDemand, Totals, get_report_interval,
};
use super::statistics::LoadStatistics;

/// How often a replica samples its load.
pub const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

/// How often it does while jobs wait for a transfer, because cores that are released locally reach
/// them only at a sample.
pub const WAITER_SAMPLE_PERIOD: Duration = Duration::from_millis(2);

/// How long a backlog that local releases are expected to clear stays unreported.
const MAX_RANDOM_PEAK_LENGTH: Duration = Duration::from_millis(100);

/// Demand is remembered for one to two windows, so that a share outlasts a gap between jobs.
const WINDOW_LENGTH: Duration = Duration::from_millis(250);

/// The token bucket of routine reports: its refill period and its size.
const ROUTINE_REPORT_PERIOD: Duration = Duration::from_secs(10);
const ROUTINE_REPORT_BURST: u32 = 16;

/// One sample of a replica's load on one resource.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub used: u32,
    /// Requested by queued jobs.
    pub queued: u32,
    /// Requested by jobs that wait for a transfer.
    pub waiting: u32,
    /// Requested by jobs rejected since the last sample.
    pub rejected: u32,
    /// The largest known queued, waiting or rejected job.
    pub largest_blocked_job: u32,
}

impl Load {
    fn get_backlog(self) -> u32 {
        self.queued.saturating_add(self.waiting)
    }
}

/// The samples of one period, aggregated.
#[derive(Clone, Copy, Debug, Default)]
struct Window {
    min_used: Option<u32>,
    max_used: u32,
    max_waiting: u32,
    /// The maximum of the used, queued and waiting amounts together.
    max_requested: u32,
    rejected: u32,
    largest_blocked_job: u32,
    had_waiters: bool,
}

impl Window {
    fn add_sample(self, load: Load) -> Self {
        let backlog = load.get_backlog();
        Self {
            min_used: Some(self.min_used.map_or(load.used, |min| min.min(load.used))),
            max_used: self.max_used.max(load.used),
            max_waiting: self.max_waiting.max(load.waiting),
            max_requested: self.max_requested.max(load.used.saturating_add(backlog)),
            rejected: self.rejected.saturating_add(load.rejected),
            largest_blocked_job: self.largest_blocked_job.max(load.largest_blocked_job),
            had_waiters: self.had_waiters || backlog > 0,
        }
    }

    fn get_peak_demand(self) -> u32 {
        self.max_requested.saturating_add(self.rejected)
    }

    /// The extremes of both windows. Rejections are folded into `max_requested`.
    fn merge(self, other: Self) -> Self {
        Self {
            min_used: self.min_used.into_iter().chain(other.min_used).min(),
            max_used: self.max_used.max(other.max_used),
            max_waiting: self.max_waiting.max(other.max_waiting),
            max_requested: self.get_peak_demand().max(other.get_peak_demand()),
            rejected: 0,
            largest_blocked_job: self.largest_blocked_job.max(other.largest_blocked_job),
            had_waiters: self.had_waiters || other.had_waiters,
        }
    }
}

/// Why a report differs from the last one written, the most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ReportKind {
    Urgent,
    Corrective,
    Routine,
    Unchanged,
}

/// One replica's recent load, and its last report.
#[derive(Debug, Default)]
pub struct Reporter {
    current_window: PerResource<Window>,
    previous_window: PerResource<Window>,
    window_start: Duration,
    /// The maximum amount waited for since the windows last had no waiter. If etcd is slow, the
    /// totals include a report that is older than the windows.
    max_waiting: PerResource<u32>,
    statistics: LoadStatistics,
    /// Since when every sample has had a backlog of cores.
    backlog_start: Option<Duration>,
    last_report: Report,
    last_report_time: Duration,
    /// When the token bucket of routine reports is full again.
    bucket_full_time: Duration,
    /// A local limit on cores, such as the adaptive ceiling. No larger share is requested.
    pub max_cores: Option<u32>,
}

impl Reporter {
    /// Returns `totals` without this replica. `totals` may include an earlier report than the last,
    /// so the recent maxima are subtracted: a replica's own past load never rejects its jobs.
    pub fn subtract_own_load(&self, totals: Totals) -> Totals {
        let (recent, last) = (self.merge_windows(), self.last_report);
        let used = recent.zip_with(last, |recent, last| recent.max_used.max(last.used));
        let waiting = (self.max_waiting).zip_with(last, |max, last| max.max(last.waiting));
        Totals {
            replica_count: totals.replica_count.saturating_sub(1),
            used: totals.used.saturating_sub(used),
            waiting: totals.waiting.saturating_sub(waiting),
        }
    }

    fn merge_windows(&self) -> PerResource<Window> {
        let mut recent = self
            .current_window
            .zip_with(self.previous_window, Window::merge);
        let (cores, max_cores) = (&mut recent.cores, self.max_cores.unwrap_or(u32::MAX));
        cores.max_requested = cores.max_requested.min(max_cores);
        cores.largest_blocked_job = cores.largest_blocked_job.min(max_cores);
        recent
    }

    /// Returns a report if one should be written now. `load` must be read after `grant` was applied,
    /// or the report could release cores that are in use.
    pub fn record_sample(
        &mut self,
        load: PerResource<Load>,
        grant: Grant,
        totals: Totals,
        ceiling: u32,
        now: Duration,
    ) -> Option<Report> {
        let is_contended = totals.waiting != PerResource::default()
            || totals.used.queue_slots > 0
            || totals.used.cores >= ceiling - ceiling / 8;
        self.statistics.add_sample(load.cores.used, now);
        let tolerance = self.statistics.compute_tolerance(grant.cores.limit);
        if self.skip_random_peak(load.cores, grant, tolerance, now) {
            return None;
        }

        let interval = get_report_interval(totals.replica_count);
        if now >= self.window_start + WINDOW_LENGTH.max(interval) {
            self.previous_window = std::mem::take(&mut self.current_window);
            self.window_start = now;
        }
        self.current_window = self.current_window.zip_with(load, Window::add_sample);
        let (mut recent, last) = (self.merge_windows(), self.last_report);
        self.max_waiting =
            (self.max_waiting).zip_with(recent, |max, recent| match recent.max_waiting {
                0 => 0,
                waiting => max.max(waiting),
            });
        let peak = &mut recent.cores.max_requested;
        if recent.cores.largest_blocked_job == 0 && *peak <= grant.cores.limit {
            // Smoothing never requests a larger share, or keeps idle cores from a waiting job.
            let max_peak = match is_contended {
                true => *peak,
                false => grant.cores.limit.min(self.max_cores.unwrap_or(u32::MAX)),
            };
            *peak = self.statistics.smooth_peak(*peak, tolerance).min(max_peak);
        }
        let comparisons = PerResource::new(
            DemandComparison::new(load.cores, recent.cores, last.cores, grant.cores),
            DemandComparison::new(
                load.queue_slots,
                recent.queue_slots,
                last.queue_slots,
                grant.queue_slots,
            ),
        );
        let report = comparisons.map(|comparison| comparison.new);

        let kind = (comparisons.cores.classify_report(is_contended, tolerance))
            .min(comparisons.queue_slots.classify_report(is_contended, 0));
        let has_token = self.bucket_full_time < now + ROUTINE_REPORT_PERIOD * ROUTINE_REPORT_BURST;
        let delay = match kind {
            ReportKind::Urgent => interval / 8,
            ReportKind::Corrective => interval,
            ReportKind::Routine if has_token => interval * 2,
            ReportKind::Routine | ReportKind::Unchanged => return None,
        };
        if now < self.last_report_time + delay {
            return None;
        }
        if kind == ReportKind::Routine {
            self.bucket_full_time = self.bucket_full_time.max(now) + ROUTINE_REPORT_PERIOD;
        }
        (self.last_report, self.last_report_time) = (report, now);
        Some(report)
    }

    /// Returns `true` if `load` has a small, new backlog, and no transfer is in progress.
    fn skip_random_peak(
        &mut self,
        load: Load,
        grant: Grant,
        tolerance: u32,
        now: Duration,
    ) -> bool {
        self.backlog_start = (load.get_backlog() > 0).then(|| self.backlog_start.unwrap_or(now));
        let is_new = |start| now < start + MAX_RANDOM_PEAK_LENGTH;
        self.backlog_start.is_some_and(is_new)
            && load.get_backlog() <= tolerance
            && load.rejected == 0
            && self.last_report.cores.peak_demand <= grant.cores.limit
            && grant.cores.reserved == grant.cores.limit
    }
}

/// The current demand for one resource, beside the last one reported.
#[derive(Clone, Copy)]
struct DemandComparison {
    new: ResourceDemand,
    last: ResourceDemand,
    recent: Window,
    allocation: Allocation,
}

impl DemandComparison {
    fn new(load: Load, recent: Window, last: ResourceDemand, allocation: Allocation) -> Self {
        let new = ResourceDemand {
            used: load.used,
            waiting: load.waiting,
            peak_demand: recent.get_peak_demand(),
            largest_blocked_job: recent.largest_blocked_job,
            has_waiters: load.queued > 0 || load.waiting > 0,
            usage_bound: load.used.max(allocation.limit),
            increase_count: allocation.increase_count,
        };
        Self {
            new,
            last,
            recent,
            allocation,
        }
    }

    fn classify_report(self, is_contended: bool, tolerance: u32) -> ReportKind {
        let get_load = |demand: ResourceDemand| ResourceDemand {
            usage_bound: 0,
            increase_count: 0,
            ..demand
        };
        if self.has_drained() || self.has_new_request() {
            ReportKind::Urgent
        } else if self.has_changed_request()
            || self.is_approaching_limit(tolerance)
            || (is_contended && self.is_last_report_stale())
        {
            ReportKind::Corrective
        } else if get_load(self.new) != get_load(self.last) {
            ReportKind::Routine
        } else {
            ReportKind::Unchanged
        }
    }

    /// Whether the leader can decrease `reserved` further than the last report allows.
    fn has_drained(self) -> bool {
        let Self { new, last, .. } = self;
        new.usage_bound < self.allocation.reserved
            && (new.usage_bound, new.increase_count) != (last.usage_bound, last.increase_count)
    }

    /// Whether demand exceeds the limit, and the leader does not know. Increasing a request that is
    /// still unsatisfied has no effect, unless it is for a larger job.
    fn has_new_request(self) -> bool {
        let (new, last, limit) = (self.new, self.last, self.allocation.limit);
        let has_larger_job = new.largest_blocked_job > last.largest_blocked_job.max(limit);
        new.peak_demand > limit && (last.peak_demand <= limit || has_larger_job)
    }

    /// Whether an unsatisfied request has ended, or the jobs that it is for have changed.
    fn has_changed_request(self) -> bool {
        let Self {
            new, last, recent, ..
        } = self;
        let limit = self.allocation.limit;
        let is_starved = last.largest_blocked_job > limit;
        last.peak_demand > limit
            && (new.peak_demand <= limit
                || (new.waiting > 0 && last.waiting == 0)
                || (new.has_waiters && !last.has_waiters)
                || (is_starved && new.largest_blocked_job < last.largest_blocked_job)
                || (is_starved && last.has_waiters && !recent.had_waiters))
    }

    /// Whether demand has grown into the last quarter of the limit, so that headroom is needed.
    fn is_approaching_limit(self, tolerance: u32) -> bool {
        let limit = self.allocation.limit;
        self.last.peak_demand <= limit
            && self.new.peak_demand > self.last.peak_demand
            && self.new.peak_demand.saturating_sub(tolerance) >= limit - limit / 4
    }

    /// Whether the last report is outside the range of the recent samples by more than an eighth.
    fn is_last_report_stale(self) -> bool {
        let exceeds = |value: u32, other: u32| value.saturating_sub(other) > value / 8;
        let Self {
            new, last, recent, ..
        } = self;
        exceeds(last.used, recent.max_used)
            || exceeds(recent.min_used.unwrap_or(0), last.used)
            || exceeds(last.waiting, recent.max_waiting)
            || exceeds(last.peak_demand.min(self.allocation.limit), new.peak_demand)
    }
}
