//! Converts the cells of one row into a job.

use vcore::fabric::Trigger;

use super::cells::{CellError, CellResult, Cells};
use super::header::Header;
use super::layout::Dialect;
use super::metered::apply_metered_usage;
use super::size::{parse_count, parse_size};
use super::unit_check::DurationUnitCheck;
use crate::history::cell::duration::{ParsedDuration, parse_duration};
use crate::history::cell::number::NumberParser;
use crate::history::cell::range::{compute_elapsed, validate_amount, validate_duration};
use crate::history::cell::time::{TimeContext, TimeParser};
use crate::history::column::Column;
use crate::history::error::ValueError;
use crate::history::names::fold_to_key;
use crate::history::operation::{TriggerParser, is_spark_operation};
use crate::history::options::{DurationUnit, ReadOptions};
use crate::history::refusals::{is_refusal_outcome, is_refusal_reason};
use crate::history::row::{Identity, JobRow, Row};
use crate::time::Micros;

/// Parses the rows of one table, and detects its date and number formats.
pub struct RowParser {
    pub numbers: NumberParser,
    pub times: TimeParser,
    pub unit_check: DurationUnitCheck,
    triggers: TriggerParser,
    duration_unit: Option<DurationUnit>,
    pub known_operation_count: u64,
    pub unknown_operation_count: u64,
}

impl RowParser {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            numbers: NumberParser {
                detected_mark: options.decimal_mark,
                default_mark: None,
            },
            times: TimeParser::new(options),
            unit_check: DurationUnitCheck::default(),
            triggers: TriggerParser::default(),
            duration_unit: options.duration_unit,
            known_operation_count: 0,
            unknown_operation_count: 0,
        }
    }

    pub fn parse_row<'a>(&mut self, cells: Cells<'a>) -> Result<Row<'a>, CellError> {
        let dialect = cells.layout.dialect;
        let id = cells.get_text(Column::Id);
        if dialect == Dialect::Sacct && is_job_step(id) {
            return Ok(Row::JobStep);
        }
        // All cells are parsed before an error is returned, because each can determine a format.
        cells.parse_cell(Column::TimepointCu, |text, _| {
            Ok(self.numbers.parse_number(text).ok())
        })?;
        let submit = self.parse_time(cells, Column::Submit, None);
        let duration = self.parse_run_time(cells, submit.unwrap_or_default());
        let size = parse_size(&mut self.numbers, cells);
        let cu_seconds = match dialect {
            Dialect::CapacityMetrics => cells.parse_cell(Column::CuSeconds, |text, _| {
                self.numbers.parse_number(text).and_then(validate_amount)
            }),
            _ => Ok(None),
        };
        let (submit, duration, size, cu_seconds) = (submit?, duration?, size?, cu_seconds?);
        let is_refusal = is_refusal_reason(cells.get_text(Column::CancellationReason))
            || duration.is_none() && is_refusal_outcome(cells.get_text(Column::Outcome));
        let mut row = JobRow {
            submit,
            duration: duration.filter(|_| !is_refusal),
            size,
            trigger: Trigger::BACKGROUND,
            workspace: cells.get_text(Column::Workspace),
            id,
            capacity_id: cells.find_value(Column::CapacityId).unwrap_or_default().1,
            identity: Identity::Fields,
            has_ended: cells.find_value(Column::End).is_some(),
            is_refusal,
            application: None,
        };
        match dialect {
            Dialect::Livy => self.add_session_fields(cells, &mut row)?,
            Dialect::CapacityMetrics => {
                if let Some(usage) = apply_metered_usage(cells, &mut row, cu_seconds)? {
                    return Ok(Row::OtherUsage(usage));
                }
            }
            Dialect::Generic | Dialect::Sacct => {}
        }
        row.trigger = self.parse_kind(cells)?;
        Ok(Row::Job(row))
    }

    fn parse_time(
        &mut self,
        cells: Cells,
        column: Column,
        lower_bound: Option<Micros>,
    ) -> CellResult<Micros> {
        cells.parse_cell(column, |text, header| {
            let context = create_time_context(cells, header, lower_bound);
            self.times.parse_time(text, context, &mut self.numbers)
        })
    }

    fn parse_run_time(&mut self, cells: Cells, submit: Option<Micros>) -> CellResult<Micros> {
        let is_session = cells.layout.dialect == Dialect::Livy;
        let state = cells.get_text(Column::Outcome);
        if is_session && state.starts_with(['n', 'N']) && fold_to_key(state) == "notstarted" {
            return Ok(None);
        }
        if let Some(duration) = self.parse_duration_cell(cells)? {
            return Ok(Some(duration));
        }
        let start = self.parse_time(cells, Column::Start, submit);
        let lower_bound = start.unwrap_or_default();
        let end = self.parse_time(cells, Column::End, lower_bound);
        let (Some(start), Some(end)) = (start?, end?) else {
            return Ok(None);
        };
        // A session on a pre-started cluster can have a start before its submission.
        let start = match submit {
            Some(submit) if is_session => start.max(submit.min(end)),
            _ => start,
        };
        cells.parse_cell(Column::End, |_, _| compute_elapsed(start, end))
    }

    fn parse_duration_cell(&mut self, cells: Cells) -> CellResult<Micros> {
        let dialect = cells.layout.dialect;
        let row_unit = cells.parse_cell(Column::DurationUnit, |text, _| {
            DurationUnit::parse_word(text).ok_or(ValueError::NotUnit)
        })?;
        let explicit_unit = row_unit.or(self.duration_unit);
        let duration = cells.parse_cell(Column::Duration, |text, header| {
            let unit = explicit_unit.or(header.time_unit);
            let clock_unit = unit.or((dialect == Dialect::Sacct).then_some(DurationUnit::Minutes));
            validate_duration(
                match (parse_duration(text, clock_unit, &mut self.numbers)?, unit) {
                    (ParsedDuration::Seconds(seconds), _) => seconds,
                    (ParsedDuration::Number(number), Some(unit)) => unit.convert_to_seconds(number),
                    (ParsedDuration::Number(_), None)
                        if header.key.starts_with("runningduration") =>
                    {
                        return Err(ValueError::MissingUnit);
                    }
                    (ParsedDuration::Number(seconds), None) => {
                        self.unit_check.record_unitless_number(seconds);
                        seconds
                    }
                },
            )
        })?;
        if let Some(duration) = duration
            && explicit_unit.is_none()
            && self.unit_check.needs_comparisons()
            && has_wall_clock_duration(cells)
            && let Some(elapsed) = self.peek_elapsed(cells)
        {
            self.unit_check
                .compare_duration(duration, elapsed, cells.line);
        }
        Ok(duration)
    }

    /// Returns `end - start` if both are valid. The duration takes precedence over these cells,
    /// so they cause no errors and do not affect format detection.
    fn peek_elapsed(&self, cells: Cells) -> Option<Micros> {
        let texts = (
            cells.find_value(Column::Start)?,
            cells.find_value(Column::End)?,
        );
        let (mut times, mut numbers) = (self.times.clone(), self.numbers);
        let mut parse = |(index, text): (usize, &str), lower_bound| {
            let context = create_time_context(cells, &cells.layout.headers[index], lower_bound);
            times.parse_time(text, context, &mut numbers).ok()
        };
        let start = parse(texts.0, None)?;
        compute_elapsed(start, parse(texts.1, Some(start))?).ok()
    }

    fn add_session_fields<'a>(
        &mut self,
        cells: Cells<'a>,
        row: &mut JobRow<'a>,
    ) -> Result<(), CellError> {
        let attempt = parse_count(&mut self.numbers, cells, Column::Attempt)?.unwrap_or(1);
        row.identity = Identity::Session { attempt };
        if cells.parse_flag(Column::IsHighConcurrency)?
            && !row.is_refusal
            && let Some((_, application_id)) = cells.find_value(Column::ApplicationId)
        {
            let start = self.parse_time(cells, Column::Start, None)?.max(row.submit);
            row.application = start.map(|start| (application_id, start));
        }
        Ok(())
    }

    fn parse_kind(&mut self, cells: Cells) -> Result<Trigger, CellError> {
        let kind = cells.parse_cell(Column::Kind, |text, _| {
            self.triggers.parse_trigger(text).ok_or(ValueError::NotKind)
        });
        if let Some(trigger) = kind? {
            return Ok(trigger);
        }
        let operation = cells.find_value(Column::Operation);
        let is_session = cells.layout.dialect == Dialect::Livy;
        let mut parse_column = |column| self.triggers.parse_trigger(cells.get_text(column));
        let trigger = match operation {
            Some(_) => parse_column(Column::Operation),
            None => parse_column(Column::JobType).or_else(|| parse_column(Column::ItemType)),
        };
        if is_session {
            return Ok(trigger.unwrap_or(Trigger::INTERACTIVE));
        }
        self.known_operation_count += u64::from(trigger.is_some());
        self.unknown_operation_count += u64::from(operation.is_some() && trigger.is_none());
        Ok(trigger.unwrap_or(Trigger::BACKGROUND))
    }
}

/// Returns `true` if the row's duration should equal `end - start`, and its unit is not certain.
fn has_wall_clock_duration(cells: Cells) -> bool {
    match cells.layout.dialect {
        Dialect::Generic => true,
        Dialect::CapacityMetrics => is_spark_operation(cells.get_text(Column::Operation)),
        Dialect::Livy | Dialect::Sacct => false,
    }
}

fn create_time_context(cells: Cells, header: &Header, lower_bound: Option<Micros>) -> TimeContext {
    TimeContext {
        unit: header.time_unit,
        is_utc: header.is_utc || cells.layout.dialect == Dialect::Livy,
        lower_bound,
    }
}

/// Returns `true` for a Slurm step id such as `101.batch` or `101_2.0`.
fn is_job_step(id: &str) -> bool {
    id.split_once('.').is_some_and(|(job_id, _)| {
        job_id
            .bytes()
            .all(|c| matches!(c, b'0'..=b'9' | b'_' | b'+'))
    })
}
