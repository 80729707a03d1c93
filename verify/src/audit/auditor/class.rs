//! The partition of queued jobs by priority and tenant.

use std::ops::Range;

use crate::{JobOptions, Priority, QueuePolicy};

/// The number of tenants that submit jobs under [`QueuePolicy::Fair`].
pub const TENANT_COUNT: usize = 4;
pub const MAX_CLASS_COUNT: usize = Priority::ALL.len() * TENANT_COUNT;

/// Returns the options of the tenant with the key `index`, below [`TENANT_COUNT`]. Its weight is
/// `index + 1`.
#[inline]
pub fn create_tenant_options(index: usize) -> JobOptions {
    JobOptions {
        tenant: index as u64,
        weight: index as u32 + 1,
        ..JobOptions::DEFAULT
    }
}

/// Maps jobs to classes, which are numbered by priority level and then by tenant. Except under
/// LIFO, each class is a FIFO queue.
#[derive(Clone, Copy)]
pub struct QueueClasses {
    pub level_count: usize,
    pub tenant_count: usize,
    pub is_lifo: bool,
}

impl QueueClasses {
    pub fn new(policy: QueuePolicy, has_job_options: bool, use_priorities: bool) -> Self {
        let has_tenants = has_job_options && policy == QueuePolicy::Fair;
        Self {
            level_count: if has_job_options && use_priorities {
                Priority::ALL.len()
            } else {
                1
            },
            tenant_count: if has_tenants { TENANT_COUNT } else { 1 },
            is_lifo: policy == QueuePolicy::Lifo,
        }
    }

    #[inline]
    pub fn count_classes(self) -> usize {
        self.level_count * self.tenant_count
    }

    #[inline]
    pub fn classify_job(self, options: &JobOptions) -> usize {
        let level = if self.level_count > 1 {
            options.priority as usize
        } else {
            0
        };
        level * self.tenant_count + options.tenant as usize
    }

    /// Returns the priority level of `class`. Level 0 is served first.
    #[inline]
    pub fn get_level(self, class: usize) -> usize {
        if self.tenant_count > 1 {
            class / TENANT_COUNT
        } else {
            class
        }
    }

    /// Returns the classes of the priority level `level`.
    #[inline]
    pub fn get_classes(self, level: usize) -> Range<usize> {
        level * self.tenant_count..(level + 1) * self.tenant_count
    }

    /// Returns `true` if some arrival could evict a job of `class`.
    pub fn is_evictable(self, class: usize) -> bool {
        self.tenant_count > 1 || self.get_level(class) > 0
    }
}
