//! Output: number formats, tables, charts, HTML pages, progress bars and files.

mod axis;
mod chart;
mod file;
pub mod format;
mod page;
pub mod planner;
mod table;

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use axis::Axis;
pub use chart::Chart;
pub use file::OutputFile;
pub use page::Page;
pub use table::Table;

/// Prints text and a newline. Unlike `println!`, it does not panic on a closed pipe.
pub fn print_to_stdout(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic on a closed pipe.
pub fn print_to_stderr(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Prints one JSON value.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_to_stdout(serde_json::to_string_pretty(value)?)
}

/// A bar on standard error that shows only on a terminal and clears itself when dropped.
pub fn create_progress_bar(label: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left")
            .expect("the template is valid");
    ProgressBar::new(total)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}
