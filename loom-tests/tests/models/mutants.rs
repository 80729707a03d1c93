//! Weakens each memory ordering of the kernel by one step, and requires a model to fail.
//!
//! The test runs this binary again for each mutant, so no mutant needs a build. An ordering is
//! skipped if the comment above its statement says `Not model-checked:` and gives the reason. If
//! that names an ordering that "would do", only the mutant with that ordering is skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::Ordering;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs};

/// Holds the name of the active mutant, or `LIST_MUTANTS`.
const MUTANT_VARIABLE: &str = "VCORE_MUTANT";
/// Makes each test print the mutants whose code it executes.
const LIST_MUTANTS: &str = "list";
const LISTING_PREFIX: &str = "mutant: ";
/// Restricts the run to the mutants whose names contain this variable's value.
const FILTER_VARIABLE: &str = "VCORE_MUTANT_FILTER";
/// Limits each mutant to the tests that together take this variable's number of seconds.
const BUDGET_VARIABLE: &str = "VCORE_MUTANT_SECONDS";
/// These test the checker itself.
const EXCLUDED_TESTS: [&str; 3] = ["litmus::", "mutants::", "embedder::dropped_permit"];
const EXEMPTION: &str = "Not model-checked:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Load,
    FailedExchange,
    Store,
    Update,
    Fence,
}

/// Returns `ordering`, or a weaker one if the caller is the active mutant.
#[track_caller]
#[inline]
pub(crate) fn mutate_ordering(access: Access, ordering: Ordering) -> Ordering {
    static MUTANT: LazyLock<Option<String>> = LazyLock::new(|| env::var(MUTANT_VARIABLE).ok());
    match &*MUTANT {
        Some(mutant) => select_ordering(mutant, Location::caller(), access, ordering),
        None => ordering,
    }
}

fn select_ordering(
    mutant: &str,
    location: &'static Location<'static>,
    access: Access,
    ordering: Ordering,
) -> Ordering {
    static SELECTIONS: Mutex<BTreeMap<(usize, Access), Ordering>> = Mutex::new(BTreeMap::new());
    let select_once = || {
        let Some((_, file)) = location.file().split_once("kernel/src/") else {
            return ordering;
        };
        let is_selected = |weaker: &Ordering| {
            let name = format!(
                "{file}:{} {access:?} {ordering:?} -> {weaker:?}",
                location.line()
            );
            if mutant == LIST_MUTANTS {
                println!("\n{LISTING_PREFIX}{name}");
            }
            name == mutant
        };
        list_weaker_orderings(access, ordering)
            .iter()
            .copied()
            .find(is_selected)
            .unwrap_or(ordering)
    };
    let key = (std::ptr::from_ref(location).addr(), access);
    *SELECTIONS
        .lock()
        .unwrap()
        .entry(key)
        .or_insert_with(select_once)
}

fn list_weaker_orderings(access: Access, ordering: Ordering) -> &'static [Ordering] {
    match (access, ordering) {
        (_, Ordering::Relaxed) => &[],
        // In loom it reads the newest value, so `SeqCst` cannot be told from `Acquire`.
        (Access::FailedExchange, Ordering::SeqCst) => &[],
        (Access::Load, Ordering::SeqCst) => &[Ordering::Acquire],
        (Access::Store, Ordering::SeqCst) => &[Ordering::Release],
        (Access::Update, Ordering::SeqCst) => &[Ordering::AcqRel],
        (Access::Update, Ordering::AcqRel) => &[Ordering::Acquire, Ordering::Release],
        _ => &[Ordering::Relaxed],
    }
}

fn run_self(mutant: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(arguments)
        .env(MUTANT_VARIABLE, mutant)
        .env("RUST_BACKTRACE", "0");
    command.output().unwrap()
}

struct Test {
    name: String,
    duration: Duration,
    executed_mutants: BTreeSet<String>,
    catch_count: u32,
}

/// Runs each test with no mutant.
fn measure_tests() -> Vec<Test> {
    let listing = String::from_utf8(run_self("", &["--list", "--format=terse"]).stdout).unwrap();
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    let measure_test = |name: &str| {
        let start = Instant::now();
        let output = run_self(LIST_MUTANTS, &["--exact", "--nocapture", name]);
        assert!(output.status.success(), "{name} fails with no mutant");
        let stdout = String::from_utf8(output.stdout).unwrap();
        let mutants = stdout
            .lines()
            .filter_map(|line| line.strip_prefix(LISTING_PREFIX));
        Test {
            name: name.to_owned(),
            duration: start.elapsed(),
            executed_mutants: mutants.map(str::to_owned).collect(),
            catch_count: 0,
        }
    };
    let is_included = |name: &&str| !EXCLUDED_TESTS.iter().any(|prefix| name.starts_with(prefix));
    names.filter(is_included).map(measure_test).collect()
}

fn is_exempt(mutant: &str) -> bool {
    let (file, line) = mutant.split(' ').next().unwrap().split_once(':').unwrap();
    let weaker = mutant.rsplit(' ').next().unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../kernel/src")
        .join(file);
    let source = fs::read_to_string(path).unwrap();
    let lines_above: Vec<&str> = source
        .lines()
        .take(line.parse::<usize>().unwrap() - 1)
        .collect();
    let is_same_statement = |line: &&str| line.contains("//") || !line.ends_with([';', '{', '}']);
    lines_above
        .into_iter()
        .rev()
        .take_while(is_same_statement)
        .filter(|line| line.contains(EXEMPTION))
        .any(|line| !line.contains("would do") || line.contains(&format!("`{weaker}` would do")))
}

#[test]
#[ignore = "runs the models once for each mutant"]
fn every_weakened_ordering_fails_a_model() {
    let mut tests = measure_tests();
    let filter = env::var(FILTER_VARIABLE).unwrap_or_default();
    let mut mutants: BTreeSet<String> = tests
        .iter()
        .flat_map(|test| test.executed_mutants.clone())
        .collect();
    mutants.retain(|mutant| mutant.contains(&filter));
    assert!(
        !mutants.is_empty(),
        "no mutant matches {FILTER_VARIABLE} {filter:?}"
    );
    let parse_seconds = |value: String| Duration::from_secs(value.parse().expect(BUDGET_VARIABLE));
    let budget = env::var(BUDGET_VARIABLE).map_or(Duration::MAX, parse_seconds);
    let mut missed_mutants = Vec::new();
    for mutant in &mutants {
        if is_exempt(mutant) {
            println!("{mutant}: exempt");
            continue;
        }
        // The tests that have caught the most for their cost go first.
        tests.sort_by_key(|test| test.duration / (1 + test.catch_count));
        let mut remaining_budget = budget;
        let mut covering_tests = tests.iter_mut().filter(|test| {
            let is_selected =
                test.executed_mutants.contains(mutant) && test.duration <= remaining_budget;
            if is_selected {
                remaining_budget -= test.duration;
            }
            is_selected
        });
        match covering_tests
            .find(|test| !run_self(mutant, &["--exact", &test.name]).status.success())
        {
            Some(test) => {
                test.catch_count += 1;
                println!("{mutant}: caught by {}", test.name);
            }
            None => {
                println!("{mutant}: MISSED");
                missed_mutants.push(mutant);
            }
        }
    }
    assert!(
        missed_mutants.is_empty(),
        "no model fails with {missed_mutants:#?}"
    );
}
