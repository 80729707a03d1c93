//! The size of a Livy session.

use super::cell::range::validate_count;
use super::error::ValueError;
use super::row::JobSize;

/// The default size of a Python notebook.
const PYTHON_NOTEBOOK_CORES: u32 = 2;

/// The size fields of a session.
pub struct SessionSize {
    pub driver_cores: Option<u32>,
    pub executor_count: Option<u32>,
    pub executor_cores: Option<u32>,
    pub max_executors: Option<u32>,
    pub is_dynamic: bool,
    pub is_python_notebook: bool,
}

impl SessionSize {
    /// Returns `None` if a required field is missing.
    pub fn compute_job_size(&self) -> Result<Option<JobSize>, ValueError> {
        if self.is_python_notebook {
            let cores = self.driver_cores.filter(|cores| *cores > 0);
            return Ok(Some(JobSize::fixed(cores.unwrap_or(PYTHON_NOTEBOOK_CORES))));
        }
        let executor_count = self.executor_count.or(self.is_dynamic.then_some(1));
        let executor_cores = self
            .executor_cores
            .or((executor_count == Some(0)).then_some(0));
        let (Some(driver_cores), Some(executor_count), Some(executor_cores)) =
            (self.driver_cores, executor_count, executor_cores)
        else {
            return Ok(None);
        };
        let compute_cores = |count: u32| {
            validate_count(f64::from(driver_cores) + f64::from(count) * f64::from(executor_cores))
        };
        let cores = compute_cores(executor_count)?;
        if !self.is_dynamic {
            return Ok(Some(JobSize::fixed(cores)));
        }
        Ok(Some(JobSize {
            cores,
            min_cores: compute_cores(executor_count.min(1))?,
            max_cores: compute_cores(self.max_executors.unwrap_or(0).max(executor_count))?,
            node_cores: executor_cores.max(1),
        }))
    }
}
