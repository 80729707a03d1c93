//! Job histories, read from CSV, Excel workbooks, JSON records, Livy session lists and SWF logs.
//!
//! `reader` detects the format. `csv`, `xlsx` and `json` split a file into rows for `table`, which
//! maps headers to columns and parses the cells. `collector` merges the rows of all files.

mod cell;
mod collector;
mod column;
mod csv;
mod dedup;
mod error;
mod growth;
mod job;
mod json;
mod livy;
mod model;
mod names;
mod note;
mod operation;
mod options;
mod other_workloads;
mod outliers;
mod reader;
mod refusals;
mod row;
mod swf;
mod table;
mod text;
mod xlsx;

pub use self::column::{Column, ColumnMapping, ParseMappingError};
pub use self::error::{ErrorKind, Limit, ReadError, ValueError};
pub use self::job::Job;
pub use self::model::History;
pub(crate) use self::names::fold_name;
pub use self::note::{Location, Note, SkipReason, Skipped};
pub use self::options::{DateOrder, DecimalMark, DurationUnit, ReadOptions, TimeUnit};
pub use self::other_workloads::OtherWorkloads;
pub use self::reader::HistoryReader;
