//! Generates a synthetic history.

mod generator;

use std::io::{self, BufWriter, Write};

use jiff::{SignedDuration, Timestamp};

/// Monday 2025-03-03, 00:00 UTC.
const FIRST_DAY: Timestamp = Timestamp::constant(1_740_960_000, 0);

/// The maximum `day_count`, which keeps all dates readable.
pub const MAX_DAY_COUNT: u32 = 80_000;

/// Writes `day_count` days of jobs as CSV. The same `seed` gives the same jobs.
///
/// # Errors
///
/// Returns the error of `output`.
///
/// # Panics
///
/// May panic if `day_count` exceeds [`MAX_DAY_COUNT`].
pub fn write_sample(seed: u64, day_count: u32, output: impl Write) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    let mut random = fastrand::Rng::with_seed(seed);
    writeln!(output, "id,submit,duration,cores,kind,workspace")?;
    let mut job_count = 0_u64;
    for day in 0..day_count {
        let midnight = FIRST_DAY + SignedDuration::from_hours(24 * i64::from(day));
        for job in generator::generate_day(day, &mut random) {
            job_count += 1;
            let submit = midnight + SignedDuration::from_secs(job.second.into());
            writeln!(
                output,
                "synthetic-{job_count},{submit},{},{},{},{}",
                job.duration, job.cores, job.trigger, job.workspace
            )?;
        }
    }
    output.flush()
}
