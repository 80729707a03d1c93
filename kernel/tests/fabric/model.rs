//! Random sequences of operations, after each of which the table, the meter, the workspaces' counts
//! and the gate must agree.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use vcore::ManualClock;
use vcore::fabric::{
    Capacity, CoreTime, JobInfo, Limits, Refusal, RunningJobs, Settings, Sku, Submission, Trigger,
    WorkspaceRules,
};

use crate::support::*;

const WORKSPACES: [&str; 3] = ["default", "team", "split"];
const TEAM_CEILING: u32 = 16;
const MAX_RUNNING_CORES: u32 = 10;
const MAX_QUEUED_CORES: u32 = 14;

#[derive(Clone, Debug)]
enum Step {
    Submit(&'static str, Trigger, u32),
    Poll(Index),
    Drop(Index),
    Cancel(Index),
    Scale(Index, i32),
    Wait(Duration),
    Change(Limits, bool, RunningJobs),
}

fn generate_step() -> impl Strategy<Value = Step> {
    let (workspace, trigger) = (select(&WORKSPACES), select(&Trigger::ALL));
    let limits = vec![
        Sku::F2.into(),
        Sku::F8.into(),
        Limits::autoscale(6),
        create_custom_limits(16, 3),
    ];
    let running = select(&[RunningJobs::Cancel, RunningJobs::Drain]);
    prop_oneof![
        8 => (workspace, trigger, 0..14u32).prop_map(|(w, t, cores)| Step::Submit(w, t, cores)),
        2 => any::<Index>().prop_map(Step::Poll),
        4 => any::<Index>().prop_map(Step::Drop),
        1 => any::<Index>().prop_map(Step::Cancel),
        2 => (any::<Index>(), -6..6).prop_map(|(job, cores)| Step::Scale(job, cores)),
        3 => (0..1500u64).prop_map(|seconds| Step::Wait(Duration::from_secs(seconds))),
        1 => (select(limits), any::<bool>(), running).prop_map(|(l, b, r)| Step::Change(l, b, r)),
    ]
}

struct Fixture {
    capacity: Capacity,
    clock: ManualClock,
    held: Vec<Submission<'static>>,
    /// Each workspace's usage, summed from the listings.
    used: [CoreTime; 3],
}

impl Fixture {
    fn new() -> Self {
        let clock = ManualClock::new();
        let builder = Capacity::builder(Sku::F2)
            .clock(clock.clone())
            .expiry(HOUR / 2);
        let builder = builder
            .smoothing(false)
            .workspace(
                "split",
                WorkspaceRules {
                    max_running_cores: Some(MAX_RUNNING_CORES),
                    max_queued_cores: Some(MAX_QUEUED_CORES),
                    ..WorkspaceRules::default()
                },
            )
            .workspace("team", create_ceiling_rules(TEAM_CEILING));
        Self {
            capacity: builder.build().unwrap(),
            clock,
            held: Vec::new(),
            used: Default::default(),
        }
    }

    fn sum_cores(&self, is_counted: impl Fn(&JobInfo) -> bool) -> u32 {
        let jobs = self.capacity.jobs();
        jobs.iter()
            .filter(|job| is_counted(job))
            .map(|job| job.cores)
            .sum()
    }

    fn take_job(&mut self, job: Index) -> Option<Submission<'static>> {
        let count = self.held.len();
        (count > 0).then(|| self.held.remove(job.index(count)))
    }

    fn apply_step(&mut self, step: Step) {
        match step {
            Step::Submit(name, trigger, cores) => {
                let listed = self.sum_cores(|job| job.workspace == name);
                match self
                    .capacity
                    .workspace(name)
                    .unwrap()
                    .submit_owned(trigger, cores)
                {
                    Ok(job) => self.held.push(job),
                    Err(Refusal::WorkspaceFull { held, .. }) => assert_eq!(held, listed),
                    Err(_) => {}
                }
            }
            Step::Poll(job) => match self.take_job(job) {
                Some(Submission::Queued(mut job)) => match job.try_wait() {
                    Some(outcome) => self.held.extend(outcome.map(Submission::Running)),
                    None => self.held.push(Submission::Queued(job)),
                },
                other => self.held.extend(other),
            },
            Step::Drop(job) => drop(self.take_job(job)),
            Step::Cancel(job) => {
                let Some(job) = self.take_job(job) else {
                    return;
                };
                let listed = self.sum_cores(|entry| entry.id == job.id()) > 0;
                assert_eq!(self.capacity.cancel(job.id()), listed);
                assert_eq!(
                    self.sum_cores(|entry| entry.id == job.id() && !entry.cancelled),
                    0
                );
                self.held.push(job);
            }
            Step::Scale(job, cores) => {
                let mut job = self.take_job(job);
                match &mut job {
                    Some(Submission::Running(job)) if cores < 0 => {
                        _ = job.scale_down(cores.unsigned_abs())
                    }
                    Some(Submission::Running(job)) => _ = job.scale_up(cores.unsigned_abs()),
                    _ => {}
                }
                self.held.extend(job);
            }
            Step::Wait(time) => self.advance_to(self.clock.now() + time),
            Step::Change(limits, bursting, running) => {
                let settings = Settings {
                    bursting,
                    ..limits.into()
                };
                self.capacity.set_settings(settings, running).unwrap();
            }
        }
    }

    /// Stops at each deadline, as an expiry can start a job.
    fn advance_to(&mut self, end: Duration) {
        while self.clock.now() < end {
            let stop = self
                .capacity
                .next_deadline()
                .map_or(end, |time| time.min(end));
            for (index, name) in WORKSPACES.into_iter().enumerate() {
                let running = self.sum_cores(|job| job.workspace == name && job.place.is_none());
                self.used[index] += CoreTime::of(running, stop - self.clock.now());
            }
            self.clock.advance_to(stop);
        }
    }

    fn check_invariants(&self) {
        let (gate, jobs) = (self.capacity.snapshot(), self.capacity.jobs());
        assert_eq!(self.sum_cores(|job| job.place.is_none()), gate.in_use);
        let queued_count = jobs.iter().filter(|job| job.place.is_some()).count() as u32;
        assert!(jobs.iter().filter_map(|job| job.place).eq(1..=queued_count));
        let is_in_gate_queue = |job: &&JobInfo| job.place.is_some_and(|place| place <= gate.queued);
        assert_eq!(
            jobs.iter().filter(is_in_gate_queue).count() as u32,
            gate.queued
        );
        assert!(
            jobs.iter()
                .all(|job| job.place <= Some(gate.queued) || job.workspace == "split")
        );

        let [running, queued] = [false, true].map(|is_queued| {
            self.sum_cores(|job| job.workspace == "split" && job.place.is_some() == is_queued)
        });
        assert!(running <= MAX_RUNNING_CORES && queued <= MAX_QUEUED_CORES);
        assert_eq!(
            self.capacity.workspace("split").unwrap().held_cores(),
            Some(running + queued)
        );
        let team_cores = self.sum_cores(|job| job.workspace == "team");
        assert!(team_cores <= TEAM_CEILING);
        assert_eq!(
            self.capacity.workspace("team").unwrap().held_cores(),
            Some(team_cores)
        );
        let metered = WORKSPACES.map(|name| self.capacity.workspace(name).unwrap().usage().total());
        assert_eq!(metered, self.used);
    }
}

proptest! {
    #![proptest_config(create_proptest_config(200))]

    #[test]
    fn random_operations_keep_accounts_consistent(steps in prop::collection::vec(generate_step(), 1..120)) {
        let mut fixture = Fixture::new();
        for step in steps {
            fixture.apply_step(step);
            fixture.check_invariants();
        }
        fixture.held.clear();
        fixture.check_invariants();
        fixture.apply_step(Step::Change(Sku::F64.into(), true, RunningJobs::Drain));
        let team = fixture.capacity.workspace("team").unwrap();
        prop_assert_eq!(team.fill_with_jobs(1).len(), TEAM_CEILING as usize);
    }
}
