//! Real threads, while another thread changes the settings, cancels jobs or reads the usage.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use vcore::admission::{Admit, Demand};
use vcore::fabric::{
    Capacity, CoreTime, Job, Limits, RunningJobs, Settings, Sku, Submission, Trigger,
    WorkspaceRules,
};

use crate::support::*;

const MAX_RUNNING_CORES: u32 = 16;

/// What each worker must have seen before it stops.
const MIN_STARTED_JOBS: u32 = 1000;
const MIN_GRANTED_JOBS: u32 = 50;

#[derive(Default)]
struct Counters {
    /// Counted independently of the capacity.
    running_cores: AtomicU32,
    /// Jobs that started after they were queued.
    granted_jobs: AtomicU32,
}

/// Submits jobs until enough have run, and returns how many of this worker's did.
fn run_worker(capacity: &Capacity, counters: &Counters, first_round: u32) -> u32 {
    let team = capacity.workspace("team").unwrap();
    let hold_job = |mut job: Job<'_>, round: u32| {
        let _refusal = job.scale_up(round % 3);
        let cores = job.cores();
        assert!(
            counters.running_cores.fetch_add(cores, Ordering::Relaxed) + cores <= MAX_RUNNING_CORES
        );
        if round.is_multiple_of(16) {
            thread::yield_now();
        }
        counters.running_cores.fetch_sub(cores, Ordering::Relaxed);
    };
    let mut started_count = 0;
    for round in first_round..2_000_000 {
        if started_count >= MIN_STARTED_JOBS
            && counters.granted_jobs.load(Ordering::Relaxed) >= MIN_GRANTED_JOBS
        {
            break;
        }
        let trigger = Trigger::ALL[round as usize % Trigger::ALL.len()];
        match team.submit(trigger, 1 + round % 11) {
            Ok(Submission::Queued(abandoned)) if round % 3 == 0 => drop(abandoned),
            Ok(submission) => {
                let was_queued = matches!(submission, Submission::Queued(_));
                if let Ok(job) = submission.wait() {
                    started_count += 1;
                    counters
                        .granted_jobs
                        .fetch_add(was_queued.into(), Ordering::Relaxed);
                    hold_job(job, round);
                }
            }
            Err(_) => thread::yield_now(),
        }
    }
    started_count
}

#[test]
fn live_changes_under_load_keep_limits_and_accounts() {
    let split_rules = WorkspaceRules {
        max_running_cores: Some(MAX_RUNNING_CORES),
        max_queued_cores: Some(24),
        ..WorkspaceRules::default()
    };
    for rules in [create_ceiling_rules(MAX_RUNNING_CORES), split_rules] {
        let (capacity, clock) = create_with_clock(Sku::F2);
        let team = capacity.add_workspace("team", rules).unwrap();
        let counters = Counters::default();
        let limits = [
            Sku::F2.into(),
            Limits::autoscale(6),
            Sku::F8.into(),
            create_custom_limits(11, 2),
        ];
        thread::scope(|scope| {
            let (capacity, counters) = (&capacity, &counters);
            let spawn_worker = |seed| scope.spawn(move || run_worker(capacity, counters, seed));
            let workers: Vec<_> = (0..4).map(spawn_worker).collect();
            let is_running = |_: &usize| workers.iter().any(|worker| !worker.is_finished());
            for round in (0..).take_while(is_running) {
                let settings = Settings {
                    bursting: round % 5 != 0,
                    ..limits[round % limits.len()].into()
                };
                capacity
                    .set_settings(settings, RunningJobs::Cancel)
                    .unwrap();
                clock.advance(TIMEPOINT / 7);
                let jobs = capacity.jobs();
                let ids: HashSet<_> = jobs.iter().map(|job| job.id).collect();
                assert_eq!(ids.len(), jobs.len());
                assert!(
                    jobs.iter()
                        .all(|job| job.workspace == "team" && job.cores <= 13)
                );
                if let Some(job) = jobs.last().filter(|_| round % 3 == 0) {
                    capacity.cancel(job.id);
                }
                thread::yield_now();
            }
            for worker in workers {
                assert!(worker.join().unwrap() >= MIN_STARTED_JOBS);
            }
        });
        assert!(counters.granted_jobs.into_inner() >= MIN_GRANTED_JOBS);

        let (snapshot, usage, team_usage) = (capacity.snapshot(), capacity.usage(), team.usage());
        assert_eq!(
            (snapshot.in_use, snapshot.queued, capacity.jobs().len()),
            (0, 0, 0)
        );
        assert!(usage.total() > CoreTime::ZERO);
        clock.advance(HOUR);
        assert_eq!(
            (capacity.usage(), team.usage()),
            (usage, team_usage),
            "a meter still runs"
        );
        capacity
            .set_settings(create_custom_limits(100, 0).into(), RunningJobs::Drain)
            .unwrap();
        assert_eq!(team.fill_with_jobs(1).len(), MAX_RUNNING_CORES as usize);
    }
}

#[test]
fn workspace_created_concurrently_exists_once_and_keeps_its_limit() {
    let builder = Capacity::builder(Sku::F2048).default_workspace_rules(create_ceiling_rules(2));
    let (capacity, clock) = build_with_clock(builder);
    let barrier = Barrier::new(4);
    let request_jobs = || -> Vec<_> {
        barrier.wait();
        let request = |index: u32| {
            capacity
                .request(&Demand::interactive(1).workspace(index.to_string()))
                .ok()
        };
        (0..500).filter_map(request).collect()
    };
    let jobs = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(request_jobs))
            .map(|thread| thread.join().unwrap())
    });
    clock.advance(HOUR);
    assert_eq!(jobs.iter().map(Vec::len).sum::<usize>(), 1000);
    let workspaces = capacity.workspaces();
    assert_eq!(workspaces.len(), 501);
    assert!(
        workspaces[1..]
            .iter()
            .all(|workspace| workspace.usage().total() == CoreTime::of(2, HOUR))
    );
}

/// Jobs start on one thread and end on another, while a third advances the clock.
#[test]
fn usage_read_during_handoffs_never_decreases_or_exceeds_ceiling() {
    const CEILING: u32 = 34;
    let (capacity, clock) = create_with_clock(create_custom_limits(CEILING, 0));
    let team = capacity.workspace("team").unwrap();
    let (sender, receiver) = mpsc::sync_channel(64);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| receiver.into_iter().for_each(drop));
        let producer = scope.spawn(move || {
            for _ in 0..30_000 {
                loop {
                    match team.try_admit_owned(Trigger::Notebook, 1) {
                        Ok(job) => break sender.send(job).unwrap(),
                        Err(_) => thread::yield_now(),
                    }
                }
            }
        });
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                clock.advance(Duration::from_secs(1));
                thread::yield_now();
            }
        });
        let mut previous = [CoreTime::ZERO; 2];
        let mut violation = None;
        while !producer.is_finished() {
            let current = [team.usage().total(), capacity.usage().total()];
            let max_usage = CoreTime::of(CEILING, clock.now());
            if (0..2).any(|index| !(previous[index]..=max_usage).contains(&current[index])) {
                violation = Some((previous, current, max_usage));
            }
            previous = current;
            thread::yield_now();
        }
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(violation, None);
    });
    assert!(team.usage().total() > CoreTime::ZERO);
}
