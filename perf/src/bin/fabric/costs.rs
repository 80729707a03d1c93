//! What each of `Capacity`'s other calls costs on one thread, at two sizes where size could matter.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use comfy_table::Table;
use vcore::ManualClock;
use vcore::fabric::{Capacity, Limits, Sku, Trigger};

use crate::workloads::create_names;

const SAMPLE_DURATION: Duration = Duration::from_millis(100);

struct Costs(Table);

impl Costs {
    fn measure_call<T>(&mut self, name: &str, mut call: impl FnMut() -> T) {
        let (start, mut calls) = (Instant::now(), 0u32);
        while start.elapsed() < SAMPLE_DURATION {
            let batch = 1 + calls / 8;
            (0..batch).for_each(|_| drop(black_box(call())));
            calls += batch;
        }
        let mean_time = start.elapsed() / calls;
        self.0
            .add_row([name.to_owned(), format!("{mean_time:.1?}")]);
    }

    fn measure_job_calls(&mut self) -> Result<()> {
        let f64 = Capacity::new(Sku::F64)?;
        let mut job = f64.submit(Trigger::Pipeline, f64.starter_pool()?)?.wait()?;
        self.measure_call("scale up and down", || (job.scale_up(1), job.scale_down(1)));
        self.measure_call("submit, cancel by id and release", || {
            let job = f64.submit(Trigger::Pipeline, 8);
            job.map(|job| f64.cancel(job.id()))
        });
        drop(job);
        let mut blocker = f64.submit(Trigger::Pipeline, 384);
        self.measure_call("refuse", || f64.submit(Trigger::Notebook, 8));
        self.measure_call("queue and drop", || f64.submit(Trigger::Pipeline, 8));
        self.measure_call("queue, grant and release", || {
            let next = f64.submit(Trigger::Pipeline, 384);
            drop(std::mem::replace(&mut blocker, next));
        });
        drop(blocker);
        let mut skus = [Sku::F128, Sku::F64].into_iter().cycle();
        self.measure_call("change the SKU", || skus.next().map(|sku| f64.set_sku(sku)));
        self.measure_call("build a capacity", || Capacity::new(Sku::F2048));
        Ok(())
    }

    fn measure_idle_gaps(&mut self) -> Result<()> {
        for (gap, seconds) in [("30 seconds", 30), ("an hour", 3600), ("two days", 172_800)] {
            // The fastest of these would exhaust a clock in one sample.
            let start = || {
                let clock = ManualClock::new();
                let builder = Capacity::builder(Sku::F64).clock(&clock);
                builder.build().map(|f64| (f64, clock))
            };
            let mut fixture = start()?;
            self.measure_call(&format!("a short job, then {gap} idle"), || {
                let (f64, clock) = &fixture;
                let job = f64.submit(Trigger::Pipeline, 8);
                clock.advance(Duration::from_secs(1));
                drop(job);
                clock.advance(Duration::from_secs(seconds));
                if clock.now() > Duration::from_hours(100 * 365 * 24) {
                    fixture = start().expect("it was built before");
                }
            });
        }
        Ok(())
    }

    fn measure_lookups(&mut self) -> Result<()> {
        for workspace_count in [100, 10_000, 1_000_000] {
            let (capacity, names) = (Capacity::new(Sku::F64)?, create_names(workspace_count));
            for name in &names {
                capacity.workspace(name)?;
            }
            let mut rng = fastrand::Rng::with_seed(0);
            self.measure_call(
                &format!("find a random one of {workspace_count} workspaces"),
                || capacity.find_workspace(&names[rng.usize(..names.len())]),
            );
        }
        Ok(())
    }

    fn measure_readers(&mut self, size: u32) -> Result<()> {
        let capacity = Capacity::new(Limits::autoscale(size))?;
        let mut jobs = Vec::new();
        for number in 0..size {
            let workspace = capacity.workspace(&format!("team {}", number / 10))?;
            jobs.push(workspace.submit(Trigger::Pipeline, 1)?);
        }
        let workspaces = size / 10;
        self.measure_call(&format!("list {size} jobs"), || capacity.jobs());
        self.measure_call(&format!("usage of each of {workspaces} workspaces"), || {
            capacity.get_usage_by_workspace()
        });
        Ok(())
    }
}

pub fn measure_costs() -> Result<Table> {
    let mut costs = Costs(Table::new());
    costs.0.load_style(comfy_table::presets::ASCII_MARKDOWN);
    costs.0.set_header(["Call", "Time"]);
    costs.measure_job_calls()?;
    costs.measure_idle_gaps()?;
    costs.measure_readers(1000)?;
    costs.measure_readers(10_000)?;
    costs.measure_lookups()?;
    Ok(costs.0)
}
