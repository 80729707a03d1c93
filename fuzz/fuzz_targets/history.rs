//! Any bytes give a well-formed history or an error of one line.

#![no_main]

use vcore_planner::history::{History, ReadOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = ReadOptions {
        default_cores: bytes.len().is_multiple_of(2).then_some(8),
        ..ReadOptions::default()
    };
    match History::from_bytes("input", bytes, &options) {
        Err(error) => assert!(!format!("{error}").contains(char::is_control), "{error:?}"),
        Ok(history) => {
            assert!(
                history
                    .jobs()
                    .is_sorted_by_key(|job| (job.submit, job.row_index))
            );
            let span = history.compute_span();
            for job in history.jobs() {
                assert!(job.min_cores > 0 && job.duration <= span);
                assert!(usize::from(job.workspace_index) < history.workspaces().len());
            }
        }
    }
});
