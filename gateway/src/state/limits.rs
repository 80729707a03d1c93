//! Saves the limits that `PATCH /limits` has set on a gateway that is not in a fleet.
//!
//! `limits.json` has the limits in force and the configured ones. A start restores the first, and
//! then applies what has changed in the configuration since, as a reload does.

use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use vcore::fabric::Capacity;

use super::directory::StateDirectory;
use crate::backend::run_blocking;
use crate::limits::{LimitsSnapshot, apply_differences};
use crate::telemetry::{ErrorCause, report_error};

const FORMAT: u32 = 1;
const FILE: &str = "limits";

#[derive(Serialize, Deserialize)]
struct SavedLimits {
    configured: LimitsSnapshot,
    current: LimitsSnapshot,
}

pub struct LimitsStore {
    directory: StateDirectory,
    capacity: Capacity,
    /// Its lock also orders the writes.
    configured: Mutex<LimitsSnapshot>,
}

impl LimitsStore {
    /// Restores the saved limits of `capacity`, which has those of the configuration.
    pub async fn open(directory: StateDirectory, capacity: Capacity) -> anyhow::Result<Arc<Self>> {
        let configured = LimitsSnapshot::from_capacity(&capacity);
        let saved = directory.load_file(FILE, FORMAT)?;
        if let Some(saved) = &saved {
            restore_limits(&capacity, saved, &configured).await?;
        }
        let store = Arc::new(Self {
            directory,
            capacity,
            configured: Mutex::new(configured),
        });
        if saved.is_some() {
            store.write_file(None)?;
        }
        Ok(store)
    }

    /// Saves the limits in force, and `configured` if it is new. A failure is logged and counted.
    pub async fn save_limits(self: Arc<Self>, configured: Option<LimitsSnapshot>) {
        let result = run_blocking(move || self.write_file(configured)).await;
        if let Err(error) = result.map_err(anyhow::Error::from).flatten() {
            report_error(ErrorCause::StateWriteFailed, &format_args!("{error:#}"));
        }
    }

    fn write_file(&self, new_configured: Option<LimitsSnapshot>) -> anyhow::Result<()> {
        let mut configured = (self.configured.lock()).unwrap_or_else(PoisonError::into_inner);
        if let Some(new_configured) = new_configured {
            *configured = new_configured;
        }
        let limits = SavedLimits {
            configured: configured.clone(),
            current: LimitsSnapshot::from_capacity(&self.capacity),
        };
        self.directory.save_file(FILE, FORMAT, &limits)
    }
}

async fn restore_limits(
    capacity: &Capacity,
    saved: &SavedLimits,
    configured: &LimitsSnapshot,
) -> anyhow::Result<()> {
    if saved.current == saved.configured {
        return Ok(());
    }
    let restore = async {
        apply_differences(capacity, configured, &saved.current).await?;
        apply_differences(capacity, &saved.configured, configured).await
    };
    let result = restore.await;
    let current = LimitsSnapshot::from_capacity(capacity);
    if let Err(error) = result {
        let discarded = serde_json::to_string(&saved.current)?;
        tracing::warn!(%error, discarded, "the limits of an earlier PATCH do not fit the configuration");
        apply_differences(capacity, &current, configured).await?;
    } else if current != *configured {
        let limits = serde_json::to_string(&current)?;
        tracing::warn!(
            limits,
            "the limits of an earlier PATCH override the configuration"
        );
    }
    Ok(())
}
