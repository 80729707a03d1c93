//! Fabric's operation names: which trigger each has, and whether it runs on Spark.

use foldhash::HashMap;
use vcore::fabric::Trigger;

const MAX_CACHED_NAMES: usize = 64;

/// Keywords of an `operationName`, a `jobType` or an `itemType`, in order of precedence.
const TRIGGER_KEYWORDS: [(&str, Trigger); 11] = [
    ("pipeline", Trigger::Pipeline),
    ("schedule", Trigger::Scheduler),
    ("maintenance", Trigger::Maintenance),
    ("spark job", Trigger::JobDefinition),
    ("sparkjob", Trigger::JobDefinition),
    ("batch", Trigger::JobDefinition),
    ("materialized lake", Trigger::Scheduler),
    ("lakehouse", Trigger::Lakehouse),
    ("notebook", Trigger::Notebook),
    ("session", Trigger::INTERACTIVE),
    ("manual", Trigger::INTERACTIVE),
];

/// Keywords of the operations in a Capacity Metrics export that run on Spark.
const SPARK_KEYWORDS: [&str; 5] = [
    "spark",
    "notebook",
    "livy",
    "lakehouse",
    "materialized lake",
];

/// Parses triggers and caches the results, because a file has few distinct names.
#[derive(Default)]
pub struct TriggerParser {
    cache: HashMap<String, Option<Trigger>>,
}

impl TriggerParser {
    /// Parses a trigger's name, `interactive`, `background` or an operation name.
    pub fn parse_trigger(&mut self, text: &str) -> Option<Trigger> {
        if let Some(&trigger) = self.cache.get(text) {
            return trigger;
        }
        let trigger = find_trigger(text);
        if self.cache.len() < MAX_CACHED_NAMES {
            self.cache.insert(text.to_owned(), trigger);
        }
        trigger
    }
}

fn find_trigger(text: &str) -> Option<Trigger> {
    let lowercase = text.to_lowercase();
    match lowercase.as_str() {
        "" => None,
        name if !name.ends_with(" run")
            && let Ok(trigger) = name.parse() =>
        {
            Some(trigger)
        }
        name => {
            let mut keywords = TRIGGER_KEYWORDS.into_iter();
            keywords.find_map(|(keyword, trigger)| name.contains(keyword).then_some(trigger))
        }
    }
}

pub fn is_spark_operation(name: &str) -> bool {
    let name = name.to_lowercase();
    !name.starts_with("onelake") && SPARK_KEYWORDS.iter().any(|keyword| name.contains(keyword))
}
