//! Maps a row index back to its file and line.

use crate::memory::{OutOfMemory, try_push};

/// Consecutive rows on consecutive lines of one file.
struct LineRun {
    first_row_index: u32,
    file_index: u32,
    first_line: u64,
}

#[derive(Default)]
pub struct LocationTable {
    pub files: Vec<String>,
    runs: Vec<LineRun>,
}

impl LocationTable {
    pub fn get_current_file_index(&self) -> usize {
        self.files.len() - 1
    }

    /// Records that the next row, `row_index`, is at `line` of the current file.
    pub fn record_row(&mut self, row_index: u32, line: u64) -> Result<(), OutOfMemory> {
        let file_index = self.get_current_file_index() as u32;
        let continues_run = self.runs.last().is_some_and(|run| {
            let offset = u64::from(row_index - run.first_row_index);
            run.file_index == file_index && run.first_line + offset == line
        });
        if continues_run {
            return Ok(());
        }
        let run = LineRun {
            first_row_index: row_index,
            file_index,
            first_line: line,
        };
        try_push(&mut self.runs, run)
    }

    /// Returns the file index and the line of a recorded row.
    pub fn locate_row(&self, row_index: u32) -> (usize, u64) {
        let run_count = self
            .runs
            .partition_point(|run| run.first_row_index <= row_index);
        let run = &self.runs[run_count - 1];
        let line = run.first_line + u64::from(row_index - run.first_row_index);
        (run.file_index as usize, line)
    }
}
