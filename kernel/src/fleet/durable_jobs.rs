//! The public API of job records.

use tokio::sync::oneshot;

use super::error::FleetError;
use super::handle::Fleet;
use super::replica::{AdoptedJob, JobRecord};
use crate::fabric::{Trigger, Workspace};

/// Jobs that outlive their replica.
impl Fleet {
    /// Records in etcd that `cores` of a running job must stay reserved if this replica crashes,
    /// leaves or loses its lease. Exactly one replica then [adopts](Self::receive_adopted_job) it.
    ///
    /// Keep the job until the record is [removed](Self::remove_job_record). `payload` tells the
    /// adopter how to find the job's work. If this fails or is cancelled, the replica deletes the
    /// record in the background, for as long as it has its lease.
    ///
    /// # Errors
    ///
    /// If `cores` is 0, `payload` exceeds [`JobRecord::MAX_PAYLOAD_BYTES`], the replica has no
    /// lease, or etcd is unavailable.
    pub async fn record_job(
        &self,
        workspace: &Workspace,
        trigger: Trigger,
        cores: u32,
        payload: impl Into<String>,
    ) -> Result<JobRecord, FleetError> {
        let context = self.membership.context.clone();
        let mut record = JobRecord::new(&context, workspace, trigger, cores, payload.into())?;
        let (result_sender, result_receiver) = oneshot::channel();
        let (delivery_sender, delivery_receiver) = oneshot::channel();
        self.membership.runtime.spawn(async move {
            let result = record.create(&context).await;
            drop(result_sender.send(result.map(|()| record.clone())));
            if delivery_receiver.await.is_err()
                && let Err(error) = record.remove(&context).await
            {
                tracing::warn!(%error, "an unfinished job record may remain");
            }
        });
        let record = result_receiver.await.unwrap_or(Err(FleetError::Left))?;
        // The receiver is dropped only when the replica has left.
        let _ = delivery_sender.send(());
        Ok(record)
    }

    /// Replaces the payload of `record`.
    ///
    /// # Errors
    ///
    /// As for [`record_job`](Self::record_job). After [`FleetError::Etcd`] either payload may be
    /// stored, and the call is safe to repeat.
    pub async fn update_job_record(
        &self,
        record: &mut JobRecord,
        payload: impl Into<String>,
    ) -> Result<(), FleetError> {
        let new_record = record.with_payload(payload.into())?;
        let task = self.membership.run_task(async move |context| {
            new_record.update(&context).await?;
            Ok(new_record)
        });
        *record = task.await?;
        Ok(())
    }

    /// Deletes `record`. It retries while etcd is unavailable, even if the future is dropped.
    ///
    /// # Errors
    ///
    /// If this replica no longer [owns](Self::owns_job_record) it. The record is then adopted.
    pub async fn remove_job_record(&self, record: JobRecord) -> Result<(), FleetError> {
        self.membership
            .run_task(async move |context| record.remove(&context).await)
            .await
    }

    /// Whether the lease under which `record` was created or adopted is still this replica's.
    ///
    /// A job is also cancelled when that lease ends. If this is `false` for a cancelled job, drop the
    /// job and let its work continue.
    pub fn owns_job_record(&self, record: &JobRecord) -> bool {
        record.is_owned_by(&self.membership.context)
    }

    /// Waits for the next job that this replica has adopted, which needs
    /// [`adopt_jobs`](super::FleetBuilder::adopt_jobs). Returns `None` once the replica has left.
    /// Cancel safe.
    pub async fn receive_adopted_job(&self) -> Option<AdoptedJob> {
        tokio::select! {
            job = AdoptedJob::receive(&self.membership.context) => Some(job),
            () = self.membership.wait_until_left() => None,
        }
    }
}
