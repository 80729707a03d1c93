//! One table for both the terminal and a page.

use std::fmt;

use comfy_table::{CellAlignment, LineStyle, TableStyle};
use maud::{Markup, Render, html};

/// Rows under a header. The first column is text and the others are numbers, aligned right.
#[derive(Clone, Debug)]
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    text_columns: Vec<usize>,
}

impl Table {
    /// A table with these column names and no rows.
    pub fn new(header: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            header: sanitize_cells(header),
            rows: Vec::new(),
            text_columns: vec![0],
        }
    }

    /// Aligns another column, counted from 0, to the left.
    #[must_use]
    pub fn with_text_column(mut self, column: usize) -> Self {
        self.text_columns.push(column);
        self
    }

    /// Adds a row.
    pub fn add_row(&mut self, row: impl IntoIterator<Item: Into<String>>) {
        self.rows.push(sanitize_cells(row));
    }

    fn is_numeric(&self, column: usize) -> bool {
        !self.text_columns.contains(&column)
    }
}

/// Control characters are replaced, so that a name from a file cannot inject escape sequences.
fn sanitize_cells(row: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    row.into_iter()
        .map(|cell| cell.into().replace(char::is_control, "\u{fffd}"))
        .collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(TableStyle::new().header_separator(LineStyle::none().fill('─')))
            .set_header(&self.header)
            .add_rows(&self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 3 }, 0));
            if self.is_numeric(index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        f.write_str(&table.trim_fmt())
    }
}

impl Render for Table {
    fn render(&self) -> Markup {
        html! {
            table {
                thead { tr {
                    @for (column, name) in self.header.iter().enumerate() {
                        th.number[self.is_numeric(column)] { (name) }
                    }
                } }
                tbody { @for row in &self.rows { tr {
                    @for (column, cell) in row.iter().enumerate() {
                        td.number[self.is_numeric(column)] { (cell) }
                    }
                } } }
            }
        }
    }
}
