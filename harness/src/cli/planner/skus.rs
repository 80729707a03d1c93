//! `vcore skus`: the SKUs and their limits.

use serde::Serialize;
use vcore::fabric::Sku;

use crate::report::format::format_count;
use crate::report::{self, Table};

#[derive(clap::Args)]
pub struct SkusArgs {
    /// Print a JSON list instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct SkuRow {
    sku: Sku,
    cu: u32,
    base_vcores: u32,
    max_vcores: u32,
    queue_limit: u32,
    starter_nodes: u32,
}

impl From<Sku> for SkuRow {
    fn from(sku: Sku) -> Self {
        Self {
            sku,
            cu: sku.cu(),
            base_vcores: sku.base_vcores(),
            max_vcores: sku.max_vcores(),
            queue_limit: sku.queue_limit(),
            starter_nodes: sku.starter_nodes(),
        }
    }
}

pub fn print_skus(args: &SkusArgs) -> anyhow::Result<()> {
    let rows = Sku::ALL.map(SkuRow::from);
    if args.json {
        return Ok(report::print_json(&rows)?);
    }
    let mut table = Table::new([
        "SKU",
        "CU",
        "Base VCores",
        "Max VCores",
        "Queue limit",
        "Starter nodes",
    ]);
    for row in rows {
        table.add_row([
            row.sku.to_string(),
            format_count(row.cu),
            format_count(row.base_vcores),
            format_count(row.max_vcores),
            format_count(row.queue_limit),
            format_count(row.starter_nodes),
        ]);
    }
    Ok(report::print_to_stdout(table)?)
}
