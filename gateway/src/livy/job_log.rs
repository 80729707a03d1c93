//! The CSV of finished and refused jobs, which `vcore plan` reads.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;

use super::job::SavedJob;
use crate::telemetry::{ErrorCause, report_error};

const HEADER: [&str; 8] = [
    "id",
    "submit",
    "start",
    "end",
    "cores",
    "kind",
    "workspace",
    "outcome",
];
/// The outcome of a job that was not admitted.
pub const REJECTED: &str = "rejected";

pub struct JobLog(Mutex<PathBuf>);

impl JobLog {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let log = Self(Mutex::new(path));
        log.append_row(None)?;
        Ok(log)
    }

    pub fn record_job(&self, job: &SavedJob, outcome: &str) {
        let format_time = |time| humantime::format_rfc3339_millis(time).to_string();
        let [start, end] = [job.start_time, SystemTime::now().max(job.start_time)].map(|time| {
            if outcome == REJECTED {
                String::new()
            } else {
                format_time(time)
            }
        });
        // Livy's ids repeat after a restart, and the planner drops rows that repeat an id.
        let submit_micros = job
            .submit_time
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros();
        let id = format!(
            "{}@{submit_micros}",
            job.ids.first().map_or("none", String::as_str)
        );
        let is_formula = job.workspace.starts_with(['=', '+', '-', '@', '\t', '\r']);
        let row = [
            id,
            format_time(job.submit_time),
            start,
            end,
            job.cores.to_string(),
            job.trigger.to_string(),
            format!("{}{}", if is_formula { "'" } else { "" }, job.workspace),
            outcome.to_owned(),
        ];
        if let Err(error) = self.append_row(Some(row)) {
            report_error(ErrorCause::StateWriteFailed, &format_args!("{error:#}"));
        }
    }

    /// Opens the file each time, so that it can be rotated.
    fn append_row(&self, row: Option<[String; HEADER.len()]>) -> anyhow::Result<()> {
        let path = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let write_row = || {
            let file = File::options().create(true).append(true).open(&*path)?;
            let mut writer = csv::Writer::from_writer(&file);
            if file.metadata()?.len() == 0 {
                writer.write_record(HEADER)?;
            }
            row.map(|row| writer.write_record(row)).transpose()?;
            anyhow::Ok(writer.flush()?)
        };
        write_row().with_context(|| format!("cannot write --livy-job-log {}", path.display()))
    }
}
