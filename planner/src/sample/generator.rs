//! The job templates of a synthetic team: nightly loads, hourly refreshes and daytime notebooks.

use std::ops::Range;

use fastrand::Rng;
use vcore::fabric::Trigger::{self, *};

/// The VCores of a Medium node, of which starter pools are made.
const NODE_CORES: u32 = 8;

/// One job of a day.
pub struct SampleJob {
    /// When it is submitted, from midnight.
    pub second: u32,
    /// Its run time in seconds.
    pub duration: u32,
    pub cores: u32,
    pub trigger: Trigger,
    pub workspace: &'static str,
}

/// A recurring job.
struct JobTemplate {
    workspace: &'static str,
    trigger: Trigger,
    days: Days,
    timing: Timing,
    /// The sizes of its jobs. Each job takes one at random.
    node_counts: &'static [u32],
    typical_minutes: u32,
}

enum Days {
    All,
    /// Mondays to Fridays, and a tenth as much at weekends.
    Working,
    Sundays,
    /// The last three of every thirty.
    MonthEnd,
}

enum Timing {
    /// This many jobs, within two minutes of the hour.
    At { hour: u32, jobs: u32 },
    /// One job each time that this many minutes have passed.
    Every { minutes: u32 },
    /// About this many jobs, most of them near the middle of the hours.
    During { hours: Range<u32>, jobs: u32 },
}

#[rustfmt::skip]
const TEMPLATES: [JobTemplate; 11] = {
    use {Days::*, Timing::*};
    const fn define(workspace: &'static str, trigger: Trigger, days: Days, timing: Timing, node_counts: &'static [u32], typical_minutes: u32) -> JobTemplate {
        JobTemplate { workspace, trigger, days, timing, node_counts, typical_minutes }
    }
    [
        define("ingestion",    Pipeline,      All,      At { hour: 1, jobs: 14 },           &[1, 1, 2, 2, 3], 22),
        define("ingestion",    Scheduler,     All,      Every { minutes: 15 },              &[2],             9),
        define("warehouse",    JobDefinition, All,      At { hour: 4, jobs: 3 },            &[3, 4, 5],       70),
        define("warehouse",    Pipeline,      All,      Every { minutes: 60 },              &[2, 3],          24),
        define("warehouse",    Maintenance,   Sundays,  At { hour: 14, jobs: 10 },          &[1, 2],          35),
        define("finance",      Pipeline,      MonthEnd, At { hour: 20, jobs: 4 },           &[2, 3],          60),
        define("analytics",    Notebook,      Working,  During { hours: 7..13, jobs: 22 },  &[1, 1, 1, 2],    35),
        define("analytics",    Notebook,      Working,  During { hours: 12..19, jobs: 20 }, &[1, 1, 1, 2],    35),
        define("analytics",    Lakehouse,     Working,  During { hours: 8..18, jobs: 15 },  &[1],             3),
        define("data-science", Notebook,      Working,  During { hours: 8..19, jobs: 7 },   &[2, 4, 4, 10],   50),
        define("data-science", NotebookApi,   Working,  During { hours: 9..18, jobs: 5 },   &[1, 2],          12),
    ]
};

/// Returns the jobs of one day, in order. Day 0 is a Monday.
pub fn generate_day(day: u32, random: &mut Rng) -> Vec<SampleJob> {
    let mut jobs = Vec::new();
    for template in &TEMPLATES {
        for second in template.timing.generate_times(random) {
            if random.f64() < template.days.get_probability(day) {
                jobs.push(template.generate_job(second, random));
            }
        }
    }
    jobs.sort_by_key(|job| job.second);
    jobs
}

impl JobTemplate {
    fn generate_job(&self, second: u32, random: &mut Rng) -> SampleJob {
        // A product of factors gives the long tail that run times have.
        let factors = (0..4).map(|_| 0.6 + 0.8 * random.f64());
        let scale: f64 = factors.product();
        SampleJob {
            second,
            duration: (f64::from(self.typical_minutes * 60) * scale) as u32,
            cores: NODE_CORES
                * self.node_counts[random.u32(..self.node_counts.len() as u32) as usize],
            trigger: self.trigger,
            workspace: self.workspace,
        }
    }
}

impl Days {
    /// Returns the probability of each of a template's jobs on `day`.
    fn get_probability(&self, day: u32) -> f64 {
        match (self, day % 7, day % 30) {
            (Self::All, ..) | (Self::Sundays, 6, _) | (Self::MonthEnd, _, 27..) => 1.0,
            (Self::Working, ..5, _) => 1.0,
            (Self::Working, ..) => 0.1,
            _ => 0.0,
        }
    }
}

impl Timing {
    /// Returns the times of one day's jobs, from midnight.
    fn generate_times(&self, random: &mut Rng) -> Vec<u32> {
        match self {
            Self::At { hour, jobs } => (0..*jobs)
                .map(|_| hour * 3600 + random.u32(..120))
                .collect(),
            Self::Every { minutes } => {
                let times = (0..24 * 60).step_by(*minutes as usize);
                times.map(|minute| minute * 60 + random.u32(..20)).collect()
            }
            Self::During { hours, jobs } => {
                let jobs = random.u32(jobs * 7 / 10..=jobs * 13 / 10);
                let mut time = || random.u32(hours.start * 3600..hours.end * 3600);
                (0..jobs).map(|_| time().midpoint(time())).collect()
            }
        }
    }
}
