//! Forks, sandboxes and a blocked timer thread. Each test runs in a process of its own.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use fork::Fork;
use rusty_fork::rusty_fork_test;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use vcore::{Gate, JobOptions, OwnedTicket, Refused};
use vcore_test_support::{TEST_TIMEOUT, wait_until};

use crate::support::{
    build_gate, create_waker, expect_granted, poll_once, queue_job, queue_with, read_load,
    register_waker, run_concurrently, run_mixed_sizes, warm_up_gate,
};

const EXPIRY: Duration = Duration::from_millis(20);

/// Returns a gate on the real clock on which no job can start, with a queue limit of 1.
fn build_blocked_gate() -> Gate {
    let gate = Gate::builder(1, 1).expiry(EXPIRY).build().unwrap();
    gate.set_share(0);
    gate
}

/// Waits without calling the gate's methods, so only the timer can expire the job.
fn assert_expires(mut ticket: OwnedTicket) {
    let (sender, receiver) = mpsc::channel();
    let waker = create_waker(move || _ = sender.send(()));
    if poll_once(&mut ticket, &waker).is_pending() {
        receiver
            .recv_timeout(TEST_TIMEOUT)
            .expect("the job did not expire");
        assert_eq!(ticket.wait().unwrap_err(), Refused::Expired);
    }
}

fn compile_filter(syscalls: &[i64], action: SeccompAction) -> BpfProgram {
    let rules = syscalls
        .iter()
        .map(|&syscall| (syscall, Vec::new()))
        .collect();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture);
    filter.unwrap().try_into().unwrap()
}

fn deny_membarrier() {
    let filter = compile_filter(
        &[libc::SYS_membarrier],
        SeccompAction::Errno(libc::EPERM as u32),
    );
    seccompiler::apply_filter_all_threads(&filter).unwrap();
}

/// Runs `work` on a thread that cannot start other threads.
fn run_with_failing_spawns<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let mut results = run_concurrently(1, |_| {
        let action = SeccompAction::Errno(libc::EAGAIN as u32);
        let filter = compile_filter(&[libc::SYS_clone, libc::SYS_clone3], action);
        seccompiler::apply_filter(&filter).unwrap();
        assert!(thread::Builder::new().spawn(|| ()).is_err());
        work()
    });
    results.remove(0)
}

/// Runs `test` in a forked child, and asserts that it does not panic.
fn run_in_fork(test: impl FnOnce()) {
    match fork::fork().unwrap() {
        Fork::Child => {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
            std::process::exit(result.is_err().into());
        }
        Fork::Parent(child) => assert_eq!(fork::waitpid(child).unwrap(), 0),
    }
}

rusty_fork_test! {
    #![rusty_fork(timeout_ms = 180_000)]

    #[test]
    fn job_queued_in_forked_child_expires() {
        let gate = build_blocked_gate();
        assert_expires(queue_job(&gate, 1));
        run_in_fork(|| {
            assert_expires(queue_job(&gate, 1));
            assert_expires(queue_job(&build_blocked_gate(), 1));
        });
    }

    #[test]
    fn cached_cores_are_reclaimed_in_forked_child() {
        let gate = build_gate(400, 1);
        run_concurrently(2, |_| warm_up_gate(&gate));
        run_in_fork(|| assert_eq!(gate.try_admit(400).unwrap().cores(), 400));
    }

    #[test]
    fn expiry_resumes_after_failed_timer_spawn() {
        let gate = build_blocked_gate();
        let ticket = run_with_failing_spawns(|| queue_job(&gate, 1));
        // The queue is full, so this call only has the chance to restart the timer.
        drop(gate.submit(1));
        assert_expires(ticket);
        assert_expires(queue_job(&gate, 1));
    }

    #[test]
    fn job_expiry_resumes_after_failed_timer_spawn() {
        let gate = Gate::builder(1, 1).no_expiry().build().unwrap();
        gate.set_share(0);
        let options = JobOptions::new().expiry(5 * EXPIRY);
        let ticket = run_with_failing_spawns(|| queue_with(&gate, 1, options));
        drop(gate.submit(1));
        assert_expires(ticket);
    }

    #[test]
    fn submit_expires_overdue_job_while_timer_thread_is_blocked() {
        let (entered_sender, entered_receiver) = mpsc::channel();
        let (resume_sender, resume_receiver) = mpsc::channel::<()>();
        let resume_receiver = Mutex::new(resume_receiver);
        let slow_gate = Gate::builder(1, 1).expiry(50 * EXPIRY).build().unwrap();
        slow_gate.set_share(0);
        let mut slow_job = Box::pin(slow_gate.admit(1));
        register_waker(&mut slow_job, move || {
            entered_sender.send(()).unwrap();
            _ = resume_receiver.lock().unwrap().recv();
        });
        entered_receiver.recv().unwrap();

        let gate = build_blocked_gate();
        let mut overdue = queue_job(&gate, 1);
        let submitted = Instant::now();
        wait_until("the job is overdue", || submitted.elapsed() > 2 * EXPIRY);
        let _next = queue_job(&gate, 1);
        assert_eq!(overdue.try_wait().unwrap().unwrap_err(), Refused::Expired);
        drop(resume_sender);
    }

    #[test]
    fn gate_keeps_working_after_membarrier_is_denied() {
        let gate = build_gate(400, 1);
        warm_up_gate(&gate);
        let running = gate.try_admit(100).unwrap();
        run_concurrently(2, |_| warm_up_gate(&gate));
        deny_membarrier();
        for _ in 0..2 {
            run_concurrently(1, |_| assert_eq!(gate.try_admit(300).unwrap().cores(), 300));
            warm_up_gate(&gate);
        }
        let mut ticket = queue_job(&gate, 400);
        drop(running);
        assert_eq!(expect_granted(&mut ticket).cores(), 400);
        assert_eq!(read_load(&gate), (0, 0));
    }

    #[test]
    fn ceiling_holds_when_membarrier_is_denied_under_load() {
        let gate = build_gate(100, 4);
        run_mixed_sizes(&gate, |job| {
            if job == 60_000 {
                deny_membarrier();
            }
        });
    }

    /// Registering for `membarrier` blocks for milliseconds in a process that has threads.
    #[test]
    fn first_gate_is_built_without_membarrier() {
        let filter = compile_filter(&[libc::SYS_membarrier], SeccompAction::KillProcess);
        seccompiler::apply_filter(&filter).unwrap();
        assert_eq!(build_gate(8, 8).try_admit(8).unwrap().cores(), 8);
    }

    #[test]
    fn gate_runs_on_64_kb_stack() {
        let use_gate = || {
            let gate = build_gate(8, 8);
            warm_up_gate(&gate);
            let running = gate.try_admit(8).unwrap();
            let mut ticket = queue_job(&gate, 8);
            drop(running);
            expect_granted(&mut ticket).cores()
        };
        let thread = thread::Builder::new().stack_size(64 << 10).spawn(use_gate);
        assert_eq!(thread.unwrap().join().unwrap(), 8);
    }
}
