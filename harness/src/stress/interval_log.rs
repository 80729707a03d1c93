//! Latencies as an HdrHistogram interval log.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Instant, SystemTime};

use anyhow::anyhow;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use vcore_verify::audit::LatencySample;

use super::environment::Environment;
use super::latency::Latencies;

/// Writes one histogram for each operation in each round.
pub struct IntervalLog {
    writer: BufWriter<File>,
    serializer: V2DeflateSerializer,
    start: Instant,
    /// The first write error, after which nothing more is written.
    result: anyhow::Result<()>,
}

impl IntervalLog {
    /// Writes the log's header to `file`.
    ///
    /// # Errors
    /// The file cannot be written.
    pub fn new(file: File) -> anyhow::Result<Self> {
        let (mut writer, mut serializer) = (BufWriter::new(file), V2DeflateSerializer::new());
        let (start, start_time) = (Instant::now(), SystemTime::now());
        IntervalLogWriterBuilder::new()
            .add_comment(&Environment::read_current().to_string())
            .add_comment("Values are nanoseconds. Tags are LIMITER.THREADS.OPERATION.")
            .with_start_time(start_time)
            .with_base_time(start_time)
            .begin_log_with(&mut writer, &mut serializer)?;
        Ok(Self {
            writer,
            serializer,
            start,
            result: Ok(()),
        })
    }

    /// Flushes the log.
    ///
    /// # Errors
    /// Any write has failed.
    pub fn finish_log(mut self) -> anyhow::Result<()> {
        self.result?;
        Ok(self.writer.flush()?)
    }

    /// Appends the interval from `interval_start` until now.
    pub(super) fn append_interval(
        &mut self,
        tag_prefix: &str,
        interval_start: Instant,
        samples: &[LatencySample],
    ) {
        if self.result.is_ok() {
            self.result = self.write_histograms(tag_prefix, interval_start, samples);
        }
    }

    fn write_histograms(
        &mut self,
        tag_prefix: &str,
        interval_start: Instant,
        samples: &[LatencySample],
    ) -> anyhow::Result<()> {
        let (offset, duration) = (interval_start - self.start, interval_start.elapsed());
        let mut latencies = Latencies::default();
        latencies.record_samples(samples);
        let mut log = IntervalLogWriterBuilder::new()
            .begin_log_with(&mut self.writer, &mut self.serializer)?;
        for (operation, histogram) in &latencies.0 {
            let tag = format!("{tag_prefix}.{}", operation.get_name());
            log.write_histogram(histogram, offset, duration, Tag::new(&tag))
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(())
    }
}
