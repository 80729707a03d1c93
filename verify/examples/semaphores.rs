//! The kit on tokio's and asyncband's semaphores.
//!
//! `cargo run -p vcore-verify --example semaphores`

use std::sync::Arc;
use std::task::Waker;

use tokio::sync::TryAcquireError;
use vcore_verify::{
    Capabilities, Config, Failure, FutureTicket, JobOptions, Limiter, Rejection, Report, Scheduler,
    Submission, Verifier,
};

const SHARED_CAPABILITIES: Capabilities = Capabilities::WEIGHTS
    .union(Capabilities::QUEUE)
    .union(Capabilities::GROW)
    .union(Capabilities::SHRINK);

struct Tokio(Arc<tokio::sync::Semaphore>);

impl Tokio {
    fn new(config: &Config) -> Self {
        Self(Arc::new(tokio::sync::Semaphore::new(
            config.ceiling as usize,
        )))
    }
}

impl Limiter for Tokio {
    type Permit = tokio::sync::OwnedSemaphorePermit;
    type Ticket = FutureTicket<Self::Permit>;

    const CAPABILITIES: Capabilities = SHARED_CAPABILITIES.union(Capabilities::CLOSE);

    fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection> {
        let result = self.0.clone().try_acquire_many_owned(cores);
        result.map_err(|error| match error {
            TryAcquireError::Closed => Rejection::Closed,
            TryAcquireError::NoPermits => Rejection::NoFreeCores,
        })
    }

    fn submit(&self, cores: u32, _: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        let future = self.0.clone().acquire_many_owned(cores);
        FutureTicket::submit(waker, async { future.await.map_err(|_| Rejection::Closed) })
    }

    fn poll_ticket(
        &self,
        ticket: &mut Self::Ticket,
        waker: Option<&Waker>,
    ) -> Option<Result<Self::Permit, Rejection>> {
        ticket.poll_outcome(waker)
    }

    fn try_grow(&self, permit: &mut Self::Permit, cores: u32) -> Result<(), Rejection> {
        self.try_acquire(cores).map(|extra| permit.merge(extra))
    }

    fn shrink(&self, permit: &mut Self::Permit, cores: u32) {
        drop(permit.split(cores as usize));
    }

    fn close(&self) {
        self.0.close();
    }
}

struct Asyncband(Arc<asyncband::semaphore::Semaphore>);

impl Asyncband {
    fn new(config: &Config) -> Self {
        Self(Arc::new(asyncband::semaphore::Semaphore::new(
            config.ceiling as usize,
        )))
    }
}

impl Limiter for Asyncband {
    type Permit = asyncband::semaphore::OwnedSemaphorePermit;
    type Ticket = FutureTicket<Self::Permit>;

    const CAPABILITIES: Capabilities = SHARED_CAPABILITIES;

    fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection> {
        self.0
            .try_acquire_owned(cores as usize)
            .ok_or(Rejection::NoFreeCores)
    }

    fn submit(&self, cores: u32, _: JobOptions, waker: Option<&Waker>) -> Submission<Self> {
        let future = self.0.clone().acquire_owned(cores as usize);
        FutureTicket::submit(waker, async { Ok(future.await) })
    }

    fn poll_ticket(
        &self,
        ticket: &mut Self::Ticket,
        waker: Option<&Waker>,
    ) -> Option<Result<Self::Permit, Rejection>> {
        ticket.poll_outcome(waker)
    }

    fn try_grow(&self, permit: &mut Self::Permit, cores: u32) -> Result<(), Rejection> {
        self.try_acquire(cores).map(|extra| permit.merge(extra))
    }

    fn shrink(&self, permit: &mut Self::Permit, cores: u32) {
        drop(permit.split(cores as usize));
    }
}

fn print_result(title: &str, result: Result<Report, Box<Failure>>) {
    match result {
        Ok(report) => println!("{title}: passed: {report}\n"),
        Err(failure) => println!("{title}: {failure}\n"),
    }
}

fn print_results<L: Limiter>(name: &str, verifier: &Verifier<L>) {
    for scheduler in [Scheduler::Sequential, Scheduler::Threads] {
        let result = verifier.check_random(scheduler, 0..2_000);
        print_result(&format!("{name}, {scheduler:?}"), result);
    }
}

fn main() {
    let tokio = Verifier::new(Tokio::new);
    print_result("tokio", tokio.check_random(Scheduler::Sequential, 0..2_000));
    print_results(
        "tokio without `close`",
        &tokio.exclude_capabilities(Capabilities::CLOSE),
    );
    print_results("asyncband", &Verifier::new(Asyncband::new));
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use vcore_verify::{Call, Outcome};

    use super::*;

    #[test]
    fn tokio_close_revokes_granted_unpolled_job() {
        let result = Verifier::new(Tokio::new).check_random(Scheduler::Sequential, 0..2_000);
        assert_matches!(
            result.unwrap_err().get_violation().unwrap().get_call(),
            Call::Poll {
                outcome: Outcome::Rejected(Rejection::Closed),
                ..
            }
        );
    }

    #[test]
    fn tokio_without_close_follows_model() {
        let verifier = Verifier::new(Tokio::new).exclude_capabilities(Capabilities::CLOSE);
        verifier
            .check_random(Scheduler::Sequential, 0..200)
            .unwrap();
    }

    #[test]
    fn asyncband_follows_model() {
        let verifier = Verifier::new(Asyncband::new);
        verifier
            .check_random(Scheduler::Sequential, 0..200)
            .unwrap();
    }
}
