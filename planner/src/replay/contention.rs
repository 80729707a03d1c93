//! When jobs are refused, and which workspaces hold the cores at those moments.

use jiff::tz::TimeZone;

use crate::history::History;
use crate::time::Micros;

/// Counts by weekday, from Monday, and by hour of the day.
pub type WeekGrid = [[u64; 24]; 7];

/// Accumulated lazily, so that a refusal does not visit every workspace.
#[derive(Clone, Copy, Default)]
struct Holding {
    cores: i64,
    /// The sum of `cores` over the first `refusal_count` refusals.
    core_sum: u64,
    refusal_count: u64,
}

impl Holding {
    fn sum_cores(self, refusal_count: u64) -> u64 {
        self.core_sum + self.cores as u64 * (refusal_count - self.refusal_count)
    }
}

pub struct ContentionStats<'a> {
    start: Micros,
    zone: Option<&'a TimeZone>,
    refusal_count: u64,
    grid: WeekGrid,
    holdings: Vec<Holding>,
}

impl<'a> ContentionStats<'a> {
    pub fn new(history: &'a History) -> Self {
        Self {
            start: history.start(),
            zone: history.get_calendar_zone(),
            refusal_count: 0,
            grid: WeekGrid::default(),
            holdings: vec![Holding::default(); history.workspaces().len()],
        }
    }

    pub fn record_cores(&mut self, workspace_index: u16, delta: i64) {
        let holding = &mut self.holdings[usize::from(workspace_index)];
        *holding = Holding {
            cores: holding.cores + delta,
            core_sum: holding.sum_cores(self.refusal_count),
            refusal_count: self.refusal_count,
        };
    }

    pub fn record_refusal(&mut self, now: Micros) {
        self.refusal_count += 1;
        if let Some(zone) = self.zone {
            let time = zone.to_datetime((self.start + now).to_timestamp());
            let weekday = time.weekday().to_monday_zero_offset();
            self.grid[weekday as usize][time.hour() as usize] += 1;
        }
    }

    /// Returns the mean VCores that a workspace held at the refusals.
    pub fn compute_mean_cores(&self, workspace_index: u16) -> f64 {
        let core_sum = self.holdings[usize::from(workspace_index)].sum_cores(self.refusal_count);
        core_sum as f64 / self.refusal_count.max(1) as f64
    }

    /// Returns `None` if the history has no dates.
    pub fn get_week_grid(&self) -> Option<WeekGrid> {
        self.zone.map(|_| self.grid)
    }
}
