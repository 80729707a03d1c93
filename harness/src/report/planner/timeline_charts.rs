//! Charts of cores, queue length and smoothing debt over time.

use jiff::{Span, ZonedDateTime};
use vcore_planner::Micros;
use vcore_planner::history::History;
use vcore_planner::replay::{Timeline, TimelineSlice};

use crate::report::axis::Axis;
use crate::report::chart::Chart;
use crate::report::format::{format_compact, format_seconds};

/// A SKU refuses new jobs while it owes more hours than this.
const DEBT_LIMIT_HOURS: f64 = 24.0;
/// The height of the refusal markers, relative to the ceiling.
const MARKER_HEIGHT: f64 = 1.07;
const MAX_TICK_COUNT: f64 = 10.0;
const TICK_STEPS_MINUTES: [i64; 8] = [1, 5, 15, 30, 60, 180, 360, 720];

/// Builds charts whose x values are hours since the first job.
pub struct TimelineCharts<'a> {
    pub history: &'a History,
    pub timeline: &'a Timeline,
}

impl TimelineCharts<'_> {
    pub fn build_cores_chart(&self, title: String, ceiling: u32) -> Chart {
        let mut chart = Chart::new(title, self.create_time_axis(), Axis::count("VCores"));
        for (index, name) in self.timeline.series_names.iter().enumerate() {
            let points = self.list_steps(|slice| {
                slice.peak_cores_by_series[..=index]
                    .iter()
                    .sum::<u32>()
                    .into()
            });
            chart = chart.with_stack_layer(name, points);
        }
        let slices = self
            .timeline
            .slices
            .iter()
            .filter(|slice| slice.refusal_count > 0);
        let half_width = self.timeline.slice_width.as_hours() / 2.0;
        let markers: Vec<_> = slices
            .map(|slice| {
                (
                    slice.start.as_hours() + half_width,
                    f64::from(ceiling) * MARKER_HEIGHT,
                )
            })
            .collect();
        if !markers.is_empty() {
            chart = chart.with_markers("refusals", markers);
        }
        chart.with_limit("ceiling", ceiling.into())
    }

    /// Returns the charts of the queue and of the debt, omitting any that is always zero.
    pub fn build_backlog_charts(&self, title_suffix: &str, queue_limit: u32) -> Vec<Chart> {
        let slices = &self.timeline.slices;
        let mut charts = Vec::new();
        if slices.iter().any(|slice| slice.peak.queue_length > 0) {
            let chart = Chart::new(
                format!("Queue {title_suffix}"),
                self.create_time_axis(),
                Axis::count("jobs"),
            );
            let points = self.list_steps(|slice| slice.peak.queue_length.into());
            charts.push(
                chart
                    .with_area("waiting", points)
                    .with_limit("queue limit", queue_limit.into()),
            );
        }
        if slices.iter().any(|slice| slice.debt_hours > 0.0) {
            let y_axis = Axis::linear("hours of the capacity", format_compact);
            let chart = Chart::new(
                format!("Smoothing debt {title_suffix}"),
                self.create_time_axis(),
                y_axis,
            );
            let points = slices
                .iter()
                .map(|slice| (slice.start.as_hours(), slice.debt_hours));
            charts.push(
                chart
                    .with_area("owed", points)
                    .with_limit("new jobs are refused", DEBT_LIMIT_HOURS),
            );
        }
        charts
    }

    /// Formats a time since the first job as a local date, if the history has dates.
    pub fn format_time(&self, time: Micros) -> String {
        match self.to_zoned(time) {
            Some(zoned) => zoned.strftime("%a %-d %b %Y, %H:%M").to_string(),
            None => format!("{} after the first job", format_seconds(time.as_secs_f64())),
        }
    }

    pub fn get_zone_name(&self) -> &str {
        let zone = self.history.get_calendar_zone();
        zone.and_then(|zone| zone.iana_name()).unwrap_or("UTC")
    }

    fn to_zoned(&self, time: Micros) -> Option<ZonedDateTime> {
        let zone = self.history.get_calendar_zone()?.clone();
        Some(
            (self.history.start() + time)
                .to_timestamp()
                .to_zoned_datetime(zone),
        )
    }

    fn list_steps(&self, get_value: impl Fn(&TimelineSlice) -> f64) -> Vec<(f64, f64)> {
        let create_step = |slice: &TimelineSlice| {
            let times = [slice.start, slice.start + self.timeline.slice_width];
            times.map(|time| (time.as_hours(), get_value(slice)))
        };
        self.timeline.slices.iter().flat_map(create_step).collect()
    }

    fn create_time_axis(&self) -> Axis {
        let span_hours = self.timeline.slice_width.as_hours() * self.timeline.slices.len() as f64;
        let min_step_minutes = span_hours * 60.0 / MAX_TICK_COUNT;
        let step_minutes = TICK_STEPS_MINUTES
            .into_iter()
            .find(|&step| step as f64 >= min_step_minutes);
        let step_days = (span_hours / 24.0 / MAX_TICK_COUNT).ceil() as i64;
        let Some(start) = self.to_zoned(Micros(0)) else {
            let step_hours = step_minutes.unwrap_or(step_days * 24 * 60) as f64 / 60.0;
            let ticks = (0..=MAX_TICK_COUNT as u32).map(|index| f64::from(index) * step_hours);
            let format_tick = |hours: f64| format_seconds(hours * 3600.0);
            return Axis::linear("time since the first job", format_tick)
                .with_ticks(ticks.collect());
        };
        let (step, format) = match step_minutes {
            Some(minutes) => (Span::new().minutes(minutes), "%a %H:%M"),
            None if step_days > 30 => (Span::new().days(step_days), "%b %Y"),
            None => (Span::new().days(step_days), "%a %-d %b"),
        };
        let midnight = start.start_of_day().unwrap_or_else(|_| start.clone());
        let times = std::iter::successors(Some(midnight), |time| time.checked_add(step).ok());
        let hours = times.map(|time| time.duration_since(&start).as_secs_f64() / 3600.0);
        let ticks = hours
            .skip_while(|hours| *hours < 0.0)
            .take_while(|hours| *hours <= span_hours)
            .collect();
        let title = format!(
            "from {} ({})",
            start.strftime("%-d %B %Y"),
            self.get_zone_name()
        );
        let format_tick = move |hours: f64| {
            let offset = jiff::SignedDuration::from_secs_f64(hours * 3600.0 + 0.5);
            start.saturating_add(offset).strftime(format).to_string()
        };
        Axis::linear(title, format_tick).with_ticks(ticks)
    }
}
