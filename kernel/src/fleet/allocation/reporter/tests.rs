//! Which reports are written, and what is subtracted from the totals.

use super::*;

const CEILING: u32 = 384;

fn record_sample(
    reporter: &mut Reporter,
    cores: Load,
    totals: Totals,
    millis: u64,
) -> Option<Report> {
    let allocation = Allocation {
        reserved: 128,
        limit: 128,
        increase_count: 1,
    };
    let (load, grant) = (
        PerResource::new(cores, Load::default()),
        PerResource::new(allocation, allocation),
    );
    reporter.record_sample(load, grant, totals, CEILING, Duration::from_millis(millis))
}

/// Samples a load that varies within the share for `seconds`, and returns the number of reports.
fn count_reports(reporter: &mut Reporter, seconds: u64) -> usize {
    let sample = |millis: u64| {
        let load = Load {
            used: 8 + (millis / 100 % 5) as u32 * 8,
            ..Load::default()
        };
        record_sample(reporter, load, Totals::default(), millis)
    };
    (0..seconds * 1000).step_by(20).filter_map(sample).count()
}

#[test]
fn subtract_own_load_removes_earlier_reports_too() {
    let mut reporter = Reporter::default();
    for (millis, used, waiting) in [(100, 8, 0), (200, 0, 6), (300, 1, 1)] {
        let load = Load {
            used,
            waiting,
            ..Load::default()
        };
        assert!(record_sample(&mut reporter, load, Totals::default(), millis).is_some());
    }
    let [used, waiting] = [8 + 3, 6].map(|cores| PerResource::new(cores, 0));
    let others = reporter.subtract_own_load(Totals {
        replica_count: 2,
        used,
        waiting,
    });
    assert_eq!((others.used.cores, others.waiting.cores), (3, 0));
}

#[test]
fn subtract_own_load_removes_waiters_of_report_older_than_windows() {
    let mut reporter = Reporter::default();
    for (millis, used, waiting) in [
        (100, 0, 200),
        (400, 100, 100),
        (700, 128, 72),
        (1000, 128, 72),
    ] {
        let load = Load {
            used,
            waiting,
            ..Load::default()
        };
        record_sample(&mut reporter, load, Totals::default(), millis);
    }
    let totals = Totals {
        waiting: PerResource::new(200, 0),
        ..Totals::default()
    };
    assert_eq!(reporter.subtract_own_load(totals).waiting.cores, 0);
}

#[test]
fn steady_load_within_share_is_reported_at_routine_rate() {
    assert_eq!(
        count_reports(&mut Reporter::default(), 600),
        60 + ROUTINE_REPORT_BURST as usize
    );
}

#[test]
fn stale_report_without_tokens_is_corrected_once_another_replica_waits() {
    let mut reporter = Reporter::default();
    count_reports(&mut reporter, 15);
    for millis in [15_000, 15_300, 15_600] {
        assert_eq!(
            record_sample(&mut reporter, Load::default(), Totals::default(), millis),
            None
        );
    }
    let totals = Totals {
        waiting: PerResource::new(1, 0),
        ..Totals::default()
    };
    let report = record_sample(&mut reporter, Load::default(), totals, 15_620);
    assert_eq!(report.unwrap().cores.peak_demand, 0);
}

#[test]
fn demand_above_max_cores_is_not_requested() {
    let mut reporter = Reporter {
        max_cores: Some(10),
        ..Reporter::default()
    };
    let load = Load {
        used: 10,
        queued: 500,
        ..Load::default()
    };
    let report = record_sample(&mut reporter, load, Totals::default(), 100);
    assert_eq!(report.unwrap().cores.peak_demand, 10);
}
