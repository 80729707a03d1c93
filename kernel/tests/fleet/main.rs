//! Fleets on a real etcd, which must be installed.

#![cfg(feature = "etcd")]

mod damage;
mod format_1;
mod growth;
mod job_records;
mod joining;
mod leader;
mod leases;
mod scheduling;
mod shares;
mod storage;
mod support;
mod usage;
mod workspace_limits;
mod workspace_rules;
