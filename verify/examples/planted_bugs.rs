//! A lock-free semaphore with three planted bugs, and the checks that find them.
//!
//! `cargo run -p vcore-verify --features loom,shuttle --example planted_bugs`

use std::sync::Arc;
use std::sync::atomic::Ordering;

use vcore_verify::{Capabilities, Failure, Limiter, Rejection, Report, Scheduler, Verifier};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    /// `shrink` leaves the permit's count unchanged, so its cores are released twice.
    DoubleRelease,
    /// `try_acquire` checks the count and then subtracts, in two atomic operations.
    CheckThenAct,
    /// A release is `Relaxed`, so the next holder may not see the previous holder's writes.
    RelaxedRelease,
}

/// The atomic operations that the semaphore needs, so that it runs under every scheduler.
trait Counter: Send + Sync + 'static {
    fn new(value: u32) -> Self;
    fn load(&self) -> u32;
    fn add(&self, value: u32, ordering: Ordering);
    fn compare_exchange(&self, current: u32, new: u32) -> Result<u32, u32>;
}

macro_rules! impl_counter {
    ($($atomic:ty),*) => {$(
        impl Counter for $atomic {
            fn new(value: u32) -> Self {
                Self::new(value)
            }

            fn load(&self) -> u32 {
                // loom skips some schedules around a plain load, but none around this.
                self.fetch_add(0, Ordering::Relaxed)
            }

            fn add(&self, value: u32, ordering: Ordering) {
                self.fetch_add(value, ordering);
            }

            fn compare_exchange(&self, current: u32, new: u32) -> Result<u32, u32> {
                self.compare_exchange(current, new, Ordering::Acquire, Ordering::Relaxed)
            }
        }
    )*};
}

type NativeCounter = std::sync::atomic::AtomicU32;
type ShuttleCounter = shuttle::sync::atomic::AtomicU32;
type LoomCounter = loom::sync::atomic::AtomicU32;
impl_counter!(NativeCounter, ShuttleCounter, LoomCounter);

struct Semaphore<C> {
    free_cores: Arc<C>,
    bug: Option<Bug>,
}

struct Permit<C: Counter> {
    free_cores: Arc<C>,
    cores: u32,
    release_ordering: Ordering,
}

impl<C: Counter> Drop for Permit<C> {
    fn drop(&mut self) {
        self.free_cores.add(self.cores, self.release_ordering);
    }
}

impl<C: Counter> Limiter for Semaphore<C> {
    type Permit = Permit<C>;
    type Ticket = ();

    const CAPABILITIES: Capabilities = Capabilities::WEIGHTS.union(Capabilities::SHRINK);

    fn try_acquire(&self, cores: u32) -> Result<Permit<C>, Rejection> {
        let mut free_cores = self.free_cores.load();
        loop {
            let remaining = free_cores
                .checked_sub(cores)
                .ok_or(Rejection::NoFreeCores)?;
            if self.bug == Some(Bug::CheckThenAct) {
                self.free_cores.add(cores.wrapping_neg(), Ordering::Acquire);
                break;
            }
            match self.free_cores.compare_exchange(free_cores, remaining) {
                Ok(_) => break,
                Err(current) => free_cores = current,
            }
        }
        Ok(Permit {
            free_cores: Arc::clone(&self.free_cores),
            cores,
            release_ordering: match self.bug {
                Some(Bug::RelaxedRelease) => Ordering::Relaxed,
                _ => Ordering::Release,
            },
        })
    }

    fn shrink(&self, permit: &mut Permit<C>, cores: u32) {
        self.free_cores.add(cores, permit.release_ordering);
        if self.bug != Some(Bug::DoubleRelease) {
            permit.cores -= cores;
        }
    }
}

type CheckResult = Result<Report, Box<Failure>>;

fn create_verifier<C: Counter>(bug: Option<Bug>) -> Verifier<Semaphore<C>> {
    Verifier::new(move |config| Semaphore {
        free_cores: Arc::new(C::new(config.ceiling)),
        bug,
    })
}

fn check_sequentially(bug: Option<Bug>) -> CheckResult {
    create_verifier::<NativeCounter>(bug).check_random(Scheduler::Sequential, 0..50)
}

fn check_with_shuttle(bug: Option<Bug>) -> CheckResult {
    let scheduler = Scheduler::Shuttle { schedule_count: 8 };
    create_verifier::<ShuttleCounter>(bug).check_random(scheduler, 0..50)
}

fn check_with_loom(bug: Option<Bug>) -> CheckResult {
    let scheduler = Scheduler::Loom {
        preemption_bound: 2,
    };
    create_verifier::<LoomCounter>(bug).check_pairs(scheduler)
}

fn main() {
    for bug in [
        None,
        Some(Bug::DoubleRelease),
        Some(Bug::CheckThenAct),
        Some(Bug::RelaxedRelease),
    ] {
        let result = check_sequentially(bug)
            .and_then(|_| check_with_shuttle(bug))
            // loom detects a data race by a panic, which the kit catches and reports.
            .inspect(|_| std::panic::set_hook(Box::new(|_| ())))
            .and_then(|_| check_with_loom(bug));
        match result {
            Ok(_) => println!("planted bug {bug:?}: every check passed\n"),
            Err(failure) => println!("planted bug {bug:?}: {failure}\n"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use vcore_verify::{Call, Consistency, FailureKind, Operation, Script};

    use super::*;

    fn check_on_threads(bug: Option<Bug>) -> CheckResult {
        create_verifier::<NativeCounter>(bug).check_random(Scheduler::Threads, 0..50)
    }

    #[test]
    fn correct_semaphore_passes_every_scheduler() {
        for check in [check_sequentially, check_with_shuttle, check_with_loom] {
            let report = check(None).unwrap();
            assert!(
                report.script_count >= 8 && report.relaxed_count == 0,
                "{report}"
            );
        }
    }

    #[test]
    fn double_release_is_found_sequentially_and_minimized() {
        let failure = check_sequentially(Some(Bug::DoubleRelease)).unwrap_err();
        assert_matches!(
            failure.script.setup[..],
            [Operation::TryAcquire(..), Operation::Shrink(..)]
        );
        assert!(
            failure
                .to_string()
                .contains(&format!("VCORE_SEED={}", failure.seed.unwrap()))
        );
    }

    #[test]
    fn double_release_is_found_by_concurrent_schedulers() {
        for check in [check_on_threads, check_with_shuttle, check_with_loom] {
            let failure = check(Some(Bug::DoubleRelease)).unwrap_err();
            assert_matches!(failure.kind, FailureKind::Violation(_));
        }
    }

    #[test]
    fn check_then_act_needs_concurrent_scheduler() {
        let bug = Some(Bug::CheckThenAct);
        check_sequentially(bug).unwrap();
        for check in [check_with_shuttle, check_with_loom] {
            let failure = check(bug).unwrap_err();
            let thread_lengths: Vec<_> = failure.script.threads.iter().map(Vec::len).collect();
            assert_eq!(thread_lengths, [1, 1], "{failure}");
        }
    }

    #[test]
    fn relaxed_release_is_found_only_by_loom() {
        let bug = Some(Bug::RelaxedRelease);
        check_sequentially(bug).unwrap();
        check_with_shuttle(bug).unwrap();
        let failure = check_with_loom(bug).unwrap_err();
        assert_matches!(
            failure.get_violation().unwrap().get_call(),
            Call::DataRace(_)
        );
    }

    #[test]
    fn seed_of_failure_reproduces_it() {
        let verifier = create_verifier::<ShuttleCounter>(Some(Bug::CheckThenAct));
        let verifier = verifier.require_consistency(Consistency::Linearizable);
        let scheduler = Scheduler::Shuttle { schedule_count: 8 };
        let failure = verifier.check_random(scheduler, 0..50).unwrap_err();
        let seed = failure.seed.unwrap();
        let repeated = verifier
            .check_random(scheduler, seed..seed + 1)
            .unwrap_err();
        assert_eq!(repeated.to_string(), failure.to_string());
    }

    #[test]
    fn check_without_overlapping_calls_fails() {
        let script = Script::new(1, 0).add_thread([Operation::TryAcquire(0, 1)]);
        let result =
            create_verifier::<NativeCounter>(None).check_scripts(Scheduler::Threads, &[script]);
        assert_matches!(result.unwrap_err().kind, FailureKind::NoOverlap);
    }

    #[test]
    fn panic_under_loom_is_reported_while_permits_are_held() {
        struct PanicsOnClose(Semaphore<LoomCounter>);

        impl Limiter for PanicsOnClose {
            type Permit = Permit<LoomCounter>;
            type Ticket = ();

            // `close` keeps its default, which panics.
            const CAPABILITIES: Capabilities = Capabilities::CLOSE;

            fn try_acquire(&self, cores: u32) -> Result<Self::Permit, Rejection> {
                self.0.try_acquire(cores)
            }
        }

        let verifier = Verifier::new(|config| {
            PanicsOnClose(Semaphore {
                free_cores: Arc::new(LoomCounter::new(config.ceiling)),
                bug: None,
            })
        });
        let failure = verifier
            .check_pairs(Scheduler::Loom {
                preemption_bound: 1,
            })
            .unwrap_err();
        assert_matches!(&failure.kind, FailureKind::Panic(message) if message.contains("close"));
    }

    #[test]
    fn panic_in_limiter_is_reported_with_script() {
        let verifier = Verifier::<Semaphore<NativeCounter>>::new(|_| panic!("constructor failed"));
        let failure = verifier
            .check_random(Scheduler::Sequential, 0..1)
            .unwrap_err();
        assert_matches!(&failure.kind, FailureKind::Panic(message) if message == "constructor failed");
    }
}
