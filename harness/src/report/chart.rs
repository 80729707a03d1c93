//! Line charts as inline SVG.

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use vcore_comparison::chart_style::{FONT, GRID_COLOR, PALETTE, TEXT_COLOR};

use super::axis::Axis;

/// The x and y coordinates.
type Point = (f64, f64);

const SIZE: (u32, u32) = (920, 300);

/// A line with at most this many points has a dot at each.
const MAX_DOTTED_POINTS: usize = 16;

/// Excludes vermilion, which resembles `MARKER_COLOR`. Yellow is legible only as an area.
const STACK_PALETTE: [RGBColor; 7] = {
    let [blue, _, green, purple, orange, sky_blue, gray, _] = PALETTE;
    let yellow = RGBColor(0xf0, 0xe4, 0x42);
    [blue, orange, green, sky_blue, purple, yellow, gray]
};
const MARKER_COLOR: RGBColor = RGBColor(0xcf, 0x22, 0x2e);

/// Named series over two axes. Every point is drawn, so downsample to about 1,000.
///
/// Colors follow the order of the series. An empty series takes its color but has no legend entry.
pub struct Chart {
    title: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    limits: Vec<(String, f64)>,
    labels: Vec<(String, Point)>,
}

struct Series {
    name: String,
    points: Vec<Point>,
    shape: Shape,
    color: RGBColor,
}

#[derive(Clone, Copy)]
enum Shape {
    Line,
    Area,
    Points,
    /// An opaque area, drawn behind the earlier layers.
    Layer,
    Markers,
}

impl Chart {
    /// An empty chart.
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self {
            title: title.into(),
            x,
            y,
            series: Vec::new(),
            limits: Vec::new(),
            labels: Vec::new(),
        }
    }

    /// Adds a line through `points`.
    #[must_use]
    pub fn with_line(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.with_series(name.into(), points, Shape::Line)
    }

    /// Adds a line that is shaded down to zero.
    #[must_use]
    pub fn with_area(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.with_series(name.into(), points, Shape::Area)
    }

    /// Adds a dot at each of `points`.
    #[must_use]
    pub fn with_points(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.with_series(name.into(), points, Shape::Points)
    }

    /// Adds an opaque area whose `points` are the top of the stack so far.
    #[must_use]
    pub fn with_stack_layer(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.with_series(name.into(), points, Shape::Layer)
    }

    /// Adds a red triangle at each of `points`.
    #[must_use]
    pub fn with_markers(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Point>,
    ) -> Self {
        self.with_series(name.into(), points, Shape::Markers)
    }

    /// Writes each name above its point, at alternating heights to avoid overlap.
    #[must_use]
    pub fn with_labels(mut self, labels: impl IntoIterator<Item = (String, Point)>) -> Self {
        self.labels.extend(labels);
        self
    }

    /// Adds a dashed level, such as a ceiling.
    #[must_use]
    pub fn with_limit(mut self, name: impl Into<String>, level: f64) -> Self {
        self.limits.push((name.into(), level));
        self
    }

    fn with_series(
        mut self,
        name: String,
        points: impl IntoIterator<Item = Point>,
        shape: Shape,
    ) -> Self {
        let finite = |(x, y): &Point| x.is_finite() && y.is_finite();
        self.series.push(Series {
            name,
            points: points.into_iter().filter(finite).collect(),
            shape,
            color: match shape {
                Shape::Layer => STACK_PALETTE[self.series.len() % STACK_PALETTE.len()],
                Shape::Markers => MARKER_COLOR,
                _ => PALETTE[self.series.len() % PALETTE.len()],
            },
        });
        self
    }

    /// The chart under its title and legend.
    pub(super) fn render_figure(&self) -> anyhow::Result<Markup> {
        let mut svg = String::new();
        self.draw_svg(&mut svg)?;
        let drawn_series = self
            .series
            .iter()
            .filter(|series| !series.points.is_empty());
        Ok(html! {
            figure {
                figcaption {
                    h2 { (self.title) }
                    @for Series { name, color: RGBColor(r, g, b), .. } in drawn_series {
                        span { i style=(format!("border-color:rgb({r},{g},{b})")) {} (name) }
                    }
                    @for (name, _) in &self.limits { span { i.limit {} (name) } }
                }
                // The SVG backend escapes the text that it draws.
                div role="img" aria-label=(self.title) { (PreEscaped(svg)) }
            }
        })
    }

    fn draw_svg(&self, svg: &mut String) -> anyhow::Result<()> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let levels = self.limits.iter().map(|(_, level)| *level);
        let x = self.x.fit_values(points().map(|point| point.0), 1.0);
        let y = self
            .y
            .fit_values(points().map(|point| point.1).chain(levels), 1.08);
        let x_range = x.range();

        let canvas = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut plot = ChartBuilder::on(&canvas)
            .margin(10)
            .margin_right(40)
            .x_label_area_size(42)
            .y_label_area_size(72)
            .build_cartesian_2d(x, y)?;
        plot.configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_COLOR)
            .axis_style(TEXT_COLOR)
            .label_style((FONT, 15, &TEXT_COLOR))
            .x_desc(&self.x.title)
            .y_desc(&self.y.title)
            .draw()?;
        let (layers, others): (Vec<_>, Vec<_>) = self
            .series
            .iter()
            .partition(|series| matches!(series.shape, Shape::Layer));
        for series in layers.into_iter().rev().chain(others) {
            let (points, color) = (series.points.iter().copied(), series.color);
            match series.shape {
                Shape::Line => {
                    let dot_radius = if points.len() <= MAX_DOTTED_POINTS {
                        3
                    } else {
                        0
                    };
                    let line = LineSeries::new(points, color.filled().stroke_width(2));
                    plot.draw_series(line.point_size(dot_radius))
                }
                Shape::Area => plot
                    .draw_series(AreaSeries::new(points, 0.0, color.mix(0.2)).border_style(color)),
                Shape::Layer => plot.draw_series(AreaSeries::new(points, 0.0, color)),
                Shape::Markers => plot
                    .draw_series(points.map(|point| TriangleMarker::new(point, 5, color.filled()))),
                Shape::Points => {
                    plot.draw_series(points.map(|point| Circle::new(point, 4, color.filled())))
                }
            }?;
        }
        for &(_, level) in &self.limits {
            let ends = [(x_range.start, level), (x_range.end, level)];
            plot.draw_series(DashedLineSeries::new(ends, 6, 4, TEXT_COLOR.into()))?;
        }
        let anchor = Pos::new(HPos::Center, VPos::Bottom);
        let style = TextStyle::from((FONT, 15)).color(&TEXT_COLOR).pos(anchor);
        let labels = self.labels.iter().zip([-6, -19].into_iter().cycle());
        plot.draw_series(labels.map(|((name, point), y_offset)| {
            EmptyElement::at(*point) + Text::new(name.clone(), (0, y_offset), style.clone())
        }))?;
        Ok(canvas.present()?)
    }
}
