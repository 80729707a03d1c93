//! Where and when a benchmark ran.

use std::fmt;
use std::num::NonZero;

use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::report::format::format_plural;

#[derive(Clone, Debug, Serialize)]
pub struct Environment {
    /// The processor's model name, or the architecture if the system does not give one.
    pub cpu: String,
    /// The number of processors that the process may use.
    pub processors: usize,
    pub version: &'static str,
    /// The start time in RFC 3339 format.
    pub date: String,
}

impl Environment {
    pub fn read_current() -> Self {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let first_cpu = system.iter().flat_map(System::cpus).next();
        let brand = first_cpu
            .map(|cpu| cpu.brand().trim())
            .filter(|brand| !brand.is_empty());
        Self {
            cpu: brand.unwrap_or(std::env::consts::ARCH).to_owned(),
            processors: count_processors(),
            version: env!("CARGO_PKG_VERSION"),
            date: format!("{:.0}", jiff::Timestamp::now()),
        }
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let processors = format_plural(self.processors as u64, "processor");
        write!(
            formatter,
            "vcore {} on {}, {processors}, {}",
            self.version, self.cpu, self.date
        )
    }
}

/// Returns the number of processors that the process may use.
pub fn count_processors() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
