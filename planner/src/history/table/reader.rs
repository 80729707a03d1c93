//! Passes the rows of a table to the collector, deferring them while a format is ambiguous.

use std::mem;

use csv::StringRecord;

use super::cells::{CellError, Cells};
use super::header::trim_cell;
use super::layout::{Layout, Naming};
use super::row_parser::RowParser;
use crate::history::collector::Collector;
use crate::history::error::{ErrorKind, ReadError};
use crate::history::options::{DateOrder, DecimalMark, TimeUnit};

/// The maximum memory for deferred rows.
const MAX_DEFERRED_BYTES: usize = 128 << 20;
/// The estimated memory of a deferred row, excluding its cells.
const ROW_OVERHEAD_BYTES: usize = 128;

pub struct TableReader<'a> {
    pub layout: Layout,
    pub collector: &'a mut Collector,
    parser: RowParser,
    /// The decimal mark that is conventional in this format, if there is one.
    default_mark: Option<DecimalMark>,
    /// An ambiguous row and all later rows, with their line numbers.
    deferred_rows: Vec<(StringRecord, u64)>,
    deferred_bytes: usize,
}

impl<'a> TableReader<'a> {
    pub fn new(
        layout: Layout,
        default_mark: Option<DecimalMark>,
        collector: &'a mut Collector,
    ) -> Self {
        Self {
            layout,
            parser: RowParser::new(&collector.options),
            collector,
            default_mark,
            deferred_rows: Vec::new(),
            deferred_bytes: 0,
        }
    }

    pub fn add_record(&mut self, record: &StringRecord, line: u64) -> Result<(), ReadError> {
        let previous_formats = self.get_detected_formats();
        let operation_counts = (
            self.parser.known_operation_count,
            self.parser.unknown_operation_count,
        );
        let repeated_hour_count = self.parser.times.repeated_hour_count;
        let layout = &self.layout;
        match self.parser.parse_row(Cells {
            layout,
            record,
            line,
        }) {
            Ok(row) if self.deferred_rows.is_empty() => return self.collector.add_row(&row, line),
            Err(error) if !error.cause.is_resolvable() => {
                return Err(self.describe_error(error, record, line));
            }
            _ => self.defer_record(record, line),
        }
        // A deferred row is counted when it is parsed again.
        (
            self.parser.known_operation_count,
            self.parser.unknown_operation_count,
        ) = operation_counts;
        self.parser.times.repeated_hour_count = repeated_hour_count;
        if self.get_detected_formats() != previous_formats {
            self.deferred_bytes = 0;
            for (record, line) in mem::take(&mut self.deferred_rows) {
                self.add_record(&record, line)?;
            }
        }
        if self.deferred_bytes > MAX_DEFERRED_BYTES {
            self.flush_deferred_rows()?;
        }
        Ok(())
    }

    pub fn finish_table(mut self) -> Result<(), ReadError> {
        self.flush_deferred_rows()?;
        let RowParser {
            times, unit_check, ..
        } = self.parser;
        times.check_unit()?;
        let has_serial_dates = self.collector.options.time_unit == Some(TimeUnit::Days);
        unit_check.finish_check(times.is_dated(), has_serial_dates)?;
        let stats = &mut self.collector.stats;
        stats.is_dated |= times.is_dated();
        stats.has_assumed_utc |= times.has_assumed_utc;
        stats.repeated_hour_count += times.repeated_hour_count;
        // A column in which no value is a known operation has another meaning.
        if self.parser.known_operation_count > 0 {
            stats.unknown_operation_count += self.parser.unknown_operation_count;
        }
        Ok(())
    }

    fn get_detected_formats(&self) -> (Option<DecimalMark>, Option<DateOrder>) {
        (
            self.parser.numbers.detected_mark,
            self.parser.times.dates.detected_order,
        )
    }

    fn defer_record(&mut self, record: &StringRecord, line: u64) {
        let text_length = record.as_slice().len();
        self.deferred_bytes += ROW_OVERHEAD_BYTES + text_length + record.len() * size_of::<usize>();
        // `clone` would copy the spare capacity too.
        let mut copy = StringRecord::with_capacity(text_length, record.len());
        copy.extend(record);
        self.deferred_rows.push((copy, line));
    }

    /// Ends format detection for the deferred rows. A cell that is still ambiguous is an error.
    fn flush_deferred_rows(&mut self) -> Result<(), ReadError> {
        self.parser.numbers.default_mark = self.default_mark;
        self.deferred_bytes = 0;
        for (record, line) in mem::take(&mut self.deferred_rows) {
            let (layout, record) = (&self.layout, &record);
            let row = self.parser.parse_row(Cells {
                layout,
                record,
                line,
            });
            let row = row.map_err(|error| self.describe_error(error, record, line))?;
            self.collector.add_row(&row, line)?;
        }
        Ok(())
    }

    fn describe_error(&self, error: CellError, record: &StringRecord, line: u64) -> ReadError {
        let name = self.layout.headers[error.index].name.escape_debug();
        let kind = ErrorKind::Value {
            column: match self.layout.naming {
                Naming::HeaderRow => format!("column {} ({name})", error.index + 1),
                Naming::RecordKeys => name.to_string(),
            },
            value: trim_cell(&record[error.index]).to_owned(),
            cause: error.cause,
        };
        kind.at_line(line)
    }
}
