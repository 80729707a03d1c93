//! Keeps jobs in a fleet's job records, so that another replica can adopt them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::{mpsc, oneshot};
use vcore::fleet::{Fleet, JobRecord};

use super::job::{FORMAT, JobKey, Permit, SavedJob};
use crate::telemetry::{ErrorCause, report_error};

const RETRY_DELAY: Duration = Duration::from_millis(500);

enum Operation {
    Save(JobKey, Box<SavedJob>),
    /// The permit is released after the record is removed.
    Remove(JobKey, Option<Permit>),
    Flush(oneshot::Sender<()>),
}

/// Applies operations in order, in a background task.
#[derive(Clone)]
pub struct FleetStore {
    fleet: Fleet,
    records: Arc<Mutex<HashMap<JobKey, JobRecord>>>,
    operations: mpsc::UnboundedSender<Operation>,
}

impl FleetStore {
    pub fn start(fleet: Fleet) -> Self {
        let (operations, mut receiver) = mpsc::unbounded_channel();
        let store = Self {
            fleet,
            records: Arc::default(),
            operations,
        };
        let task_store = store.clone();
        tokio::spawn(async move {
            while let Some(operation) = receiver.recv().await {
                if let Err(error) = task_store.apply_operation(operation).await {
                    report_error(
                        ErrorCause::StateWriteFailed,
                        &format_args!("job record: {error}"),
                    );
                }
            }
        });
        store
    }

    pub fn save_job(&self, key: JobKey, job: &SavedJob) {
        self.send_operation(Operation::Save(key, Box::new(job.clone())));
    }

    pub fn remove_job(&self, key: JobKey, permit: Option<Permit>) {
        self.send_operation(Operation::Remove(key, permit));
    }

    /// Waits for all earlier operations.
    pub async fn flush_operations(&self) {
        let (sender, receiver) = oneshot::channel();
        self.send_operation(Operation::Flush(sender));
        receiver.await.ok();
    }

    /// Returns `false` if the job has no record, or the lease of its record has ended.
    pub fn owns_job(&self, key: JobKey) -> bool {
        (self.lock_records().get(&key)).is_some_and(|record| self.fleet.owns_job_record(record))
    }

    /// Takes over an adopted record, and returns its job.
    pub fn insert_record(&self, key: JobKey, record: JobRecord) -> anyhow::Result<SavedJob> {
        let (format, job): (u32, serde_json::Value) = serde_json::from_str(record.get_payload())?;
        ensure!(format == FORMAT, "format is {format}, expected {FORMAT}");
        let job = serde_json::from_value(job)?;
        self.lock_records().insert(key, record);
        Ok(job)
    }

    fn send_operation(&self, operation: Operation) {
        // This fails only after the runtime has stopped. The records are then adopted.
        self.operations.send(operation).ok();
    }

    async fn apply_operation(&self, operation: Operation) -> anyhow::Result<()> {
        match operation {
            Operation::Save(key, job) => self.write_record(key, &job).await?,
            Operation::Remove(key, _permit) => {
                let record = self.lock_records().remove(&key);
                if let Some(record) = record.filter(|record| self.fleet.owns_job_record(record)) {
                    self.fleet.remove_job_record(record).await?;
                }
            }
            Operation::Flush(sender) => drop(sender),
        }
        Ok(())
    }

    async fn write_record(&self, key: JobKey, job: &SavedJob) -> anyhow::Result<()> {
        let payload = serde_json::to_string(&(FORMAT, job))?;
        ensure!(
            payload.len() <= JobRecord::MAX_PAYLOAD_BYTES,
            "payload of {} bytes is too long",
            payload.len()
        );
        let existing = self.lock_records().get(&key).cloned();
        let record = match existing {
            Some(mut record) => {
                while let Err(error) = self.fleet.update_job_record(&mut record, &payload).await {
                    ensure!(self.fleet.owns_job_record(&record), error);
                    report_error(
                        ErrorCause::StateWriteFailed,
                        &format_args!("job record: {error}"),
                    );
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                record
            }
            None => {
                let workspace = self.fleet.capacity().workspace(&job.workspace)?;
                self.fleet
                    .record_job(workspace, job.trigger, job.cores, payload)
                    .await?
            }
        };
        self.lock_records().insert(key, record);
        Ok(())
    }

    fn lock_records(&self) -> MutexGuard<'_, HashMap<JobKey, JobRecord>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
