//! The due times of one worker's open-loop events.

use std::time::{Duration, Instant};

use fastrand::Rng;

/// The result of polling a [`Schedule`].
pub enum DueEvent {
    /// A job was due to arrive `delay` ago.
    Arrival { delay: Duration },
    /// A running job was due to end.
    Departure,
    /// The next event is due in `time_left`.
    NotYet { time_left: Duration },
}

/// Poisson arrivals and exponential run times, paused during checkpoints. The backlog is kept across
/// a pause, so a limiter that cannot sustain the rate shows growing latency.
///
/// Times are seconds since `origin`, which each pause moves forward.
pub struct Schedule {
    rng: Rng,
    arrival_rate: f64,
    /// The inverse of the mean run time, or 0 if the schedule ends no jobs.
    service_rate: f64,
    origin: Instant,
    paused_at: Option<Instant>,
    /// The time up to which events have been returned.
    current_time: f64,
    arrival_time: f64,
    departure_time: f64,
    /// The number of running jobs that `departure_time` was drawn for.
    running_count: usize,
}

impl Schedule {
    /// Creates a paused schedule. `offered_jobs` is the mean number of running jobs.
    pub fn new(arrival_rate: f64, offered_jobs: Option<f64>, mut rng: Rng) -> Self {
        let now = Instant::now();
        Self {
            arrival_time: draw_interval(arrival_rate, &mut rng),
            rng,
            arrival_rate,
            service_rate: offered_jobs.map_or(0.0, |offered_jobs| arrival_rate / offered_jobs),
            origin: now,
            paused_at: Some(now),
            current_time: 0.0,
            departure_time: f64::INFINITY,
            running_count: 0,
        }
    }

    /// Resumes the schedule if it is paused, and returns its next event. The event stays due until
    /// [`Self::complete_event`].
    pub fn poll_event(&mut self, now: Instant, running_count: usize) -> DueEvent {
        if let Some(paused_at) = self.paused_at.take() {
            self.origin += now - paused_at;
        }
        // Run times are memoryless, so the next departure can be drawn again at any time.
        if running_count != self.running_count {
            self.running_count = running_count;
            let departure_rate = self.service_rate * running_count as f64;
            self.departure_time = self.current_time + draw_interval(departure_rate, &mut self.rng);
        }
        let (elapsed, due_time) = (
            (now - self.origin).as_secs_f64(),
            self.arrival_time.min(self.departure_time),
        );
        self.current_time = elapsed.min(due_time);
        let distance =
            Duration::try_from_secs_f64((elapsed - due_time).abs()).unwrap_or(Duration::MAX);
        if elapsed < due_time {
            DueEvent::NotYet {
                time_left: distance,
            }
        } else if due_time < self.arrival_time {
            DueEvent::Departure
        } else {
            DueEvent::Arrival { delay: distance }
        }
    }

    /// Removes the event that is due.
    pub fn complete_event(&mut self) {
        if self.departure_time < self.arrival_time {
            (self.departure_time, self.running_count) = (f64::INFINITY, 0);
        } else {
            self.arrival_time += draw_interval(self.arrival_rate, &mut self.rng);
        }
    }

    pub fn pause_schedule(&mut self) {
        self.paused_at.get_or_insert_with(Instant::now);
    }
}

/// Draws an exponential interval, which is infinite if `rate` is 0.
fn draw_interval(rate: f64, rng: &mut Rng) -> f64 {
    if rate > 0.0 {
        -(1.0 - rng.f64()).ln() / rate
    } else {
        f64::INFINITY
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedule_any_running_count_keeps_both_rates() {
        let mut schedule = Schedule::new(1_000.0, Some(0.5), Rng::with_seed(1));
        let start = Instant::now();
        schedule.poll_event(start, 0);
        let (mut arrival_count, mut departure_count) = (0, 0);
        loop {
            match schedule.poll_event(start + Duration::from_secs(10), 3) {
                DueEvent::Arrival { .. } => arrival_count += 1,
                DueEvent::Departure => departure_count += 1,
                DueEvent::NotYet { .. } => break,
            }
            schedule.complete_event();
        }
        assert!((9_600..10_400).contains(&arrival_count), "{arrival_count}");
        assert!(
            (59_000..61_000).contains(&departure_count),
            "{departure_count}"
        );
    }
}
