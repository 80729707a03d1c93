//! [`Admit`] for a bare gate, which queues the triggers that capacity billing queues.

use std::hash::{BuildHasher, RandomState};

use once_cell::race::OnceBox;

use super::admit::{Admit, Hold};
use super::demand::Demand;
use super::denial::Denial;
use crate::fabric::billing::Billing;
use crate::gate::{Gate, JobOptions, OwnedPermit, OwnedTicket, Refused, Snapshot, Submitted};
use crate::time::Clock;

/// Each workspace name is a tenant of weight 1.
#[inline]
fn create_job_options(demand: &Demand<'_>) -> JobOptions {
    // The hash is keyed, because clients may choose the names.
    static HASHER: OnceBox<RandomState> = OnceBox::new();
    let options = demand.to_job_options();
    match demand.workspace.as_deref() {
        Some(name) => options.tenant(HASHER.get_or_init(Box::default).hash_one(name), 1),
        None => options,
    }
}

/// Implements [`Admit`] for a handle, with the three methods of [`Gate`] that return its permits.
macro_rules! impl_admit {
    ($handle:ty, $try_admit_fast:ident, $try_admit:ident, $submit_with:ident) => {
        impl Admit for $handle {
            type Permit = OwnedPermit;
            type Waiting = OwnedTicket;
            type Refusal = Refused;

            #[inline(always)]
            fn request(&self, demand: &Demand<'_>) -> Result<Submitted<'static>, Denial> {
                Ok(match demand.trigger.queues(Billing::Capacity) {
                    true => Gate::$submit_with(self, demand.cores, create_job_options(demand))?,
                    false => Submitted::Running(Gate::$try_admit(self, demand.cores)?),
                })
            }

            #[inline(always)]
            fn try_start(&self, demand: &Demand<'_>) -> Option<OwnedPermit> {
                Gate::$try_admit_fast(self, demand.cores)
            }

            fn snapshot(&self) -> Snapshot {
                Gate::snapshot(self)
            }

            fn get_clock(&self) -> Clock {
                self.clock().clone()
            }

            fn set_usable_cores(&self, cores: u32) {
                self.set_share(cores);
            }
        }
    };
}

impl_admit!(
    Gate,
    try_admit_fast_owned,
    try_admit_owned,
    submit_owned_with
);
// The permits of a `'static` gate need no reference count.
impl_admit!(&'static Gate, try_admit_fast, try_admit, submit_with);

impl Hold for OwnedPermit {}
