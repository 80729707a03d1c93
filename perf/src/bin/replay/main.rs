//! Times the `vcore` command as users run it: beside AccaSim, and at two history lengths.

mod workload;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use serde_json::Value;
use vcore_perf::compare::{Comparison, Contender, Options, Unit};
use wait4::Wait4;

use self::workload::{CORES, Format};

#[derive(Parser)]
struct Cli {
    /// The release build of the command
    #[arg(long, default_value = "target/release/vcore")]
    vcore: PathBuf,
    #[command(subcommand)]
    mode: Mode,
}

#[derive(Subcommand)]
enum Mode {
    /// Replay one SWF log with vcore and with AccaSim, and check that they agree
    Accasim {
        /// A Python that has accasim==1.1.3
        #[arg(long, default_value = "python3")]
        python: PathBuf,
        /// Jobs in the log
        #[arg(long, default_value_t = 28_000)]
        jobs: u32,
        #[command(flatten)]
        options: Options,
    },
    /// Measure time and memory for each job, on a history and on a tenth of it
    Scale {
        /// Jobs in the longer history
        #[arg(long, default_value_t = 10_000_000)]
        jobs: u32,
        /// Format of the history
        #[arg(long, default_value = "swf")]
        format: Format,
        /// What to run on it
        #[arg(long, value_delimiter = ',', default_value = "custom,sku")]
        tasks: Vec<Task>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Task {
    /// Replay under custom limits, where every job runs
    Custom,
    /// Replay on an F64, with smoothing and expiry
    Sku,
    /// The same, and write each job's outcome
    JobsOut,
    /// Plan
    Plan,
}

impl Task {
    fn format_arguments(self) -> String {
        match self {
            Self::Custom => format!("replay --ceiling {CORES} --queue-limit 65536 --expiry none"),
            Self::Sku => "replay --sku F64".to_owned(),
            Self::JobsOut => "replay --sku F64 --jobs-out outcomes.csv".to_owned(),
            Self::Plan => "plan".to_owned(),
        }
    }

    fn run_vcore(self, vcore: &Path, history: &Path) -> Result<Measurement> {
        let mut command = Command::new(vcore);
        command
            .args(self.format_arguments().split(' '))
            .arg("--json");
        command.current_dir(history.parent().context("the history path has no parent")?);
        Measurement::run_process(command.arg(history))
    }
}

/// One process, from its start to its exit.
struct Measurement {
    seconds: f64,
    cpu_seconds: f64,
    peak_bytes: u64,
    result: Value,
}

impl Measurement {
    fn run_process(command: &mut Command) -> Result<Self> {
        let start = Instant::now();
        let child = command.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
        let mut output = String::new();
        let mut stdout = child.stdout.take().context("no output")?;
        stdout.read_to_string(&mut output)?;
        let end = child.wait4()?;
        ensure!(end.status.success(), "{command:?} failed");
        Ok(Self {
            seconds: start.elapsed().as_secs_f64(),
            cpu_seconds: (end.rusage.utime + end.rusage.stime).as_secs_f64(),
            peak_bytes: end.rusage.maxrss,
            result: serde_json::from_str(&output)?,
        })
    }

    fn get_mean_wait(&self) -> f64 {
        self.result["wait_mean_s"].as_f64().unwrap_or(f64::NAN)
    }
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let vcore = cli.vcore.canonicalize();
    let vcore = vcore.context("build the command first: cargo build --release")?;
    let directory = tempfile::tempdir()?;
    let history = directory.path().join("history");
    match cli.mode {
        Mode::Accasim {
            python,
            jobs,
            options,
        } => {
            workload::write_history(&history, Format::Swf, jobs)?;
            compare_with_accasim(&vcore, &python, &history, jobs, options)
        }
        Mode::Scale {
            jobs,
            format,
            tasks,
        } => {
            println!("| Command | Jobs | Seconds | Cores used | ns a job | Bytes a job |");
            println!("|---|---|---|---|---|---|");
            [jobs / 10, jobs].into_iter().try_for_each(|jobs| {
                workload::write_history(&history, format, jobs)?;
                let measure = |task: &Task| print_scale(*task, &vcore, &history, jobs);
                tasks.iter().try_for_each(measure)
            })
        }
    }
}

fn compare_with_accasim(
    vcore: &Path,
    python: &Path,
    log: &Path,
    jobs: u32,
    options: Options,
) -> Result<()> {
    let wait = Task::Custom.run_vcore(vcore, log)?.get_mean_wait();
    eprintln!("mean wait: {wait:.2} s");
    let compute_rate = |run: Result<Measurement>| {
        let run = run.expect("a replay failed");
        let other = run.get_mean_wait();
        assert!(
            (other - wait).abs() < 0.01,
            "mean waits of {wait} and {other}"
        );
        f64::from(jobs) / run.seconds
    };
    let mut accasim = Command::new(python);
    accasim.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/accasim_fifo.py"));
    accasim.arg(log).arg(CORES.to_string());
    let contenders = vec![
        Contender::new("vcore", |_| {
            compute_rate(Task::Custom.run_vcore(vcore, log))
        }),
        Contender::new("AccaSim", |_| {
            compute_rate(Measurement::run_process(&mut accasim))
        }),
    ];
    let mut comparison = Comparison::new(options);
    let name = format!("replay {jobs} jobs, whole process");
    comparison.measure_row(&name, Unit::PerSecond, contenders);
    comparison.print_report()
}

fn print_scale(task: Task, vcore: &Path, history: &Path, jobs: u32) -> Result<()> {
    let run = task.run_vcore(vcore, history)?;
    ensure!(run.result["jobs"] == jobs, "not every job was replayed");
    println!(
        "| `{}` | {jobs} | {:.2} | {:.1} | {:.0} | {:.0} |",
        task.format_arguments(),
        run.seconds,
        run.cpu_seconds / run.seconds,
        run.seconds * 1e9 / f64::from(jobs),
        run.peak_bytes as f64 / f64::from(jobs),
    );
    Ok(())
}
