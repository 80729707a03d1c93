//! A seeded history that keeps a cluster busy enough for jobs to queue.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};

/// The size of the cluster. The jobs ask for about 70% of it.
pub const CORES: u32 = 240;

/// A file format for the history.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Swf,
    Csv,
    Livy,
}

/// Writes the same `job_count` jobs in any format. SWF cannot mark every fourth as interactive.
pub fn write_history(path: &Path, format: Format, job_count: u32) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let mut random = fastrand::Rng::with_seed(1);
    if matches!(format, Format::Csv) {
        writeln!(out, "id,submit,duration,cores,kind,workspace")?;
    }
    let mut submit = 0;
    for id in 1..=job_count {
        submit += random.i64(0..=130);
        let (duration, cores) = (random.i64(1..=1200), 1 << random.u32(0..=6));
        let (kind, team) = (["notebook", "pipeline"][usize::from(id % 4 > 0)], id % 7);
        let date = |after| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_700_000_000 + after);
        let (start, end) = (date(submit), date(submit + duration));
        match format {
            Format::Swf => writeln!(
                out,
                "{id} {submit} -1 {duration} {cores} -1 1 {cores} {duration} 1 1 1 1 1 1 1 -1 -1"
            ),
            Format::Csv => writeln!(out, "{id},{start},{duration},{cores},{kind},team-{team}"),
            Format::Livy => writeln!(
                out,
                r#"{{"livyId":"{id:036}","operationName":"{kind} run","item":{{"workspaceId":"{team:036}"}},"submittedDateTime":"{start}","startDateTime":"{start}","endDateTime":"{end}","driverCores":{cores},"numExecutors":0,"executorCores":4}}"#
            ),
        }?;
    }
    out.flush()
}
