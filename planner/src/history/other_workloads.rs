//! The usage of Power BI, warehouses and other workloads that share a capacity with Spark.

use crate::time::Micros;

const HOURS_PER_DAY: u64 = 24;

/// The CU-hours that other workloads use in each hour: a constant plus repeating profiles.
#[derive(Clone, Debug, Default)]
pub struct OtherWorkloads {
    constant_cu: f64,
    profiles: Vec<Profile>,
}

/// Hourly usage over whole days, repeated in both directions.
#[derive(Clone, Debug)]
struct Profile {
    first_hour: u64,
    hourly_cu: Vec<f64>,
}

impl OtherWorkloads {
    /// A constant load of `cu` capacity units.
    pub fn from_constant_cu(cu: f64) -> Self {
        Self {
            constant_cu: cu,
            profiles: Vec::new(),
        }
    }

    /// Builds a profile from an export that covers the hours `first_hour..=last_hour`.
    pub(super) fn from_hourly_usage(
        (first_hour, last_hour): (u64, u64),
        usage: impl IntoIterator<Item = (u64, f64)>,
    ) -> Self {
        // An export of exactly n days touches 24 n + 1 hours. Its last hour wraps around.
        let hour_count = (last_hour - first_hour).max(1);
        let mut hourly_cu = vec![0.0; hour_count.next_multiple_of(HOURS_PER_DAY) as usize];
        for (hour, cu_hours) in usage {
            let index = (hour - first_hour) as usize % hourly_cu.len();
            hourly_cu[index] += cu_hours;
        }
        Self {
            constant_cu: 0.0,
            profiles: vec![Profile {
                first_hour,
                hourly_cu,
            }],
        }
    }

    /// Adds the usage of `other`.
    pub fn add_usage(&mut self, other: Self) {
        self.constant_cu += other.constant_cu;
        self.profiles.extend(other.profiles);
    }

    /// Returns the CU-hours that are used in the hour that contains `time`.
    pub fn get_cu_at(&self, time: Micros) -> f64 {
        let hour = (time.0 / Micros::HOUR.0) as i64;
        self.sum_profiles(|profile| {
            let offset = hour - profile.first_hour as i64;
            profile.hourly_cu[offset.rem_euclid(profile.hourly_cu.len() as i64) as usize]
        })
    }

    /// Returns the mean load in CU.
    pub fn compute_mean_cu(&self) -> f64 {
        self.sum_profiles(|profile| {
            profile.hourly_cu.iter().sum::<f64>() / profile.hourly_cu.len() as f64
        })
    }

    /// Returns an upper bound on the load of any hour, in CU.
    pub fn compute_peak_cu(&self) -> f64 {
        self.sum_profiles(|profile| profile.hourly_cu.iter().copied().fold(0.0, f64::max))
    }

    fn sum_profiles(&self, get_cu: impl Fn(&Profile) -> f64) -> f64 {
        let loads = self.profiles.iter().map(get_cu);
        loads.fold(self.constant_cu, |sum, cu| sum + cu)
    }
}
