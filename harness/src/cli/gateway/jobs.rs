//! `vcore jobs` and `vcore cancel`.

use std::fmt::Write;

use console::Term;
use http::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::time::MissedTickBehavior;
use vcore::fabric::JobId;
use vcore_gateway::admin::JobRow;
use vcore_gateway::config::Timeout;

use super::admin_client::{AdminClient, escape_text};
use super::args::AdminArgs;
use crate::report::format::{format_count, format_seconds};
use crate::report::{Table, print_to_stderr, print_to_stdout};

const BAR_WIDTH: u64 = 30;
/// The lines of a frame that are not jobs, and the cursor's line.
const FRAME_OVERHEAD_LINES: usize = 7;

#[derive(clap::Args)]
pub struct JobsArgs {
    #[command(flatten)]
    admin: AdminArgs,
    /// Print JSON instead of a table; with --watch, one object per line
    #[arg(long)]
    json: bool,
    /// Show the cores, the queue and the jobs until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "watch")]
    interval: Timeout,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    /// The job's id, as `vcore jobs` lists it
    id: JobId,
    #[command(flatten)]
    admin: AdminArgs,
}

/// One update of `--watch`: fields of `GET /limits`, and `GET /jobs`.
#[derive(Serialize, Deserialize)]
struct Frame {
    in_use: u32,
    ceiling: u32,
    queued: u32,
    queue_limit: u32,
    #[serde(default)]
    jobs: Vec<JobRow>,
}

pub async fn list_jobs(args: JobsArgs) -> anyhow::Result<()> {
    let client = AdminClient::new(&args.admin)?;
    if args.watch {
        return watch_jobs(&client, &args).await;
    }
    let jobs: Vec<JobRow> = client.send_request(Method::GET, "/jobs").await?;
    Ok(print_to_stdout(match args.json {
        true => escape_json(&serde_json::to_string_pretty(&jobs)?),
        false => format_jobs(&jobs, usize::MAX),
    })?)
}

pub async fn cancel_job(args: CancelArgs) -> anyhow::Result<()> {
    let (client, path) = (AdminClient::new(&args.admin)?, format!("/jobs/{}", args.id));
    let IgnoredAny = client.send_request(Method::DELETE, &path).await?;
    Ok(print_to_stdout(format_args!("Cancelled job {}.", args.id))?)
}

/// Fails if the first update fails. Later errors are shown, so that it outlasts a restart.
async fn watch_jobs(client: &AdminClient, args: &JobsArgs) -> anyhow::Result<()> {
    let terminal = Some(Term::stdout()).filter(|terminal| terminal.is_term() && !args.json);
    let mut interval = tokio::time::interval(args.interval.get());
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval.tick().await;
    let mut update = Ok(fetch_frame(client).await?);
    loop {
        let mut max_rows = usize::MAX;
        if let Some(terminal) = &terminal {
            terminal.clear_screen()?;
            max_rows = usize::from(terminal.size().0).saturating_sub(FRAME_OVERHEAD_LINES);
        }
        match update {
            Ok(frame) if args.json => {
                print_to_stdout(escape_json(&serde_json::to_string(&frame)?))?
            }
            Ok(frame) => print_to_stdout(format_frame(&frame, max_rows))?,
            Err(error) => print_to_stderr(format_args!("error: {error:#}")),
        }
        interval.tick().await;
        update = fetch_frame(client).await;
    }
}

async fn fetch_frame(client: &AdminClient) -> anyhow::Result<Frame> {
    let mut frame: Frame = client.send_request(Method::GET, "/limits").await?;
    frame.jobs = client.send_request(Method::GET, "/jobs").await?;
    Ok(frame)
}

fn format_frame(frame: &Frame, max_rows: usize) -> String {
    format!(
        "Cores  {}\nQueue  {}\n\n{}",
        format_bar(frame.in_use, frame.ceiling),
        format_bar(frame.queued, frame.queue_limit),
        format_jobs(&frame.jobs, max_rows),
    )
}

/// `used` exceeds `limit` while jobs drain after a decrease.
fn format_bar(used: u32, limit: u32) -> String {
    let filled_width = (u64::from(used) * BAR_WIDTH).div_ceil(limit.max(1).into());
    let bar: String = (0..BAR_WIDTH)
        .map(|column| if column < filled_width { '█' } else { '░' })
        .collect();
    format!("{bar}  {} of {}", format_count(used), format_count(limit))
}

fn format_jobs(jobs: &[JobRow], max_rows: usize) -> String {
    if jobs.is_empty() {
        return "No job is running or queued.".to_owned();
    }
    let headings = [
        "Id",
        "State",
        "Workspace",
        "Trigger",
        "Priority",
        "Cores",
        "Age",
    ];
    let has_livy = jobs
        .iter()
        .any(|job| job.livy_id.is_some() || job.name.is_some());
    let livy_column_count = if has_livy { 2 } else { 0 };
    let headings = headings
        .into_iter()
        .chain(["Livy id", "Name"].into_iter().take(livy_column_count));
    let mut table = [1, 2, 3, 4, 7, 8]
        .into_iter()
        .fold(Table::new(headings), Table::with_text_column);
    for job in jobs.iter().take(max_rows) {
        let state = match job.queue_position {
            Some(position) => format!("{} ({position})", job.state),
            None => job.state.clone(),
        };
        let (cores, age) = (format_count(job.cores), format_seconds(job.age_seconds));
        let priority = job.priority.to_string();
        let cells = [
            &job.id,
            &state,
            &job.workspace,
            &job.trigger,
            &priority,
            &cores,
            &age,
        ];
        let livy_cells = [&job.livy_id, &job.name].map(|cell| cell.as_deref().unwrap_or(""));
        let cells = cells
            .into_iter()
            .map(String::as_str)
            .chain(livy_cells.into_iter().take(livy_column_count));
        table.add_row(cells.map(escape_text));
    }
    match jobs.len().saturating_sub(max_rows) {
        0 => table.to_string(),
        hidden_count => format!("{table}\nand {hidden_count} more"),
    }
}

/// Writes DEL and every non-ASCII character as `\uXXXX`. serde_json escapes only C0 controls.
fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte.into()),
            _ => write!(escaped, "\\u{unit:04x}").expect("writing to a String cannot fail"),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKSPACE: &str = "é\u{202e}b\u{9b}2J😀";

    fn create_jobs(count: usize) -> Vec<JobRow> {
        let job = serde_json::json!({
            "id": "1", "state": "queued", "place": 1, "cores": 2, "priority": "normal",
            "trigger": "pipeline", "workspace": WORKSPACE, "age_s": 0.5,
        });
        vec![serde_json::from_value(job).unwrap(); count]
    }

    #[test]
    fn format_jobs_escapes_terminal_controls() {
        assert!(format_jobs(&create_jobs(1), 9).contains(r"é\u{202e}b\u{9b}2J😀"));
    }

    #[test]
    fn escape_json_is_ascii_and_round_trips() {
        let json = escape_json(&serde_json::to_string(WORKSPACE).unwrap());
        assert!(json.is_ascii());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), WORKSPACE);
    }

    #[test]
    fn format_frame_with_many_jobs_fits_terminal() {
        let frame = Frame {
            in_use: 9,
            ceiling: 0,
            queued: 50,
            queue_limit: 100,
            jobs: create_jobs(50),
        };
        let text = format_frame(&frame, 24 - FRAME_OVERHEAD_LINES);
        assert_eq!(text.lines().count(), 23);
        assert_eq!(text.matches('█').count(), 30 + 15);
        assert!(text.ends_with("and 33 more"));
    }
}
