//! Rows with named columns, whether they come from CSV, a worksheet or JSON records.

mod cells;
pub mod header;
pub mod layout;
mod metered;
pub mod reader;
mod row_parser;
mod size;
mod unit_check;
