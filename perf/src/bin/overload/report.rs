//! The results as a table, and as a chart of goodput against offered load.

use std::path::Path;

use anyhow::ensure;
use plotters::prelude::*;
use serde::Serialize;
use vcore_comparison::chart_style::{FONT, GRID_COLOR, PALETTE, TEXT_COLOR};

use crate::catalog::CHART_LOADS;
use crate::load::Statistics;

/// Indexes into `PALETTE`, with the blues for vcore.
const LINE_COLORS: [usize; 5] = [0, 5, 4, 1, 6];

/// One limiter's results in one case.
#[derive(Serialize)]
pub struct Run {
    pub case: String,
    pub limiter: String,
    pub chart_load: Option<f64>,
    pub statistics: Vec<Statistics>,
}

pub fn print_table(runs: &[Run]) {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header([
        "Case", "Limiter", "Requests", "Goodput", "Served", "p50", "p90", "p99",
    ]);
    let format_percent = |fraction: f64| format!("{:.1}%", 100.0 * fraction);
    let format_latency =
        |latency: Option<f64>| latency.map_or_else(String::new, |latency| format!("{latency:.2}"));
    for run in runs {
        for statistics in &run.statistics {
            let labels = [&run.case, &run.limiter, statistics.label].map(str::to_owned);
            let fractions = [statistics.goodput, statistics.served].map(format_percent);
            let latencies = [statistics.p50, statistics.p90, statistics.p99].map(format_latency);
            table.add_row(labels.into_iter().chain(fractions).chain(latencies));
        }
    }
    println!("{table}\nGoodput is a percentage of capacity. Latencies are in mean service times.");
}

pub fn draw_chart(runs: &[Run], path: &Path) -> anyhow::Result<()> {
    let runs: Vec<&Run> = runs.iter().filter(|run| run.chart_load.is_some()).collect();
    ensure!(
        runs.len() == CHART_LOADS.len() * LINE_COLORS.len(),
        "--chart needs every case named \"goodput, <n>x load\""
    );
    let page = SVGBackend::new(path, (960, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let (plot, legend) = page.split_horizontally(700);
    let load_axis = (0.5..10.0).log_scale().with_key_points(CHART_LOADS.into());
    let mut chart = ChartBuilder::on(&plot)
        .caption(
            "10 workers of 100 ms; clients time out after 1 s",
            (FONT, 19, &TEXT_COLOR),
        )
        .margin(12)
        .margin_right(24)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(load_axis, 0.0..104.0)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID_COLOR)
        .label_style((FONT, 15, &TEXT_COLOR))
        .y_labels(6)
        .x_label_formatter(&|load| format!("{load}x"))
        .y_label_formatter(&|percent| format!("{percent:.0}%"))
        .x_desc("offered load, as a multiple of capacity")
        .y_desc("goodput, of capacity")
        .draw()?;
    // In reverse, so that vcore's lines are on top.
    for (index, color_index) in LINE_COLORS.into_iter().enumerate().rev() {
        let (name, style) = (
            &runs[index].limiter,
            PALETTE[color_index].filled().stroke_width(2),
        );
        let points = (runs.iter().filter(|run| run.limiter == *name))
            .filter_map(|run| Some((run.chart_load?, 100.0 * run.statistics[0].goodput)));
        chart.draw_series(LineSeries::new(points, style).point_size(3))?;
        let y = 60 + 24 * index as i32;
        legend.draw(&PathElement::new(
            [(0, y + 6), (18, y + 6)],
            style.stroke_width(3),
        ))?;
        legend.draw_text(name, &(FONT, 16).into_font().color(&TEXT_COLOR), (26, y))?;
    }
    Ok(page.present()?)
}
