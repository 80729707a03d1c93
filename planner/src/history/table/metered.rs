//! The rows of a Capacity Metrics export, which give usage instead of cores.

use std::hash::{DefaultHasher, Hash, Hasher};

use vcore::fabric::VCORES_PER_CU;

use super::cells::{CellResult, Cells};
use crate::history::cell::range::{validate_count, validate_duration};
use crate::history::column::Column;
use crate::history::names::fold_to_key;
use crate::history::operation::is_spark_operation;
use crate::history::refusals::is_refusal_outcome;
use crate::history::row::{Identity, JobRow, JobSize, UsageRow};

/// Returns the usage of a Capacity Metrics row of another workload. For a Spark row, sets the size
/// to the mean VCores, and adjusts the duration so that rounding does not change the usage.
pub fn apply_metered_usage<'a>(
    cells: Cells<'a>,
    row: &mut JobRow<'a>,
    cu_seconds: Option<f64>,
) -> CellResult<UsageRow<'a>> {
    let row_hash = compute_row_hash(cells);
    let is_billable = fold_to_key(cells.get_text(Column::BillingType)) != "nonbillable";
    let is_spark = !cells.layout.has_column(Column::Operation)
        || is_spark_operation(cells.get_text(Column::Operation));
    if let Some(time) = row.submit.filter(|_| !is_spark || !is_billable) {
        return Ok(Some(UsageRow {
            time,
            cu_seconds: cu_seconds.filter(|_| is_billable).unwrap_or(0.0),
            capacity_id: row.capacity_id,
            row_hash,
        }));
    }
    row.identity = Identity::Operation(row_hash);
    let vcore_seconds = cu_seconds.unwrap_or(0.0) * f64::from(VCORES_PER_CU);
    let seconds = row.duration.unwrap_or_default().as_secs_f64();
    if vcore_seconds == 0.0 || seconds == 0.0 {
        row.is_refusal = is_refusal_outcome(cells.get_text(Column::Outcome));
        row.duration = None;
        return Ok(None);
    }
    cells.parse_cell(Column::CuSeconds, |_, _| {
        let cores = validate_count((vcore_seconds / seconds).round().max(1.0))?;
        row.size = Some(JobSize::fixed(cores));
        row.duration = Some(validate_duration(vcore_seconds / f64::from(cores))?);
        Ok(())
    })?;
    Ok(None)
}

fn compute_row_hash(cells: Cells) -> u64 {
    let mut hasher = DefaultHasher::new();
    // The other columns depend on the timepoint that was exported.
    let columns = [
        Column::Id,
        Column::Workspace,
        Column::Operation,
        Column::Submit,
        Column::End,
        Column::CuSeconds,
    ];
    columns
        .map(|column| cells.get_text(column))
        .hash(&mut hasher);
    hasher.finish()
}
