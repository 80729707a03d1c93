//! The errors of reading a history. A message names the flag of `vcore` that resolves it.

use std::{error, fmt, io};

use super::column::Column;
use super::names::{quote_list, quote_text};
use super::note::Note;
use crate::memory::OutOfMemory;

/// An error and its location. Displays as one line.
#[derive(Debug)]
pub struct ReadError {
    /// The file's name, unless the error concerns the whole history.
    pub file: Option<String>,
    /// The line number, from 1.
    pub line: Option<u64>,
    /// The cause.
    pub kind: ErrorKind,
}

impl ReadError {
    /// Sets the file's name, unless it is set.
    pub(super) fn in_file(mut self, name: &str) -> Self {
        self.file.get_or_insert_with(|| name.to_owned());
        self
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}: ")?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        self.kind.fmt(f)
    }
}

impl error::Error for ReadError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.kind.source()
    }
}

impl<E: Into<ErrorKind>> From<E> for ReadError {
    fn from(cause: E) -> Self {
        Self {
            file: None,
            line: None,
            kind: cause.into(),
        }
    }
}

/// The cause of a [`ReadError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Reading or decompressing failed.
    #[error(transparent)]
    Io(io::Error),
    /// The input exceeds a fixed limit.
    #[error(transparent)]
    Limit(#[from] Limit),
    /// The input exceeds the available memory.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
    /// The file has only whitespace.
    #[error("the file is empty")]
    Empty,
    /// The file is in the named format, which is not supported.
    #[error("unsupported format: {0}; convert it to CSV with the columns submit, duration, cores")]
    UnsupportedFormat(&'static str),
    /// The file has NUL bytes and no byte-order mark.
    #[error("the file is not UTF-8, or UTF-16 with a byte-order mark")]
    NotText,
    /// The JSON syntax is invalid.
    #[error("invalid JSON")]
    Json(#[source] serde_json::Error),
    /// The JSON has no records.
    #[error("expected JSON records, or a \"value\" list of Livy sessions")]
    NoRecords,
    /// The JSON is an error response of Fabric's with this `errorCode`.
    #[error("the file is a Fabric error response: errorCode {}", quote_text(.0))]
    FabricError(String),
    /// The zip file is not a valid workbook.
    #[error("not a readable .xlsx workbook")]
    Workbook(#[source] Box<calamine::XlsxError>),
    /// The header lacks required columns.
    #[error(fmt = format_missing_columns)]
    MissingColumns {
        /// Each missing column, with the header that was expected.
        missing: Vec<(Column, String)>,
        /// The first headers in the file.
        found: Vec<String>,
    },
    /// Two columns have this header.
    #[error("two columns are named {}", quote_text(.0))]
    DuplicateColumn(String),
    /// A quoted cell extends to the end of the file.
    #[error("a quote is never closed")]
    UnclosedQuote,
    /// A row has the wrong number of fields.
    #[error("expected {expected} fields, found {found}")]
    FieldCount {
        /// The number of columns.
        expected: usize,
        /// The number of fields in the row.
        found: usize,
    },
    /// A cell is invalid or ambiguous.
    #[error("{column}: {} {cause}", quote_text(value))]
    Value {
        /// The column's number and header, or the JSON key.
        column: String,
        /// The cell's text.
        value: String,
        /// What is wrong with it.
        cause: ValueError,
    },
    /// All numeric times are in the range of a date format.
    #[error(
        "the times may be dates in the format {0}; pass --time-unit {0} or --time-unit seconds"
    )]
    AmbiguousTimeUnit(&'static str),
    /// All numeric durations look like fractions of a day.
    #[error(
        "the durations may be fractions of a day; pass --duration-unit days or --duration-unit seconds"
    )]
    AmbiguousDurationUnit,
    /// In most rows the duration is far from `end - start`.
    #[error(
        "duration ({duration_s} s) contradicts end - start ({elapsed_s} s), as in most rows; \
         pass --duration-unit or --decimal-mark"
    )]
    ContradictoryDuration {
        /// The first such row's duration, in seconds.
        duration_s: f64,
        /// Its `end - start`, in seconds.
        elapsed_s: f64,
    },
    /// A Livy session has no size.
    #[error(
        "the session lacks driverCores, numExecutors or executorCores; \
         pass the size of such sessions with --default-cores N"
    )]
    MissingSessionSize,
    /// A workspace name has bytes that are invalid in the file's encoding.
    #[error("workspace name {} contains undecodable bytes; save the file as UTF-8", quote_text(.0))]
    UndecodableName(String),
    /// The rows belong to these capacities, and none was selected.
    #[error("the jobs ran on several capacities: {}; select one with --capacity ID", quote_list(.0))]
    MultipleCapacities(Vec<String>),
    /// The rows belong to these capacities, and another was selected.
    #[error("no row has the id given by --capacity; the ids in the files are [{}]", quote_list(.0))]
    UnknownCapacity(Vec<String>),
    /// A Capacity Metrics export and another file have Spark jobs in the same period.
    #[error(
        "this Capacity Metrics export has Spark jobs in the same period as the other files, which \
         would be counted twice; pass it with --other-workloads"
    )]
    OverlappingMetrics,
    /// A file that was given for its other workloads is in another format.
    #[error(
        "expected a Capacity Metrics export with the columns Operation, Start and Total CU (s)"
    )]
    NotMetrics,
    /// No row gives a job.
    #[error(fmt = format_no_jobs)]
    NoJobs {
        /// The files' names.
        files: Vec<String>,
        /// Why rows were skipped.
        notes: Vec<Note>,
    },
}

impl ErrorKind {
    pub(super) fn at_line(self, line: u64) -> ReadError {
        ReadError {
            line: Some(line),
            ..self.into()
        }
    }
}

impl From<io::Error> for ErrorKind {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Io, Self::Limit)
    }
}

fn format_missing_columns(
    missing: &[(Column, String)],
    found: &[String],
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let headers: Vec<String> = missing.iter().map(|(_, name)| name.clone()).collect();
    let noun = if missing.len() == 1 {
        "column"
    } else {
        "columns"
    };
    let (headers, found) = (quote_list(&headers), quote_list(found));
    write!(f, "missing {noun} {headers}; found {found}; pass")?;
    for (column, _) in missing {
        write!(f, " --column {column}=HEADER")?;
        match column {
            Column::Duration => f.write_str(" (or map start and end)")?,
            Column::Cores => f.write_str(" (or --default-cores N)")?,
            _ => {}
        }
    }
    Ok(())
}

fn format_no_jobs(files: &[String], notes: &[Note], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "no jobs in {}.", files.join(", "))?;
    notes.iter().try_for_each(|note| write!(f, " {note}"))
}

/// A fixed limit on the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message states the limit")]
pub enum Limit {
    #[error("the history exceeds the limit of 200 million rows")]
    RowCount,
    #[error("the file exceeds the limit of 1 million JSON values that have no field of a job")]
    EmptyRecordCount,
    #[error("the history exceeds the limit of 65,535 workspaces")]
    WorkspaceCount,
    #[error("a workspace name exceeds the limit of 256 characters")]
    WorkspaceNameLength,
    #[error("a line or a quoted value exceeds the limit of 1 MiB")]
    RecordLength,
    #[error("no header within the limit of 100 lines and 256 KiB")]
    HeaderPosition,
    #[error("JSON nesting exceeds the limit of 127 levels")]
    JsonDepth,
    #[error("the workbook exceeds the limit of 512 MiB uncompressed; save it as CSV")]
    WorkbookSize,
}

/// Why a cell cannot be read. Each message follows the cell's text in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message states the condition")]
pub enum ValueError {
    #[error("is not a number")]
    NotNumber,
    #[error("is not an integer")]
    NotInteger,
    #[error("is not true or false")]
    NotBoolean,
    #[error("is not a date and time such as 2025-01-31 15:30:00")]
    NotDate,
    #[error("is not a number, or a duration such as 1:30:00 or 1h 30m")]
    NotDuration,
    #[error("is not a unit such as seconds, minutes, hours or days")]
    NotUnit,
    #[error("is not interactive, background, or a trigger such as notebook, pipeline or scheduler")]
    NotKind,
    #[error("is negative")]
    Negative,
    #[error("is before 1970")]
    BeforeEpoch,
    #[error("is before the job's start; if the clocks changed in between, pass --time-zone")]
    BeforeStart,
    #[error("does not satisfy 1 <= min_cores <= cores <= max_cores")]
    CoreRange,
    #[error("exceeds the limit of 10^10 seconds, the year 2286")]
    TimeTooLarge,
    #[error("exceeds the limit of 10^10 seconds; if it is in {0}, pass --time-unit {0}")]
    TimeInSmallerUnit(&'static str),
    #[error("gives a run time above the limit of 10^9 seconds; check --duration-unit")]
    DurationTooLarge,
    #[error("gives a count above the limit of 2^32 - 1")]
    CountTooLarge,
    #[error("has lost its digits to scientific notation; export the column as integers")]
    LostDigits,
    #[error("has no time unit; pass --duration-unit")]
    MissingUnit,
    #[error("names a time zone, but has no offset such as +01:00")]
    MissingOffset,
    #[error("does not exist in the zone given by --time-zone")]
    NonexistentTime,
    #[error("mixes dates with numeric times")]
    MixedTimeFormats,
    #[error("has another order of day and month than earlier dates or --date-order")]
    MixedDateOrders,
    #[error("has another decimal mark than earlier numbers or --decimal-mark")]
    MixedDecimalMarks,
    #[error("is ambiguous; pass --date-order dmy or --date-order mdy")]
    AmbiguousDateOrder,
    #[error("is ambiguous; pass --decimal-mark point or --decimal-mark comma")]
    AmbiguousDecimalMark,
    #[error(
        "is ambiguous; pass --duration-unit hours for h:mm or --duration-unit minutes for mm:ss"
    )]
    AmbiguousClock,
}

impl ValueError {
    /// Returns `true` if a later cell of the same file can resolve this error.
    pub(super) fn is_resolvable(self) -> bool {
        matches!(self, Self::AmbiguousDateOrder | Self::AmbiguousDecimalMark)
    }
}
