//! Delimited text: finds the header below any title, and splits the rows.

use std::cmp::Reverse;
use std::io::{self, Cursor, Read, SeekFrom};

use csv::{Position, ReaderBuilder, StringRecord};

use super::collector::Collector;
use super::column::Column;
use super::error::{ErrorKind, Limit, ReadError};
use super::options::{DecimalMark, ReadOptions};
use super::table::header::{Header, trim_cell};
use super::table::layout::{Layout, Naming};
use super::table::reader::TableReader;
use super::text::{BUFFER_BYTES, TextReader};

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_HEADER_LINE: usize = 100;
/// A spreadsheet's maximum number of columns.
const MAX_HEADER_CELLS: usize = 16_384;

/// A line that was parsed as a header.
pub struct CsvHeader {
    delimiter: u8,
    byte_offset: u64,
    line_offset: u64,
    layout: Layout,
    /// The decimal mark that is conventional with this delimiter.
    pub default_mark: Option<DecimalMark>,
}

/// Returns the first line of `head` that has all required columns. Otherwise the error describes
/// the line that has the most recognized columns.
pub fn find_header(head: &str, options: &ReadOptions) -> Result<CsvHeader, ReadError> {
    if !head.contains('\n') {
        return Err(ErrorKind::from(Limit::HeaderPosition).at_line(1));
    }
    let line_starts = [0]
        .into_iter()
        .chain(head.match_indices('\n').map(|(index, _)| index + 1));
    let lines = line_starts.zip(0..).take(MAX_HEADER_LINE);
    let mut readers = DELIMITERS.map(|delimiter| {
        (
            delimiter,
            create_reader_builder(delimiter).from_reader(Cursor::new(head)),
        )
    });
    let mut failures = Vec::new();
    for (start, line_offset) in lines.filter(|(start, _)| !head[*start..].starts_with('\n')) {
        for (delimiter, reader) in &mut readers {
            let byte_offset = start as u64;
            reader
                .seek_raw(SeekFrom::Start(byte_offset), Position::new())
                .map_err(convert_error)?;
            let Some(Ok(cells)) = reader.records().next() else {
                continue;
            };
            let names = cells.iter().take(MAX_HEADER_CELLS).map(trim_cell);
            let layout = Layout::new(
                names.map(Header::parse_header).collect(),
                Naming::HeaderRow,
                options,
            );
            let Err(kind) = layout.validate_columns(options) else {
                return Ok(CsvHeader {
                    delimiter: *delimiter,
                    default_mark: get_default_mark(*delimiter),
                    byte_offset,
                    line_offset,
                    layout,
                });
            };
            let score = (layout.count_columns(), layout.list_header_names().len());
            failures.push((Reverse(score), kind.at_line(line_offset + 1)));
        }
    }
    let best_failure = failures.into_iter().min_by_key(|(score, _)| *score);
    Err(best_failure.map_or(Limit::HeaderPosition.into(), |(_, error)| error))
}

pub fn read_rows(
    mut text: TextReader,
    header: CsvHeader,
    collector: &mut Collector,
) -> Result<(), ReadError> {
    io::copy(&mut text.by_ref().take(header.byte_offset), &mut io::sink())?;
    let record_length = text.get_record_length();
    record_length.reset_length();
    let mut reader = create_reader_builder(header.delimiter)
        .buffer_capacity(BUFFER_BYTES)
        .from_reader(text);
    let min_width = header.layout.compute_min_row_width();
    let submit_index = header.layout.get_sources(Column::Submit)[0];
    let mut table = TableReader::new(header.layout, header.default_mark, collector);
    let mut record = StringRecord::new();
    loop {
        let next_line = header.line_offset + reader.position().line();
        let has_record = reader.read_record(&mut record);
        if !has_record.map_err(|error| convert_error(error).at_line(next_line))? {
            return table.finish_table();
        }
        record_length.reset_length();
        // The text ends with LF, so only an open quote makes the parser read past it.
        let is_closed = !reader.get_ref().is_at_end();
        let end_line = header.line_offset + reader.position().line();
        // The parser skips blank lines, so the row's first line is computed from its last.
        let newline_count = match end_line - next_line {
            1 if is_closed => 0,
            _ => record.as_slice().matches('\n').count() as u64,
        };
        let line = end_line - newline_count - u64::from(is_closed);
        if !is_closed {
            return Err(ErrorKind::UnclosedQuote.at_line(line));
        }
        let iter_cells = || record.iter().map(trim_cell);
        // The header is repeated where files were concatenated.
        if iter_cells().eq(table.layout.headers.iter().map(|header| &header.name)) {
            table.collector.begin_export();
            continue;
        }
        let has_submit_time = !trim_cell(record.get(submit_index).unwrap_or_default()).is_empty();
        if !has_submit_time && (iter_cells().all(str::is_empty) || is_footer(&record)) {
            continue;
        }
        let result = match check_width(&record, min_width, table.layout.headers.len()) {
            Ok(()) => table.add_record(&record, line),
            Err(kind) => Err(kind.at_line(line)),
        };
        if let Err(error) = result
            && !(error.line == Some(line) && is_footer(&record))
        {
            return Err(error);
        }
    }
}

fn get_default_mark(delimiter: u8) -> Option<DecimalMark> {
    match delimiter {
        b';' => Some(DecimalMark::Comma),
        // Spreadsheets write tabs in every locale.
        b'\t' => None,
        _ => Some(DecimalMark::Point),
    }
}

fn create_reader_builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true);
    builder
}

fn convert_error(error: csv::Error) -> ErrorKind {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        _ => ErrorKind::NotText,
    }
}

/// Returns `true` for the total and the filter description that end a Power BI export.
fn is_footer(record: &StringRecord) -> bool {
    let first_cell = record.iter().map(trim_cell).find(|cell| !cell.is_empty());
    let label = first_cell.unwrap_or_default().to_lowercase();
    matches!(
        label.trim_end_matches(':'),
        "total" | "totals" | "grand total" | "sum" | "no filters applied"
    ) || label.starts_with("applied filters")
}

/// A row with extra or missing cells would have its values under the wrong headers.
fn check_width(record: &StringRecord, min_width: usize, expected: usize) -> Result<(), ErrorKind> {
    let found = record.len();
    let has_extra_values = found > expected
        && record
            .iter()
            .skip(expected)
            .any(|cell| !trim_cell(cell).is_empty());
    if has_extra_values || found < min_width {
        return Err(ErrorKind::FieldCount { expected, found });
    }
    Ok(())
}
