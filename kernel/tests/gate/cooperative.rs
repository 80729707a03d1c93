//! A task that only calls the gate still yields to tokio's scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use vcore::Gate;

use crate::support::build_gate;

/// Far more iterations than tokio's budget allows between two yields.
const MAX_ITERATIONS: usize = 100_000;

/// Asserts that another task of the single-threaded runtime runs while `call` is repeated.
async fn assert_yields(gate: &Gate, call: impl AsyncFn(&Gate)) {
    let has_run = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_run);
    tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
    for _ in 0..MAX_ITERATIONS {
        call(gate).await;
        if has_run.load(Ordering::Relaxed) {
            return;
        }
    }
    panic!("the task did not yield in {MAX_ITERATIONS} iterations");
}

#[tokio::test]
async fn loop_of_admissions_yields() {
    let gate = build_gate(1, 0);
    assert_yields(&gate, async |gate| drop(gate.admit(1).await.unwrap())).await;
    assert_yields(&gate, async |gate| drop(gate.admit_owned(1).await.unwrap())).await;
    assert_yields(&gate, async |gate| {
        drop(gate.submit(1).unwrap().await.unwrap())
    })
    .await;
}

#[tokio::test]
async fn loop_of_refusals_yields() {
    let gate = build_gate(1, 0);
    let _running = gate.try_admit(1).unwrap();
    assert_yields(&gate, async |gate| assert!(gate.admit(1).await.is_err())).await;
}

#[tokio::test]
async fn blocking_wait_ignores_exhausted_budget() {
    let gate = build_gate(1, 1);
    let running = gate.try_admit(1).unwrap();
    let admission = gate.submit(1).unwrap();
    drop(running);
    while tokio::task::coop::has_budget_remaining() {
        tokio::task::coop::consume_budget().await;
    }
    assert_eq!(admission.wait().unwrap().cores(), 1);
}
