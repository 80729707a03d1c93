//! Runs contenders in interleaved rounds, and reports vcore's ratio to the best of the others.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
pub use vcore_comparison::runner::compute_median;
use vcore_comparison::runner::{Spread, interleave_runs};

/// The flags that every benchmark takes.
#[derive(clap::Args, Clone, Debug)]
pub struct Options {
    /// Number of samples for each contender
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Duration of one sample, in milliseconds
    #[arg(long, default_value_t = 100)]
    pub millis: u64,
    /// Run only the rows whose name contains this text; `|` separates alternatives
    #[arg(long)]
    pub only: Option<String>,
    /// Run only these contenders beside vcore, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub peers: Vec<String>,
    /// Run only this contender and print its results, for a profiler
    #[arg(long)]
    pub solo: Option<String>,
    /// Print the row names without running them
    #[arg(long)]
    pub list: bool,
    /// Also write every sample to this file as JSON
    #[arg(long)]
    pub json: Option<PathBuf>,
}

/// The unit of a row's samples.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Successes per second: higher is better.
    PerSecond,
    /// Nanoseconds: lower is better.
    Nanoseconds,
    /// Bytes: lower is better.
    Bytes,
}

impl Unit {
    /// Returns how many times better `value` is than `reference`.
    fn compute_ratio(self, value: f64, reference: f64) -> f64 {
        match self {
            Self::PerSecond => value / reference,
            Self::Nanoseconds | Self::Bytes => reference / value,
        }
    }

    fn format_value(self, value: f64) -> String {
        match self {
            Self::PerSecond if value >= 1e6 => format!("{:.1} M/s", value / 1e6),
            Self::PerSecond => format!("{:.1} k/s", value / 1e3),
            Self::Nanoseconds => format!("{value:.1} ns"),
            Self::Bytes => format!("{value:.0} B"),
        }
    }
}

/// One implementation of a workload. `T` is the result of one sample.
pub struct Contender<'a, T = f64> {
    name: String,
    measure: Box<dyn FnMut(Duration) -> T + 'a>,
}

impl<'a, T> Contender<'a, T> {
    /// `measure` runs the workload for about the given duration, and returns one sample.
    pub fn new(name: &str, measure: impl FnMut(Duration) -> T + 'a) -> Self {
        let (name, measure) = (name.to_owned(), Box::new(measure));
        Self { name, measure }
    }
}

/// One contender's results in one row.
#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// The contender's name.
    pub name: String,
    /// The median of `samples`.
    pub median: f64,
    /// One value for each round.
    #[serde(rename = "turns")]
    pub samples: Vec<f64>,
}

impl Score {
    fn new(name: &str, samples: Vec<f64>) -> Self {
        Self {
            name: name.to_owned(),
            median: Spread::from_samples(samples.iter().copied()).median,
            samples,
        }
    }
}

/// The result of one workload.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The workload's name.
    pub name: String,
    /// The unit of the scores.
    pub unit: Unit,
    /// vcore's score.
    pub ours: Score,
    /// The other scores, best first.
    pub peers: Vec<Score>,
    /// How many times better vcore is than the best peer: the median of each round's ratio.
    pub ratio: f64,
    /// The minimum and maximum of those ratios.
    pub spread: (f64, f64),
}

/// The rows of one run.
pub struct Comparison {
    options: Options,
    /// The rows measured so far.
    pub rows: Vec<Row>,
}

impl Comparison {
    /// Creates a comparison with no rows.
    pub fn new(options: Options) -> Self {
        let rows = Vec::new();
        Self { options, rows }
    }

    /// Returns `true` if the row `name` is to be run. With `--list`, prints the name instead.
    pub fn is_selected(&self, name: &str) -> bool {
        let filter = self.options.only.as_deref();
        let is_match =
            filter.is_none_or(|filter| filter.split('|').any(|text| name.contains(text)));
        if is_match && self.options.list {
            println!("{name}");
        }
        is_match && !self.options.list
    }

    /// Measures one workload. The first contender is vcore, and at least one peer follows.
    pub fn measure_row(&mut self, name: &str, unit: Unit, contenders: Vec<Contender<'_>>) {
        self.measure_rows([name], unit, contenders, |sample| [*sample]);
    }

    /// Measures one workload whose samples give a value for each of several rows, such as two
    /// percentiles of one histogram.
    pub fn measure_rows<T, const N: usize>(
        &mut self,
        names: [&str; N],
        unit: Unit,
        mut contenders: Vec<Contender<'_, T>>,
        get_values: impl Fn(&T) -> [f64; N],
    ) {
        if !names.map(|name| self.is_selected(name)).contains(&true) {
            return;
        }
        self.filter_contenders(&mut contenders);
        let duration = Duration::from_millis(self.options.millis);
        let mut values = vec![Vec::new(); contenders.len()];
        for index in interleave_runs(contenders.len(), self.options.rounds as usize) {
            values[index].push(get_values(&(contenders[index].measure)(duration)));
        }
        for (row_index, name) in names.into_iter().enumerate() {
            let scores = contenders.iter().zip(&values).map(|(contender, rounds)| {
                let samples = rounds.iter().map(|round| round[row_index]);
                Score::new(&contender.name, samples.collect())
            });
            self.add_row(name, unit, scores.collect());
        }
    }

    /// Applies `--solo` and `--peers`. A row that has none of `--peers` keeps all its contenders.
    fn filter_contenders<T>(&self, contenders: &mut Vec<Contender<'_, T>>) {
        let is_listed = |contender: &Contender<'_, T>| self.options.peers.contains(&contender.name);
        if let Some(solo) = &self.options.solo {
            contenders.retain(|contender| contender.name == *solo);
        } else if contenders[1..].iter().any(is_listed) {
            let peers = contenders.split_off(1);
            contenders.extend(peers.into_iter().filter(is_listed));
        }
    }

    fn add_row(&mut self, name: &str, unit: Unit, mut scores: Vec<Score>) {
        if self.options.solo.is_some() {
            for score in scores {
                println!("{name}: {} {}", score.name, unit.format_value(score.median));
            }
            return;
        }
        let ours = scores.remove(0);
        let get_sort_key = |peer: &Score| unit.compute_ratio(1.0, peer.median);
        scores.sort_by(|a, b| get_sort_key(a).total_cmp(&get_sort_key(b)));
        let rounds = ours.samples.iter().zip(&scores[0].samples);
        let ratios = Spread::from_samples(rounds.map(|(a, b)| unit.compute_ratio(*a, *b)));
        eprintln!("{name}: {:.2}x", ratios.median);
        self.rows.push(Row {
            name: name.to_owned(),
            unit,
            ours,
            peers: scores,
            ratio: ratios.median,
            spread: (ratios.min, ratios.max),
        });
    }

    /// Prints the rows as a Markdown table, and writes the `--json` file.
    ///
    /// # Errors
    /// The `--json` file cannot be written.
    pub fn print_report(&self) -> anyhow::Result<()> {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN);
        table.set_header(["Workload", "vcore", "Best peer", "Ratio", "Spread"]);
        for row in &self.rows {
            let best = &row.peers[0];
            table.add_row([
                row.name.clone(),
                row.unit.format_value(row.ours.median),
                format!("{} {}", best.name, row.unit.format_value(best.median)),
                format!("{:.2}x", row.ratio),
                format!("{:.2} to {:.2}", row.spread.0, row.spread.1),
            ]);
        }
        if !self.rows.is_empty() {
            println!("{table}");
        }
        if let Some(path) = &self.options.json {
            std::fs::write(path, serde_json::to_vec_pretty(&self.rows)?)?;
        }
        Ok(())
    }
}
