//! The Erlang loss rows as a chart of throughput against offered load.

use std::iter;
use std::path::Path;

use anyhow::Context;
use plotters::coord::Shift;
use plotters::prelude::*;
use vcore_comparison::chart_style::{FONT, GRID_COLOR, PALETTE, TEXT_COLOR};
use vcore_perf::compare::{Row, Score};

use crate::rows::{LOAD_PERCENTS, SLOT_COUNTS, create_traffic, format_loss_row_name};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Draws one panel for each slot count, with one line for each contender.
pub fn draw_chart(rows: &[Row], path: &Path) -> anyhow::Result<()> {
    let mut panel_rows = Vec::new();
    for slot_count in SLOT_COUNTS {
        let find_row = |load_percent| {
            let name = format_loss_row_name(create_traffic(2, slot_count, load_percent));
            let row = rows.iter().find(|row| row.name == name);
            row.with_context(|| format!("--chart needs the row {name:?}, which was not run"))
        };
        panel_rows.push(
            LOAD_PERCENTS
                .into_iter()
                .map(find_row)
                .collect::<Result<Vec<_>, _>>()?,
        );
    }
    let names: Vec<&str> = list_scores(panel_rows[0][0])
        .map(|score| score.name.as_str())
        .collect();
    let scores = panel_rows.iter().flatten().flat_map(|row| list_scores(row));
    let max_rate = scores.map(|score| score.median / 1e6).fold(0.0, f64::max);

    let page = SVGBackend::new(path, (960, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let (plots, legend) = page.split_horizontally(740);
    let panels = plots.split_evenly((1, SLOT_COUNTS.len()));
    for ((panel, rows), slot_count) in panels.iter().zip(&panel_rows).zip(SLOT_COUNTS) {
        draw_panel(
            panel,
            &format!("{slot_count} slots, 2 threads"),
            rows,
            &names,
            max_rate,
        )?;
    }
    for ((name, color), y) in names.into_iter().zip(PALETTE).zip((60..).step_by(24)) {
        legend.draw(&PathElement::new(
            [(0, y + 6), (18, y + 6)],
            color.stroke_width(3),
        ))?;
        legend.draw_text(name, &(FONT, 16).into_font().color(&TEXT_COLOR), (26, y))?;
    }
    Ok(page.present()?)
}

fn list_scores(row: &Row) -> impl Iterator<Item = &Score> {
    iter::once(&row.ours).chain(&row.peers)
}

fn draw_panel(
    area: &Area<'_>,
    title: &str,
    rows: &[&Row],
    names: &[&str],
    max_rate: f64,
) -> anyhow::Result<()> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 19, &TEXT_COLOR))
        .margin(12)
        .margin_right(24)
        .x_label_area_size(44)
        .y_label_area_size(52)
        .build_cartesian_2d(f64::from(LOAD_PERCENTS[0])..100.0, 0.0..max_rate * 1.08)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID_COLOR)
        .label_style((FONT, 15, &TEXT_COLOR))
        .x_labels(4)
        .x_label_formatter(&|percent| format!("{percent:.0}%"))
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .x_desc("offered load")
        .y_desc("million admissions per second")
        .draw()?;
    for (name, color) in names.iter().zip(PALETTE) {
        let points = LOAD_PERCENTS
            .into_iter()
            .zip(rows)
            .filter_map(|(load_percent, row)| {
                let score = list_scores(row).find(|score| score.name == *name)?;
                Some((f64::from(load_percent), score.median / 1e6))
            });
        chart.draw_series(LineSeries::new(points, color.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
