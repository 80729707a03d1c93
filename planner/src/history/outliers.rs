//! Finds jobs whose date is a placeholder or a typo, which would stretch the history's span.

use std::ops::Range;

use super::job::Job;
use crate::time::Micros;

const MIN_GAP: Micros = Micros(90 * Micros::DAY.0);
/// The gap to an outlier also exceeds this multiple of the span of the other jobs.
const MIN_GAP_RATIO: u64 = 3;
const MIN_JOB_COUNT: usize = 4;

/// Returns the range of the sorted `jobs` that excludes outliers: at each end, one job or up to
/// 1% of the jobs.
pub fn find_inlier_range(jobs: &[Job]) -> Range<usize> {
    let job_count = jobs.len();
    if job_count < MIN_JOB_COUNT {
        return 0..job_count;
    }
    let max_outliers = (job_count / 100).max(1);
    let central_range = max_outliers..job_count - max_outliers;
    // The second pass measures the gaps against all jobs that the first pass kept.
    extend_range(jobs, extend_range(jobs, central_range))
}

/// Extends `range` at each end, up to the first gap that is large relative to the range's span.
fn extend_range(jobs: &[Job], range: Range<usize>) -> Range<usize> {
    let span = jobs[range.end - 1].submit - jobs[range.start].submit;
    let min_gap = MIN_GAP.max(Micros(span.0 * MIN_GAP_RATIO));
    let follows_gap = |index: &usize| jobs[*index].submit - jobs[index - 1].submit > min_gap;
    let start = (1..=range.start).rfind(follows_gap).unwrap_or(0);
    let end = (range.end..jobs.len()).find(follows_gap);
    start..end.unwrap_or(jobs.len())
}
