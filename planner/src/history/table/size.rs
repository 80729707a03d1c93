//! Parses the cells that give a job's VCores.

use super::cells::{CellResult, Cells};
use crate::history::cell::number::NumberParser;
use crate::history::cell::range::{validate_amount, validate_count};
use crate::history::column::Column;
use crate::history::error::ValueError;
use crate::history::livy::SessionSize;
use crate::history::row::JobSize;

pub fn parse_count(numbers: &mut NumberParser, cells: Cells, column: Column) -> CellResult<u32> {
    cells.parse_cell(column, |text, _| {
        numbers.parse_number(text).and_then(validate_count)
    })
}

/// Parses VCores. Millicores and CU are converted and rounded up.
fn parse_cores(numbers: &mut NumberParser, cells: Cells, column: Column) -> CellResult<u32> {
    cells.parse_cell(column, |text, header| {
        let (text, scale) = match text.strip_suffix('m') {
            Some(millicores) => (millicores, Some(0.001)),
            None => (text, header.core_scale),
        };
        let number = numbers.parse_number(text)?;
        validate_count(match scale {
            // Rounding to 6 decimals first removes the error of the multiplication.
            Some(scale) => ((validate_amount(number)? * scale * 1e6).round() / 1e6).ceil(),
            None => number,
        })
    })
}

pub fn parse_size(numbers: &mut NumberParser, cells: Cells) -> CellResult<JobSize> {
    let Some(cores) = parse_cores(numbers, cells, Column::Cores)? else {
        return parse_session_size(numbers, cells);
    };
    let mut size = JobSize::fixed(cores);
    if cores == 0 {
        return Ok(Some(size));
    }
    for (column, bound, valid_range) in [
        (Column::MinCores, &mut size.min_cores, 1..=cores),
        (Column::MaxCores, &mut size.max_cores, cores..=u32::MAX),
    ] {
        *bound = parse_cores(numbers, cells, column)?.unwrap_or(cores);
        if !valid_range.contains(bound) {
            return cells.parse_cell(column, |_, _| Err(ValueError::CoreRange));
        }
    }
    Ok(Some(size))
}

fn parse_session_size(numbers: &mut NumberParser, cells: Cells) -> CellResult<JobSize> {
    let session = SessionSize {
        driver_cores: parse_count(numbers, cells, Column::DriverCores)?,
        executor_count: parse_count(numbers, cells, Column::ExecutorCount)?,
        executor_cores: parse_count(numbers, cells, Column::ExecutorCores)?,
        max_executors: parse_count(numbers, cells, Column::MaxExecutors)?,
        is_dynamic: cells.parse_flag(Column::IsDynamic)?,
        is_python_notebook: cells
            .get_text(Column::JobType)
            .eq_ignore_ascii_case("JupyterSession"),
    };
    session.compute_job_size().or_else(|cause| {
        // Only a product with the executor cores can overflow.
        cells.parse_cell(Column::ExecutorCores, |_, _| Err(cause))
    })
}
