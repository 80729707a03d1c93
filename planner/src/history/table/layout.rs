//! Maps the headers of a table to columns, and identifies the tool that exported it.

use strum::{EnumCount, VariantArray};

use super::header::{Header, get_mapped_header};
use crate::history::column::Column;
use crate::history::error::ErrorKind;
use crate::history::options::ReadOptions;

pub const MAX_LISTED_HEADERS: usize = 40;

/// The tool that exported a table, where it changes the meaning of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Generic,
    /// Fabric's Livy sessions, as JSON or flattened.
    Livy,
    /// The operations of the Fabric Capacity Metrics app.
    CapacityMetrics,
    /// Slurm's `sacct`.
    Sacct,
}

/// How the cells of a row are named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// By one header row. Each column has one source.
    HeaderRow,
    /// By the keys of each record. A column's value is in the first source that is not empty.
    RecordKeys,
}

pub struct Layout {
    pub headers: Vec<Header>,
    pub dialect: Dialect,
    pub naming: Naming,
    /// For each column, the indexes of the headers that match it, in order of precedence.
    sources: [Vec<usize>; Column::COUNT],
    /// The index of a header that occurs twice for a column.
    duplicate_index: Option<usize>,
}

impl Layout {
    pub fn new(headers: Vec<Header>, naming: Naming, options: &ReadOptions) -> Self {
        let mut layout = Self {
            sources: std::array::from_fn(|index| {
                find_sources(&headers, Column::VARIANTS[index], options)
            }),
            headers,
            dialect: Dialect::Generic,
            naming,
            duplicate_index: None,
        };
        layout.dialect = layout.detect_dialect();
        layout.apply_dialect(options);
        if naming == Naming::HeaderRow {
            // `Column::Id` is the last of the columns that cannot be ignored if they are repeated.
            let mut main_sources = layout.sources[..=Column::Id as usize].iter();
            layout.duplicate_index = main_sources.find_map(|sources| match sources[..] {
                [first, second, ..] => {
                    let [first_name, second_name] =
                        [first, second].map(|index| &layout.headers[index].name);
                    first_name
                        .eq_ignore_ascii_case(second_name)
                        .then_some(first)
                }
                _ => None,
            });
            layout
                .sources
                .iter_mut()
                .for_each(|sources| sources.truncate(1));
        }
        layout
    }

    #[inline]
    pub fn get_sources(&self, column: Column) -> &[usize] {
        &self.sources[column as usize]
    }

    pub fn has_column(&self, column: Column) -> bool {
        !self.get_sources(column).is_empty()
    }

    pub fn count_columns(&self) -> usize {
        self.sources
            .iter()
            .filter(|sources| !sources.is_empty())
            .count()
    }

    /// Returns the number of cells that a row needs to reach its submit time, duration and cores.
    pub fn compute_min_row_width(&self) -> usize {
        let columns = [Column::Submit, Column::Duration, Column::Cores].into_iter();
        let indexes = columns.flat_map(|column| self.get_sources(column));
        indexes.max().map_or(0, |index| index + 1)
    }

    pub fn list_header_names(&self) -> Vec<String> {
        let names = self.headers.iter().map(|header| &header.name);
        let names = names.filter(|name| !name.is_empty());
        names.take(MAX_LISTED_HEADERS).cloned().collect()
    }

    /// Fails if a required column is missing or repeated.
    pub fn validate_columns(&self, options: &ReadOptions) -> Result<(), ErrorKind> {
        let has_interval = self.has_column(Column::Start) && self.has_column(Column::End);
        let is_required = |column: Column| match column {
            _ if get_mapped_header(column, options).is_some() => true,
            Column::Submit => true,
            Column::Duration => !has_interval && self.dialect != Dialect::Livy,
            Column::Cores => {
                matches!(self.dialect, Dialect::Generic | Dialect::Sacct)
                    && options.default_cores.is_none()
                    && !self.has_column(Column::DriverCores)
            }
            _ => false,
        };
        let columns = Column::VARIANTS.iter().copied();
        let missing = columns.filter(|&column| is_required(column) && !self.has_column(column));
        let add_name = |column: Column| {
            let name = get_mapped_header(column, options);
            (
                column,
                name.map_or_else(|| column.to_string(), str::to_owned),
            )
        };
        let missing: Vec<_> = missing.map(add_name).collect();
        if !missing.is_empty() {
            let found = self.list_header_names();
            return Err(ErrorKind::MissingColumns { missing, found });
        }
        self.duplicate_index.map_or(Ok(()), |index| {
            Err(ErrorKind::DuplicateColumn(self.headers[index].name.clone()))
        })
    }

    fn detect_dialect(&self) -> Dialect {
        let has_key = |keys: &[&str]| {
            self.headers
                .iter()
                .any(|header| keys.contains(&&*header.key))
        };
        if has_key(&["livyid", "submitteddatetime"]) {
            Dialect::Livy
        } else if self.has_column(Column::CuSeconds) && !self.has_column(Column::Cores) {
            Dialect::CapacityMetrics
        } else if has_key(&["alloccpus", "ncpus", "reqcpus", "elapsedraw", "alloctres"])
            || self.headers.iter().any(|header| header.name == "JobID")
                && has_key(&["elapsed", "reqtres", "nnodes"])
        {
            Dialect::Sacct
        } else {
            Dialect::Generic
        }
    }

    fn apply_dialect(&mut self, options: &ReadOptions) {
        if self.dialect == Dialect::CapacityMetrics && !self.has_column(Column::Submit) {
            self.sources[Column::Submit as usize] = self.get_sources(Column::Start).to_vec();
        }
        let has_interval = self.has_column(Column::Start) && self.has_column(Column::End);
        let mut ignore_header = |column: Column, key: &str| {
            if get_mapped_header(column, options).is_none() {
                self.sources[column as usize].retain(|&index| self.headers[index].key != key);
            }
        };
        if self.dialect != Dialect::Sacct {
            ignore_header(Column::Workspace, "account");
        }
        // In Spark exports, `runtime` is often the runtime version.
        if has_interval {
            ignore_header(Column::Duration, "runtime");
        }
    }
}

fn find_sources(headers: &[Header], column: Column, options: &ReadOptions) -> Vec<usize> {
    let rank_header =
        |(index, header): (usize, &Header)| Some((header.rank_for_column(column, options)?, index));
    let mut matches: Vec<_> = headers.iter().enumerate().filter_map(rank_header).collect();
    matches.sort_unstable();
    matches.into_iter().map(|(_, index)| index).collect()
}
