//! Assembles flattened JSON fields into table rows.

use std::fmt::{Display, Write};

use csv::StringRecord;
use foldhash::HashMap;
use strum::VariantArray;

use crate::history::collector::Collector;
use crate::history::column::Column;
use crate::history::error::{ErrorKind, ReadError};
use crate::history::options::DecimalMark;
use crate::history::table::header::Header;
use crate::history::table::layout::{Layout, MAX_LISTED_HEADERS, Naming};
use crate::history::table::reader::TableReader;

const MAX_CACHED_PATHS: usize = 4096;
/// A longer path is not a column.
const MAX_PATH_BYTES: usize = 256;

pub struct RecordBuilder<'a> {
    table: TableReader<'a>,
    /// The index of each path's header, or `None` if it is not a column.
    header_indexes: HashMap<String, Option<usize>>,
    /// The first distinct paths, for error messages.
    paths: Vec<String>,
    /// The current record's values, by header index.
    cells: Vec<String>,
    record: StringRecord,
    pub record_count: u64,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(collector: &'a mut Collector) -> Self {
        let layout = Layout::new(Vec::new(), Naming::RecordKeys, &collector.options);
        Self {
            table: TableReader::new(layout, Some(DecimalMark::Point), collector),
            header_indexes: HashMap::default(),
            paths: Vec::new(),
            cells: Vec::new(),
            record: StringRecord::new(),
            record_count: 0,
        }
    }

    pub fn clear_fields(&mut self) {
        self.cells.iter_mut().for_each(String::clear);
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(String::is_empty)
    }

    pub fn has_submit_time(&self) -> bool {
        let sources = self.table.layout.get_sources(Column::Submit);
        sources.iter().any(|&index| !self.cells[index].is_empty())
    }

    /// Sets the field at `path`, such as `item.workspaceId`, if it is a column.
    pub fn set_field(&mut self, path: &str, value: impl Display) {
        let index = match self.header_indexes.get(path) {
            Some(&index) => index,
            None if path.len() > MAX_PATH_BYTES => None,
            None => self.register_path(path),
        };
        if let Some(index) = index {
            self.cells[index].clear();
            write!(self.cells[index], "{value}").expect("writing to a String cannot fail");
        }
    }

    pub fn emit_record(&mut self, line: u64) -> Result<(), ReadError> {
        self.record_count += 1;
        self.record.clear();
        self.record.extend(&self.cells);
        self.table.add_record(&self.record, line)
    }

    /// `has_list` is whether the document had a list of records, even an empty one.
    pub fn finish_records(self, has_list: bool) -> Result<(), ReadError> {
        let has_path = |path: &str| self.paths.iter().any(|known| known == path);
        let result = self
            .table
            .layout
            .validate_columns(&self.table.collector.options);
        let kind = match result {
            Ok(()) => return self.table.finish_table(),
            Err(_) if has_path("attempts") => ErrorKind::UnsupportedFormat(
                "a Spark History Server application list, which has no cores",
            ),
            Err(_) if has_path("apps.app") => {
                ErrorKind::UnsupportedFormat("a YARN application list")
            }
            Err(_) if self.record_count == 0 && has_list => return Ok(()),
            Err(_) if self.record_count == 0 => ErrorKind::NoRecords,
            Err(ErrorKind::MissingColumns { missing, .. }) => ErrorKind::MissingColumns {
                missing,
                found: self.paths,
            },
            Err(kind) => kind,
        };
        Err(kind.into())
    }

    #[cold]
    fn register_path(&mut self, path: &str) -> Option<usize> {
        if self.paths.len() < MAX_LISTED_HEADERS {
            self.paths.push(path.to_owned());
        }
        let index = self.find_or_add_header(Header::parse_header(path));
        if self.header_indexes.len() < MAX_CACHED_PATHS {
            self.header_indexes.insert(path.to_owned(), index);
        }
        index
    }

    fn find_or_add_header(&mut self, header: Header) -> Option<usize> {
        let (layout, options) = (&mut self.table.layout, &self.table.collector.options);
        if let Some(index) = layout
            .headers
            .iter()
            .position(|known| known.key == header.key)
        {
            return Some(index);
        }
        let mut columns = Column::VARIANTS.iter();
        columns.find_map(|&column| header.rank_for_column(column, options))?;
        let mut headers = std::mem::take(&mut layout.headers);
        headers.push(header);
        *layout = Layout::new(headers, Naming::RecordKeys, options);
        self.cells.push(String::new());
        Some(self.cells.len() - 1)
    }
}
