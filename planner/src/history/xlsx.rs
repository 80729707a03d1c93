//! Converts the worksheets of an Excel workbook to CSV, one line per row.

use std::io::{self, Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use zip::ZipArchive;

use super::error::{ErrorKind, Limit};

/// Bounds the file, its uncompressed contents and the generated CSV.
const MAX_WORKBOOK_BYTES: u64 = 512 << 20;
/// Serial dates below this are in 1900, and are durations that are formatted as times.
const MAX_TIME_FORMATTED_DAYS: f64 = 366.0;

pub struct Worksheet {
    pub name: String,
    pub csv: Vec<u8>,
}

/// Returns the visible worksheets.
pub fn convert_worksheets(source: impl Read) -> Result<Vec<Worksheet>, ErrorKind> {
    let mut bytes = Vec::new();
    source
        .take(MAX_WORKBOOK_BYTES + 1)
        .read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    check_uncompressed_size(&bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes))?;
    let mut worksheets = Vec::new();
    let mut total_bytes = 0;
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let csv = convert_worksheet(&mut workbook, &sheet.name, total_bytes)?;
            total_bytes += csv.len() as u64;
            worksheets.push(Worksheet {
                name: sheet.name,
                csv,
            });
        }
    }
    Ok(worksheets)
}

impl From<XlsxError> for ErrorKind {
    fn from(error: XlsxError) -> Self {
        Self::Workbook(Box::new(error))
    }
}

fn check_size(byte_count: u64) -> Result<(), Limit> {
    if byte_count > MAX_WORKBOOK_BYTES {
        return Err(Limit::WorkbookSize);
    }
    Ok(())
}

/// Decompresses every entry, because the declared sizes can be false and calamine has no limit.
fn check_uncompressed_size(bytes: &[u8]) -> Result<(), ErrorKind> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(XlsxError::Zip)?;
    let mut total_bytes = 0;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(XlsxError::Zip)?;
        total_bytes += io::copy(&mut entry.take(MAX_WORKBOOK_BYTES + 1), &mut io::sink())?;
        check_size(total_bytes)?;
    }
    Ok(())
}

/// Streams the cells, because a dense range of a sparse worksheet can exhaust the memory.
fn convert_worksheet(
    workbook: &mut Xlsx<Cursor<Vec<u8>>>,
    name: &str,
    previous_bytes: u64,
) -> Result<Vec<u8>, ErrorKind> {
    let mut cells = workbook.worksheet_cells_reader(name)?;
    let mut rows = CsvRows::default();
    while let Some(cell) = cells.next_cell()? {
        let text = format_cell(cell.get_value());
        let (row, column) = cell.get_position();
        if !text.is_empty() {
            // A row can have a trailing comma for each column.
            let padding = u64::from(row.saturating_sub(rows.row)) + 2 * u64::from(column);
            check_size(previous_bytes + (rows.text.len() + 2 * text.len()) as u64 + padding)?;
            rows.write_cell(row, column, &text);
        }
    }
    rows.end_row();
    Ok(rows.text.into_bytes())
}

/// CSV text in which line n is row n of the worksheet.
#[derive(Default)]
struct CsvRows {
    text: String,
    row: u32,
    column: u32,
    max_column: u32,
}

impl CsvRows {
    fn write_cell(&mut self, row: u32, column: u32, value: &str) {
        if row > self.row {
            self.end_row();
            self.repeat_char('\n', row - self.row);
            (self.row, self.column) = (row, 0);
        }
        self.repeat_char(',', column.saturating_sub(self.column));
        self.column = column;
        self.max_column = self.max_column.max(column);
        let escaped = value.replace('"', "\"\"").replace(['\r', '\n'], " ");
        self.text.extend(["\"", &escaped, "\""]);
    }

    /// Pads the row, because a worksheet omits trailing empty cells.
    fn end_row(&mut self) {
        self.repeat_char(',', self.max_column - self.column);
    }

    fn repeat_char(&mut self, character: char, count: u32) {
        self.text
            .extend(std::iter::repeat_n(character, count as usize));
    }
}

/// Avoids exactly three fraction digits, which could be read as thousands.
fn format_float(number: f64) -> String {
    let text = number.to_string();
    match text.split_once('.') {
        Some((_, fraction)) if fraction.len() == 3 => text + "0",
        _ => text,
    }
}

fn format_cell(value: &DataRef) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => format_float(*number),
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(time)
            if time.is_duration() || time.as_f64() < MAX_TIME_FORMATTED_DAYS =>
        {
            format!("{} ms", (time.as_f64() * 86_400_000.0).round())
        }
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}
