//! Fair share between weighted tenants, while goodput control limits their waits.

use crate::scenario::{Abandonment, Phase, Scenario};
use crate::simulator::run_simulation;

#[test]
fn goodput_of_each_weighted_tenant_is_within_five_percent_of_its_share() {
    let weights_by_size = vec![(4, 1), (1, 2), (2, 5)];
    for abandonment in [Abandonment::CancelsWork, Abandonment::KeepsCores] {
        let report = run_simulation(&Scenario {
            ceiling: 32,
            abandonment,
            // The tenants offer six times, twice and twice their shares.
            job_sizes: [[4; 3].as_slice(), &[1; 8], &[2; 10]].concat(),
            weights_by_size: weights_by_size.clone(),
            phases: vec![Phase {
                duration: 18.0,
                arrival_rate: 420.0,
                backend_cores: 32,
                service_time: 0.1,
            }],
            ..Scenario::default()
        });
        let completions = report
            .completions
            .iter()
            .filter(|completion| completion.time >= 3.0);
        let sizes = completions.map(|completion| completion.cores);
        let total_cores: u32 = sizes.clone().sum();
        for &(size, weight) in &weights_by_size {
            let cores: u32 = sizes.clone().filter(|&cores| cores == size).sum();
            let ratio = f64::from(8 * cores) / f64::from(weight * total_cores);
            assert!(
                (0.95..=1.05).contains(&ratio),
                "weight {weight} got {ratio:.3} of its share with {abandonment:?}"
            );
        }
    }
}
