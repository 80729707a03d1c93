//! A report as one HTML file that fetches nothing and runs no script.

use std::io::Write;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::Chart;
use super::file::OutputFile;
use super::table::Table;

/// A sequence of sections. All text is HTML-escaped.
pub struct Page {
    title: String,
    sections: Vec<Markup>,
}

impl Page {
    /// A page with a heading.
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            sections: Vec::new(),
        }
    }

    /// Adds a paragraph.
    pub fn add_paragraph(&mut self, text: &str) {
        self.sections.push(html! { p { (text) } });
    }

    /// Adds the page's main result: green if `is_success`, otherwise red.
    pub fn add_verdict(&mut self, is_success: bool, text: &str) {
        self.sections
            .push(html! { p.verdict.bad[!is_success] { (text) } });
    }

    /// Adds a row of headline metrics, each a name and a value.
    pub fn add_metrics<'a>(&mut self, metrics: impl IntoIterator<Item = (&'a str, String)>) {
        self.sections.push(html! {
            dl { @for (name, value) in metrics { div { dt { (name) } dd { (value) } } } }
        });
    }

    /// Adds a table under a heading.
    pub fn add_table(&mut self, heading: &str, table: &Table) {
        self.sections
            .push(html! { section { h2 { (heading) } (table) } });
    }

    /// Adds a bulleted list under a heading.
    pub fn add_list(&mut self, heading: &str, items: &[String]) {
        self.sections.push(
            html! { section { h2 { (heading) } ul { @for item in items { li { (item) } } } } },
        );
    }

    /// Adds a grid of counts, shaded by magnitude. The columns are numbered from 0.
    pub fn add_heatmap<const N: usize>(&mut self, heading: &str, rows: &[(&str, [u64; N])]) {
        let max_count = rows
            .iter()
            .flat_map(|(_, counts)| *counts)
            .max()
            .unwrap_or(0);
        let format_style = |count: u64| {
            let opacity = 0.1 + 0.55 * count as f64 / max_count as f64;
            format!("background:rgb(207 34 46/{opacity:.2})")
        };
        self.sections.push(html! {
            section { h2 { (heading) } table.heatmap {
                thead { tr { th {} @for column in 0..N { th { (column) } } } }
                tbody { @for (label, counts) in rows { tr {
                    th { (label) }
                    @for &count in counts {
                        @if count == 0 { td {} } @else { td style=(format_style(count)) { (count) } }
                    }
                } } }
            } }
        });
    }

    /// Adds a chart.
    pub fn add_chart(&mut self, chart: &Chart) -> anyhow::Result<()> {
        self.sections.push(chart.render_figure()?);
        Ok(())
    }

    /// The whole document.
    pub fn render_html(&self) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body { main {
                    h1 { (self.title) }
                    @for section in &self.sections { (section) }
                } }
            }
        };
        document.into_string()
    }

    /// Writes the document to `file`.
    pub fn save(&self, file: OutputFile) -> anyhow::Result<()> {
        file.write(|mut file| Ok(file.write_all(self.render_html().as_bytes())?))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Axis, format};
    use super::*;

    #[test]
    fn page_with_markup_in_text_escapes_it() {
        let text = "\"><script>";
        let mut table = Table::new([text]);
        table.add_row([text]);
        let axis = || Axis::linear(text, |_| text.to_owned());
        let chart = Chart::new(text, axis(), axis()).with_line(text, [(1.0, 1.0)]);
        let mut page = Page::new(text);
        page.add_paragraph(text);
        page.add_verdict(true, text);
        page.add_metrics([(text, text.to_owned())]);
        page.add_table(text, &table);
        page.add_chart(&chart.with_limit(text, 1.0)).unwrap();
        assert!(page.render_html().contains("&lt;script&gt;"));
        assert!(!page.render_html().contains("<script"));
    }

    #[test]
    fn chart_with_empty_series_keeps_colors_of_later_ones() {
        let render_legend_entry = |first_points: &[(f64, f64)]| {
            let chart = Chart::new("", Axis::count(""), Axis::count(""))
                .with_line("first", first_points.to_vec())
                .with_line("second", [(1.0, 1.0)]);
            let html = chart.render_figure().unwrap().into_string();
            assert_eq!(html.contains("first"), !first_points.is_empty());
            let entry = html.split("<span>").find(|entry| entry.contains("second"));
            entry.unwrap().split("</span>").next().unwrap().to_owned()
        };
        assert_eq!(render_legend_entry(&[]), render_legend_entry(&[(1.0, 2.0)]));
    }

    #[test]
    fn chart_with_degenerate_series_has_axes() {
        let series = [
            vec![],
            vec![(0.0, 0.0)],
            vec![(f64::NAN, 1.0), (-1.0, -1.0)],
        ];
        for points in series {
            let chart = Chart::new(
                "",
                Axis::count("jobs"),
                Axis::log("wait", format::format_seconds),
            );
            let mut page = Page::new("");
            page.add_chart(&chart.with_area("", points)).unwrap();
            assert!(page.render_html().contains("10 s"));
        }
    }
}
