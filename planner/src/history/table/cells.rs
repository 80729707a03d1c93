//! Access to the cells of a row by column.

use csv::StringRecord;

use super::header::{Header, trim_cell};
use super::layout::Layout;
use crate::history::column::Column;
use crate::history::error::ValueError;

/// What exports write for a missing value.
const NULL_MARKERS: [&str; 7] = ["-", "na", "n/a", "nat", "null", "none", "unknown"];
/// .NET's `DateTime.MinValue`, which stands for a time that was never set.
const UNSET_DATE_PREFIX: &str = "0001-01-01";

/// An invalid cell and its index in the row.
#[derive(Clone, Copy)]
pub struct CellError {
    pub index: usize,
    pub cause: ValueError,
}

pub type CellResult<T> = Result<Option<T>, CellError>;

/// The cells of one row, addressed by column.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub layout: &'a Layout,
    pub record: &'a StringRecord,
    pub line: u64,
}

impl<'a> Cells<'a> {
    /// Inlined, because a table lacks most columns.
    #[inline]
    fn find_cell(self, column: Column) -> Option<(usize, &'a str)> {
        match self.layout.get_sources(column) {
            [] => None,
            indexes => self.find_nonempty_cell(indexes),
        }
    }

    fn find_nonempty_cell(self, indexes: &[usize]) -> Option<(usize, &'a str)> {
        indexes.iter().find_map(|&index| {
            let text = trim_cell(self.record.get(index)?);
            (!text.is_empty()).then_some((index, text))
        })
    }

    #[inline]
    pub fn get_text(self, column: Column) -> &'a str {
        self.find_cell(column).unwrap_or_default().1
    }

    /// Like `find_cell`, but treats a null marker as an empty cell.
    #[inline]
    pub fn find_value(self, column: Column) -> Option<(usize, &'a str)> {
        self.find_cell(column).filter(|(_, text)| !is_null(text))
    }

    #[inline]
    pub fn parse_cell<T>(
        self,
        column: Column,
        parse: impl FnOnce(&str, &Header) -> Result<T, ValueError>,
    ) -> CellResult<T> {
        let parse_value = |(index, text)| {
            parse(text, &self.layout.headers[index]).map_err(|cause| CellError { index, cause })
        };
        self.find_value(column).map(parse_value).transpose()
    }

    pub fn parse_flag(self, column: Column) -> Result<bool, CellError> {
        let flag = self.parse_cell(column, |text, _| match text.to_lowercase().as_str() {
            "true" | "yes" | "1" | "1.0" => Ok(true),
            "false" | "no" | "0" | "0.0" => Ok(false),
            _ => Err(ValueError::NotBoolean),
        });
        Ok(flag?.unwrap_or(false))
    }
}

fn is_null(text: &str) -> bool {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return text.starts_with(UNSET_DATE_PREFIX);
    }
    let mut markers = NULL_MARKERS.iter();
    markers.any(|marker| marker.eq_ignore_ascii_case(text))
}
