//! Share allocation and real gates in virtual time. The fleet panics if a limit is exceeded.

mod fleet;
mod replica;
mod scenario;

use self::scenario::{
    Goal, PHASE_NAMES, Workload, create_fleet, run_all_phases, run_phase, run_until_idle,
};

#[test]
fn one_of_1000_replicas_gets_ceiling_and_returns_it() {
    let fleet = &mut create_fleet(1000, 12_288, 1);
    (0..500).for_each(|_| fleet.advance_time());
    let busy = run_phase(
        fleet,
        &Workload::with_small_jobs(0..1, 2.0),
        2000,
        Goal::Utilization(0.85),
    );
    let even = run_phase(
        fleet,
        &Workload::with_small_jobs(0..1000, 3.0),
        3000,
        Goal::EvenShares,
    );
    assert!(busy.goal_millis.is_some() && even.goal_millis.is_some());
    assert!(even.utilization > 0.85);
}

#[test]
fn every_phase_reaches_its_goal_in_time() {
    let [half, busy, even, crash, large] = run_all_phases(30, 768, 1);
    assert!(half.utilization > 0.45 && half.fleet_full + half.share_short < half.started / 100);
    assert!(busy.goal_millis.unwrap() <= 2000 && busy.utilization > 0.85);
    assert!(even.goal_millis.unwrap() <= 4000 && even.utilization > 0.85);
    assert!(crash.goal_millis.unwrap() <= 12_000 && crash.utilization > 0.85);
    assert!(large.goal_millis.is_some() && large.started >= 6);
}

#[test]
fn random_peaks_move_no_share_and_lasting_change_does() {
    for queueable_fraction in [0.0, 1.0] {
        let fleet = &mut create_fleet(3, 384, 1);
        let mut workload = Workload {
            replicas: 0..3,
            load_factor: 0.5,
            job_sizes: vec![8],
            mean_run_millis: 100,
            queueable_fraction,
        };
        let [_, steady] = [(); 2].map(|()| run_phase(fleet, &workload, 30_000, Goal::EvenShares));
        assert!(
            steady.writes_per_second < 1.5 && steady.mean_wait_millis < 0.2,
            "{steady:?}"
        );
        assert_eq!(steady.fleet_full + steady.share_short, 0);

        workload.replicas = 0..1;
        let skewed = run_phase(fleet, &workload, 1500, Goal::EvenShares);
        assert!(
            skewed.mean_wait_millis < 15.0 && skewed.utilization > 0.4,
            "{skewed:?}"
        );
    }
}

#[test]
fn same_seed_gives_same_results() {
    assert_eq!(run_all_phases(5, 96, 1), run_all_phases(5, 96, 1));
    assert_ne!(run_all_phases(5, 96, 1), run_all_phases(5, 96, 2));
}

#[test]
fn small_overloaded_fleet_serves_every_replica_and_every_queued_job() {
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (replica_count, ceiling) = (rng.u32(2..8) as usize, rng.u32(8..200));
        let job_sizes = (0..rng.u32(1..4)).map(|_| rng.u32(1..=ceiling) >> rng.u32(..4));
        let workload = Workload {
            job_sizes: job_sizes.map(|size| size.max(1)).collect(),
            replicas: 0..replica_count,
            load_factor: 4.0,
            mean_run_millis: 500,
            queueable_fraction: [0.0, 0.5, 1.0][seed as usize % 3],
        };
        let fleet = &mut create_fleet(replica_count, ceiling, seed);
        run_phase(fleet, &workload, 20_000, Goal::EvenShares);
        assert!(fleet.has_every_replica_started_job(), "seed {seed}");
        // Long enough for a full queue to run one job at a time.
        for _ in 0..=ceiling / 6 {
            if fleet.count_queued_jobs() > 0 {
                run_until_idle(fleet);
            }
        }
        assert_eq!(fleet.count_queued_jobs(), 0, "seed {seed}");
    }
}

#[test]
#[ignore = "a measurement for docs/performance.md"]
fn measure_1000_replicas() {
    for (name, result) in PHASE_NAMES.iter().zip(run_all_phases(1000, 12_288, 1)) {
        println!("{name}: {result:?}");
    }
}
