//! Parsers for the text of one cell.

pub mod date;
pub mod duration;
pub mod number;
pub mod range;
pub mod time;
