//! The replay against a plain model that steps through every second.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use vcore::fabric::{Capacity, Cause, Limits};
use vcore_planner::Micros;
use vcore_planner::replay::{JobLog, JobOutcome, replay_history};

use crate::support::*;

type Job = (u64, u64, u32, &'static str);

struct Model<'a> {
    jobs: &'a [Job],
    ceiling: u32,
    queue_limit: usize,
    expiry: u64,
    running: Vec<(u64, u32)>,
    queue: VecDeque<usize>,
    outcomes: Vec<Option<JobOutcome>>,
}

impl Model<'_> {
    fn can_start(&self, job: usize) -> bool {
        let in_use: u32 = self.running.iter().map(|(_, cores)| cores).sum();
        in_use + self.jobs[job].2 <= self.ceiling
    }

    fn start_job(&mut self, job: usize, now: u64) {
        let (submit, duration, cores, _) = self.jobs[job];
        self.outcomes[job] = Some(JobOutcome::Completed {
            wait: Micros::from_secs(now - submit),
            run_time: Micros::from_secs(duration),
        });
        if duration > 0 {
            self.running.push((now + duration, cores));
        }
    }

    fn submit_job(&mut self, job: usize, now: u64) {
        let (_, _, cores, kind) = self.jobs[job];
        let cause = match kind {
            _ if cores > self.ceiling => Cause::TooLarge,
            "interactive" if self.can_start(job) => return self.start_job(job, now),
            "interactive" => Cause::NoFreeCores,
            _ if self.queue.is_empty() && self.can_start(job) => return self.start_job(job, now),
            _ if self.queue.len() < self.queue_limit => return self.queue.push_back(job),
            _ => Cause::QueueFull,
        };
        self.outcomes[job] = Some(JobOutcome::Rejected(cause));
    }

    fn run_second(&mut self, now: u64) {
        self.running.retain(|&(end, _)| end > now);
        while let Some(&head) = self.queue.front() {
            if self.jobs[head].0 + self.expiry <= now {
                self.outcomes[head] = Some(JobOutcome::Rejected(Cause::Expired));
            } else if self.can_start(head) {
                self.start_job(head, now);
            } else {
                break;
            }
            self.queue.pop_front();
        }
        let jobs = self.jobs;
        let arrivals = (0..jobs.len()).filter(|&job| jobs[job].0 == now);
        arrivals.for_each(|job| self.submit_job(job, now));
    }
}

proptest! {
    #![proptest_config(create_seeded_config(400))]

    #[test]
    fn replay_of_random_history_matches_model(
        jobs in prop::collection::vec(
            (0..30_u64, 0..12_u64, 1..8_u32, prop::sample::select(vec!["interactive", "background", "pipeline"])),
            1..40,
        ),
        ceiling in 1..12_u32,
        queue_limit in 1..8_u32,
        expiry in 1..15_u64,
    ) {
        let mut model = Model {
            jobs: &jobs,
            ceiling,
            queue_limit: queue_limit as usize,
            expiry,
            running: Vec::new(),
            queue: VecDeque::new(),
            outcomes: vec![None; jobs.len()],
        };
        (0..60).for_each(|now| model.run_second(now));

        let builder = Capacity::builder(Limits::Custom { ceiling, queue_limit });
        let builder = builder.expiry(Duration::from_secs(expiry));
        let mut outcomes = vec![None; jobs.len()];
        let history = read_history(format_csv(jobs.iter().copied()));
        let mut log = JobLog::new(&history).unwrap();
        let summary = replay_history(&history, builder, 1.0, &mut log).unwrap();
        log.iter_outcomes().for_each(|(job, outcome)| outcomes[job.row_index as usize] = Some(outcome));
        prop_assert_eq!(summary.all.outcomes.jobs, jobs.len() as u64);
        prop_assert_eq!(&outcomes, &model.outcomes);

        let completed = jobs.iter().zip(&outcomes).filter(|(_, outcome)| matches!(outcome, Some(JobOutcome::Completed { .. })));
        let core_seconds: u64 = completed.map(|(job, _)| job.1 * u64::from(job.2)).sum();
        prop_assert_eq!((summary.vcore_hours * 3600.0).round() as u64, core_seconds);
        prop_assert!(summary.peak_cores <= ceiling && summary.peak_queue <= queue_limit);
    }
}
