// A caller's own loom model, with a gate inside it. Run it with `RUSTFLAGS="--cfg loom"`.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU32, Ordering};
use loom::thread;

use vcore::Gate;

/// A gate of one core lets one job at a time update the total.
struct Billing {
    gate: Gate,
    total: AtomicU32,
}

impl Billing {
    fn charge(&self) {
        let _permit = self.gate.submit(1).unwrap().wait().unwrap();
        self.increment_total();
    }

    /// The planted bug: `let _` drops the permit at once.
    fn charge_without_holding_permit(&self) {
        let _ = self.gate.submit(1).unwrap().wait().unwrap();
        self.increment_total();
    }

    fn increment_total(&self) {
        let total = self.total.load(Ordering::Relaxed);
        self.total.store(total + 1, Ordering::Relaxed);
    }
}

fn charge_on_two_threads(charge: fn(&Billing)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let billing = Arc::new(Billing {
            gate: Gate::new(1, 1).unwrap(),
            total: AtomicU32::new(0),
        });
        let shared_billing = Arc::clone(&billing);
        let other = thread::spawn(move || charge(&shared_billing));
        charge(&billing);
        other.join().unwrap();
        assert_eq!(
            billing.total.load(Ordering::Relaxed),
            2,
            "a charge was lost"
        );
    });
}

#[test]
fn held_permit_protects_total() {
    charge_on_two_threads(Billing::charge);
}

#[test]
#[should_panic = "a charge was lost"]
fn dropped_permit_loses_update() {
    charge_on_two_threads(Billing::charge_without_holding_permit);
}
