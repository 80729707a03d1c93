//! The `stress` command.

mod args;
mod values;

use crate::report::{self, OutputFile};
use crate::stress::{Baseline, IntervalLog, Plan, Report, Summary, run_benchmark};
use args::StressArgs;

/// A stress command and its arguments.
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Drive millions of jobs through vcore and other limiters, time them and audit every outcome
    Stress(StressArgs),
}

pub(super) fn run_command(Command::Stress(args): Command) -> anyhow::Result<()> {
    let plan = args.create_plan()?;
    let read_baseline = |path| Baseline::read_file(path, &plan, args.tolerance);
    let baseline = args.baseline.as_deref().map(read_baseline).transpose()?;
    let (page_file, log_file) = args.create_output_files()?;

    let (summaries, log_result) = run_with_log(&plan, log_file)?;
    let results = Report::new(&plan, summaries, baseline.as_ref());
    let print_result = if args.json {
        report::print_json(&results.to_json())
    } else {
        report::print_to_stdout(results.render_text())
    };
    if let Some(file) = page_file {
        results.render_page()?.save(file)?;
    }
    // A closed pipe counts as success, so its error must not hide another.
    results.check_success()?;
    log_result?;
    Ok(print_result?)
}

/// Returns the summaries and the result of writing the log, whose failure does not discard them.
fn run_with_log(
    plan: &Plan,
    log_file: Option<OutputFile>,
) -> anyhow::Result<(Vec<Summary>, anyhow::Result<()>)> {
    let Some(log_file) = log_file else {
        return Ok((run_benchmark(plan, None)?, Ok(())));
    };
    let mut run_result = None;
    let log_result = log_file.write(|file| {
        let mut log = IntervalLog::new(file)?;
        run_result = Some(run_benchmark(plan, Some(&mut log)));
        log.finish_log()
    });
    match run_result {
        Some(summaries) => Ok((summaries?, log_result)),
        None => log_result.map(|()| (Vec::new(), Ok(()))),
    }
}
