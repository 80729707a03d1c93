//! `livy-jobs.jsonl`: a header line with the format, then one line for each change of a job.
//!
//! Each line is written before the change takes effect, so it survives a crash of the process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::job::{FORMAT, JobKey, SavedJob};
use crate::state::StateDirectory;

const FILE_NAME: &str = "livy-jobs.jsonl";
/// The file is rewritten once it has this many lines more than twice the number of jobs.
const COMPACTION_MARGIN: usize = 1_000;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
}

pub struct Journal {
    directory: StateDirectory,
    path: PathBuf,
    /// `None` before the first rewrite, and after a failed write, which can leave a partial line.
    file: Option<File>,
    jobs: BTreeMap<JobKey, SavedJob>,
    line_count: usize,
    needs_sync: bool,
}

impl Journal {
    pub fn open(directory: StateDirectory) -> anyhow::Result<Self> {
        let path = directory.get_path().join(FILE_NAME);
        let jobs = read_jobs(&path).with_context(|| {
            let path = path.display();
            format!("cannot read state file {path} (move it away to start without it)")
        })?;
        Ok(Self {
            directory,
            path,
            file: None,
            jobs,
            line_count: 0,
            needs_sync: false,
        })
    }

    pub fn get_jobs(&self) -> &BTreeMap<JobKey, SavedJob> {
        &self.jobs
    }

    /// Records a job, or with `None` its end. After an error, the next write includes this one.
    pub fn write_job(&mut self, key: JobKey, job: Option<&SavedJob>) -> io::Result<()> {
        match job {
            Some(job) => self.jobs.insert(key, job.clone()),
            None => self.jobs.remove(&key),
        };
        let is_compact = self.line_count < 2 * self.jobs.len() + COMPACTION_MARGIN;
        let Some(mut file) = self.file.take().filter(|_| is_compact) else {
            return self.rewrite_file();
        };
        file.write_all(format!("{}\n", serde_json::to_string(&(key, job))?).as_bytes())?;
        (self.file, self.line_count, self.needs_sync) = (Some(file), self.line_count + 1, true);
        Ok(())
    }

    /// Returns the file if it has lines that a power failure could lose. Retries a failed write.
    pub fn take_unsynced_file(&mut self) -> io::Result<Option<File>> {
        match &self.file {
            None => self.rewrite_file().map(|()| None),
            Some(file) => std::mem::take(&mut self.needs_sync)
                .then(|| file.try_clone())
                .transpose(),
        }
    }

    fn rewrite_file(&mut self) -> io::Result<()> {
        let mut text = serde_json::to_string(&Header { format: FORMAT })? + "\n";
        for entry in &self.jobs {
            text.extend([&serde_json::to_string(&entry)?, "\n"]);
        }
        self.directory.replace_file(&self.path, text.as_bytes())?;
        self.file = Some(File::options().append(true).open(&self.path)?);
        self.line_count = self.jobs.len();
        Ok(())
    }
}

fn read_jobs(path: &Path) -> anyhow::Result<BTreeMap<JobKey, SavedJob>> {
    let mut jobs = BTreeMap::new();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(jobs),
        result => result?,
    };
    // A crash can leave a last line without its newline.
    let mut lines =
        (bytes.split_inclusive(|byte| *byte == b'\n')).filter(|line| line.ends_with(b"\n"));
    let Header { format } = serde_json::from_slice(lines.next().context("no header line")?)?;
    ensure!(format == FORMAT, "format is {format}, expected {FORMAT}");
    for (line_number, line) in (2..).zip(lines) {
        match serde_json::from_slice(line).with_context(|| format!("line {line_number}"))? {
            (key, Some(job)) => jobs.insert(key, job),
            (key, None) => jobs.remove(&key),
        };
    }
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = concat!(
        r#"{"collection":{"path":"/batches","kind":"batch"},"ids":["7"],"name":"etl","#,
        r#""application_id":null,"session_tag":null,"cores":8,"trigger":"job_definition","#,
        r#""workspace":"a","submit_time":{"secs_since_epoch":1,"nanos_since_epoch":0},"#,
        r#""start_time":{"secs_since_epoch":2,"nanos_since_epoch":0}}"#,
    );

    fn read_text(text: &str) -> anyhow::Result<BTreeMap<JobKey, SavedJob>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, text)?;
        read_jobs(file.path())
    }

    #[test]
    fn read_jobs_of_format_1_ignores_partial_last_line() {
        let text = format!("{{\"format\":1}}\n[0,{JOB}]\n[1,{JOB}]\n[0,null]\n[1,nu");
        let jobs = read_text(&text).unwrap();
        assert_eq!(jobs.keys().collect::<Vec<_>>(), [&1]);
        assert_eq!(serde_json::to_string(&jobs[&1]).unwrap(), JOB);
    }

    #[test]
    fn read_jobs_with_other_format_or_corrupt_line_fails() {
        assert!(read_text("{\"format\":2}\n").is_err());
        assert!(read_text("{\"format\":1}\n[0,nu\n[1,null]\n").is_err());
    }
}
