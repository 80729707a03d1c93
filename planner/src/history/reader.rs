//! Detects the format of each file and dispatches to its parser.

use std::io::Read;

use flate2::read::MultiGzDecoder;

use super::collector::Collector;
use super::error::{ErrorKind, ReadError};
use super::model::History;
use super::options::ReadOptions;
use super::other_workloads::OtherWorkloads;
use super::text::{TextReader, peek_bytes};
use super::{csv, json, swf, xlsx};

const MAGIC_BYTES: u64 = 4;

/// Merges files in any of the supported formats into one history.
pub struct HistoryReader {
    collector: Collector,
}

impl HistoryReader {
    /// Creates a reader without files.
    pub fn new(options: ReadOptions) -> Self {
        Self {
            collector: Collector::new(options),
        }
    }

    /// Reads one file, which may be gzipped. `name` appears in errors and notes.
    ///
    /// # Errors
    ///
    /// Returns an error if the file is unreadable, invalid or ambiguous, or exceeds a limit.
    pub fn add_file(&mut self, name: &str, mut bytes: impl Read) -> Result<(), ReadError> {
        self.read_file(name, &mut bytes)
            .map_err(|error| error.in_file(name))
    }

    /// Returns the history of all files.
    ///
    /// # Errors
    ///
    /// Returns an error if there is no job, a session has no size, or the files conflict.
    pub fn finish_history(self) -> Result<History, ReadError> {
        self.collector.finish_history()
    }

    /// Returns the usage in Capacity Metrics exports that is not Spark's.
    ///
    /// # Errors
    ///
    /// Returns an error if no file is such an export, or the files have several capacities.
    pub fn finish_other_workloads(self) -> Result<OtherWorkloads, ReadError> {
        self.collector.finish_other_workloads()
    }

    fn read_file(&mut self, name: &str, bytes: &mut dyn Read) -> Result<(), ReadError> {
        let (magic, bytes) = peek_bytes(bytes, MAGIC_BYTES)?;
        let bytes: Box<dyn Read> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
            _ => Box::new(bytes),
        };
        let (magic, bytes) = peek_bytes(bytes, MAGIC_BYTES)?;
        let kind = match &magic[..] {
            b"PK\x03\x04" => return self.read_workbook(name, bytes),
            b"PAR1" => ErrorKind::UnsupportedFormat("Parquet"),
            b"\xd0\xcf\x11\xe0" => ErrorKind::UnsupportedFormat("an .xls or encrypted workbook"),
            [0, ..] | [_, 0, ..] => ErrorKind::NotText,
            _ => return self.read_text(name, bytes),
        };
        Err(kind.into())
    }

    fn read_text(&mut self, name: &str, bytes: impl Read) -> Result<(), ReadError> {
        let (head, text) = TextReader::open_text(bytes)?;
        if head.trim().is_empty() {
            return Err(ErrorKind::Empty.into());
        }
        let collector = &mut self.collector;
        collector.begin_file(name);
        let name = name.to_lowercase();
        let has_extension = |extension| name.trim_end_matches(".gz").ends_with(extension);
        if json::is_json(&head) || has_extension(".json") {
            return json::read_rows(text, collector);
        }
        if swf::is_swf(&head) || has_extension(".swf") {
            return swf::read_rows(text, collector);
        }
        match csv::find_header(&head, &collector.options) {
            Ok(header) => csv::read_rows(text, header, collector),
            Err(_) if swf::resembles_swf(&head) => swf::read_rows(text, collector),
            Err(error) => Err(error),
        }
    }

    /// Reads every worksheet that has the required columns, and fails if none has.
    fn read_workbook(&mut self, name: &str, bytes: impl Read) -> Result<(), ReadError> {
        let mut first_error = None;
        let mut has_table = false;
        for worksheet in xlsx::convert_worksheets(bytes)? {
            let sheet_name = format!("{name}[{}]", worksheet.name.escape_debug());
            let (head, text) = TextReader::open_text(&worksheet.csv[..])?;
            match csv::find_header(&head, &self.collector.options) {
                Ok(mut header) => {
                    // A number that is stored as text can be in any locale.
                    header.default_mark = None;
                    has_table = true;
                    self.collector.begin_file(&sheet_name);
                    let result = csv::read_rows(text, header, &mut self.collector);
                    result.map_err(|error| error.in_file(&sheet_name))?;
                }
                Err(_) if worksheet.csv.is_empty() => {}
                Err(error) => first_error = first_error.or(Some(error.in_file(&sheet_name))),
            }
        }
        if has_table {
            return Ok(());
        }
        Err(first_error.unwrap_or(ErrorKind::Empty.into()))
    }
}

impl History {
    /// Reads one file that is in memory. `name` appears in errors and notes.
    ///
    /// # Errors
    ///
    /// See [`HistoryReader::add_file`] and [`HistoryReader::finish_history`].
    pub fn from_bytes(name: &str, bytes: &[u8], options: &ReadOptions) -> Result<Self, ReadError> {
        let mut reader = HistoryReader::new(options.clone());
        reader.add_file(name, bytes)?;
        reader.finish_history()
    }
}
