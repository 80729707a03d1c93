//! Real logs, compared with a separate sequential model. `docs/replay.md` names their sources.

use std::path::Path;

use vcore::fabric::{Capacity, CapacityBuilder, Limits, Sku};
use vcore_planner::history::{History, ReadOptions};
use vcore_planner::replay::replay_history;

use crate::support::*;

fn read_trace(name: &str, options: &ReadOptions) -> History {
    let directory =
        std::env::var("VCORE_TRACES").expect("VCORE_TRACES is the directory of the logs");
    try_read(
        std::fs::read(Path::new(&directory).join(name)).unwrap(),
        options,
    )
    .unwrap()
}

fn create_custom_builder(ceiling: u32, queue_limit: u32) -> CapacityBuilder {
    Capacity::builder(Limits::Custom {
        ceiling,
        queue_limit,
    })
}

/// `expected_counts` are skipped, completed, rejected, too large, expired and the peak queue.
#[track_caller]
fn assert_replay(
    history: &History,
    builder: CapacityBuilder,
    expected_counts: [u64; 6],
    wait_mean_s: f64,
    vcore_hours: f64,
) {
    let summary = replay_history(history, builder, 1.0, &mut ()).unwrap();
    let outcomes = &summary.all.outcomes;
    let counts = [
        summary.input.skipped,
        outcomes.completed,
        outcomes.rejected,
        outcomes.too_large,
        outcomes.expired,
        summary.peak_queue.into(),
    ];
    assert_eq!(counts, expected_counts);
    assert_close(summary.all.wait_mean_s, wait_mean_s);
    assert_close(summary.vcore_hours, vcore_hours);
}

#[test]
#[ignore = "requires the logs in VCORE_TRACES"]
fn hpc2n_replay_matches_model() {
    let history = read_trace("HPC2N-2002-excerpt.swf", &ReadOptions::default());
    let unbounded = create_custom_builder(240, 65_536).no_expiry();
    assert_replay(
        &history,
        unbounded,
        [25, 3145, 0, 0, 0, 83],
        5627.88,
        139_904.22,
    );
    assert_replay(
        &history,
        create_custom_builder(96, 16),
        [25, 1537, 1536, 33, 39, 16],
        21_168.61,
        79_208.83,
    );
}

#[test]
#[ignore = "requires the logs in VCORE_TRACES"]
fn nasa_replay_matches_model() {
    let history = read_trace("NASA-iPSC-1993-3.1-cln.swf.gz", &ReadOptions::default());
    assert_replay(
        &history,
        create_custom_builder(96, 16),
        [0, 15_474, 2345, 420, 0, 16],
        1060.39,
        87_779.97,
    );
}

#[test]
#[ignore = "requires the logs in VCORE_TRACES"]
fn eagle_replay_matches_model() {
    let options = map_columns(&[
        "submit=submit_time",
        "duration=run_time",
        "cores=processors_req",
    ]);
    let history = read_trace("nrel-eagle-sample.csv", &options);
    let builder = Capacity::builder(Sku::F64).smoothing(false);
    assert_replay(
        &history,
        builder,
        [0, 348, 611, 12, 29, 64],
        10_449.11,
        17_370.57,
    );
}

#[test]
#[ignore = "requires the logs in VCORE_TRACES"]
fn fabric_api_example_uses_running_duration() {
    let history = read_trace(
        "fabric/spark-ListSessionsInWorkspace.json",
        &options!(default_cores: 8),
    );
    assert_eq!(list_jobs(&history), [(1_738_337_523.0, 180.0, 8); 3]);
}
