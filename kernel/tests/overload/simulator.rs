//! A discrete-event simulation of open-loop callers, an `OverloadControl` and a backend.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use vcore::admission::{Admission, Admit, Demand};
use vcore::fabric::{Capacity, Limits, WorkspaceRules};
use vcore::overload::{Outcome, OverloadControl, TrackedPermit, TrackedWait};
use vcore::{Gate, ManualClock, Priority, QueuePolicy};

use crate::backend::Backend;
use crate::scenario::{Abandonment, Completion, Distribution, Phase, Report, Scenario};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    ServiceEnd(usize),
    Timeout(usize),
    Arrival(usize),
}

struct Job<A: Admit> {
    arrival_time: Duration,
    cores: u32,
    wait: Option<TrackedWait<A>>,
    permit: Option<TrackedPermit<A::Permit>>,
    is_abandoned: bool,
}

struct JobWaker(usize, mpsc::Sender<usize>);

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        // The receiver is dropped with the simulator, before the last jobs.
        let _ = self.1.send(self.0);
    }
}

struct Simulator<'a, A: Admit> {
    scenario: &'a Scenario,
    phase: Phase,
    rng: Rng,
    clock: ManualClock,
    control: OverloadControl<A>,
    backend: Backend,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    jobs: BTreeMap<usize, Job<A>>,
    woken_ids: (mpsc::Sender<usize>, mpsc::Receiver<usize>),
    report: Report,
}

pub fn run_simulation(scenario: &Scenario) -> Report {
    let clock = ManualClock::new();
    let &Scenario {
        ceiling,
        queue_limit,
        ..
    } = scenario;
    if scenario.weights_by_size.is_empty() {
        let gate = Gate::builder(ceiling, queue_limit).clock(&clock);
        return simulate_admitter(scenario, gate.build().unwrap(), clock);
    }
    let mut builder = Capacity::builder(Limits::Custom {
        ceiling,
        queue_limit,
    })
    .queue_policy(QueuePolicy::Fair)
    .clock(&clock);
    for &(cores, weight) in &scenario.weights_by_size {
        builder = builder.workspace(
            cores.to_string(),
            WorkspaceRules {
                weight,
                ..WorkspaceRules::default()
            },
        );
    }
    simulate_admitter(scenario, builder.build().unwrap(), clock)
}

fn simulate_admitter(scenario: &Scenario, admitter: impl Admit, clock: ManualClock) -> Report {
    let mut control = OverloadControl::new(admitter).goodput_control(scenario.has_goodput_control);
    if let Some(settings) = scenario.adaptive {
        control = control.adaptive(settings);
    }
    let mut simulator = Simulator {
        scenario,
        phase: scenario.phases[0],
        rng: Rng::with_seed(scenario.seed),
        clock,
        control,
        backend: Backend::default(),
        events: BinaryHeap::from([Reverse((Duration::ZERO, Event::Arrival(0)))]),
        jobs: BTreeMap::new(),
        woken_ids: mpsc::channel(),
        report: Report::default(),
    };
    for &phase in &scenario.phases {
        simulator.run_phase(phase);
    }
    simulator.report
}

impl<A: Admit> Simulator<'_, A> {
    fn run_phase(&mut self, phase: Phase) {
        let end_time = self.clock.now() + Duration::from_secs_f64(phase.duration);
        self.phase = phase;
        self.backend.total_cores = phase.backend_cores;
        while self.events.peek().is_some_and(|next| next.0.0 < end_time) {
            let Reverse((time, event)) = self.events.pop().unwrap();
            self.clock.advance_to(time);
            self.poll_woken_jobs();
            match event {
                Event::Arrival(id) => self.handle_arrival(id),
                Event::Timeout(id) => self.handle_timeout(id),
                Event::ServiceEnd(id) => self.handle_service_end(id),
            }
            self.poll_woken_jobs();
        }
        self.clock.advance_to(end_time);
    }

    fn schedule_event(&mut self, delay: f64, event: Event) {
        let time = self.clock.now() + Duration::from_secs_f64(delay);
        self.events.push(Reverse((time, event)));
    }

    fn handle_arrival(&mut self, id: usize) {
        let interval =
            Distribution::Exponential.draw_sample(&mut self.rng) / self.phase.arrival_rate;
        self.schedule_event(interval, Event::Arrival(id + 1));
        self.report.had_wait_limit |= self.control.get_wait_limit(Priority::Normal).is_some();
        let cores = *self.rng.choice(&self.scenario.job_sizes).unwrap();
        let mut demand = Demand::background(cores);
        if !self.scenario.weights_by_size.is_empty() {
            demand = demand.workspace(cores.to_string());
        }
        let Ok(admission) = self.control.request(&demand) else {
            self.report.refusal_count += 1;
            return;
        };
        let timeout = *self.rng.choice(&self.scenario.timeouts).unwrap();
        self.schedule_event(timeout, Event::Timeout(id));
        let mut job = Job {
            arrival_time: self.clock.now(),
            cores,
            wait: None,
            permit: None,
            is_abandoned: false,
        };
        match admission {
            Admission::Running(permit) => self.start_job(id, job, permit),
            Admission::Queued(wait) => {
                job.wait = Some(wait);
                self.jobs.insert(id, job);
                self.poll_job(id);
            }
        }
    }

    fn poll_woken_jobs(&mut self) {
        while let Ok(id) = self.woken_ids.1.try_recv() {
            self.poll_job(id);
        }
        while let Some(id) = self.backend.start_next_job() {
            let service_time =
                self.phase.service_time * self.scenario.distribution.draw_sample(&mut self.rng);
            self.schedule_event(service_time, Event::ServiceEnd(id));
        }
    }

    fn poll_job(&mut self, id: usize) {
        let Some(wait) = self.jobs.get_mut(&id).and_then(|job| job.wait.as_mut()) else {
            return;
        };
        let waker = Waker::from(Arc::new(JobWaker(id, self.woken_ids.0.clone())));
        if let Poll::Ready(result) = Pin::new(wait).poll(&mut Context::from_waker(&waker)) {
            let job = Job {
                wait: None,
                ..self.jobs.remove(&id).unwrap()
            };
            match result {
                Ok(permit) => self.start_job(id, job, permit),
                Err(_) => self.report.dequeue_refusal_count += 1,
            }
        }
    }

    fn start_job(&mut self, id: usize, mut job: Job<A>, mut permit: TrackedPermit<A::Permit>) {
        let is_shed = self.scenario.backend_sheds_load && !self.backend.has_free_cores(job.cores);
        if is_shed || self.rng.f64() < self.scenario.failure_rate {
            self.report.failure_count += 1;
            return permit.record_outcome(Outcome::Failed);
        }
        self.backend.push_job(id, job.cores);
        job.permit = Some(permit);
        self.jobs.insert(id, job);
    }

    fn handle_timeout(&mut self, id: usize) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let Some(permit) = &mut job.permit else {
            self.jobs.remove(&id);
            return;
        };
        permit.record_outcome(Outcome::Abandoned);
        job.is_abandoned = true;
        match self.scenario.abandonment {
            Abandonment::KeepsCores => {}
            Abandonment::ReleasesCores => job.permit = None,
            Abandonment::CancelsWork => {
                self.backend.remove_job(id);
                self.jobs.remove(&id);
            }
        }
    }

    fn handle_service_end(&mut self, id: usize) {
        let Some(job) = self.jobs.remove(&id) else {
            return;
        };
        self.backend.remove_job(id);
        if let (Some(mut permit), false) = (job.permit, job.is_abandoned) {
            permit.record_outcome(Outcome::Succeeded);
            let now = self.clock.now();
            self.report.completions.push(Completion {
                time: now.as_secs_f64(),
                latency: (now - job.arrival_time).as_secs_f64(),
                cores: job.cores,
            });
        }
    }
}
