//! Logs in the Standard Workload Format.

use std::assert_matches;

use vcore_planner::history::{ErrorKind, SkipReason, ValueError};

use crate::support::*;

#[test]
fn swf_with_missing_fields_uses_requested_cores_or_skips() {
    let history = read_history(SWF);
    assert_eq!(list_jobs(&history), [(0.0, 100.5, 8), (20.0, 50.0, 16)]);
    assert_eq!(history.get_job_id(&history.jobs()[1]), "3");
    assert_eq!(list_skipped(&history), [(SkipReason::NoDuration, vec![3])]);
}

#[test]
fn swf_with_invalid_line_gives_line_and_cause() {
    for (valid, invalid, expected) in [
        ("100.5", "-2", (2, ValueError::Negative)),
        ("100.5", "nan", (2, ValueError::NotNumber)),
        (" 20 ", " 1e300 ", (4, ValueError::TimeTooLarge)),
    ] {
        assert_eq!(
            get_value_error(read_error(SWF.replace(valid, invalid))),
            expected
        );
    }
    let error = read_error(SWF.to_owned() + "4 30 -1 5");
    assert_matches!(
        (error.line, error.kind),
        (
            Some(5),
            ErrorKind::FieldCount {
                expected: 18,
                found: 4
            }
        )
    );
    assert_matches!(
        read_error("; only a header\n").kind,
        ErrorKind::NoJobs { .. }
    );
}
