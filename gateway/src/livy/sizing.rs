//! Computes a job's cores from its create request.

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use serde_json::Value;

use super::protocol::truncate_name;
use crate::routing::SparkDefaults;

const DYNAMIC_ALLOCATION: &str = "spark.dynamicAllocation.enabled";
const MAX_EXECUTORS: &str = "spark.dynamicAllocation.maxExecutors";

pub struct CreateRequest {
    pub cores: u32,
    pub name: Option<String>,
    /// High-concurrency sessions with one tag share an application.
    pub session_tag: Option<String>,
    /// The body to forward.
    pub body: Bytes,
}

impl CreateRequest {
    /// Under dynamic allocation this reserves the maximum, because a proxy cannot deny a scale-up.
    /// If the request has no maximum, one is added to the body.
    pub fn parse(mut body: Bytes, defaults: &SparkDefaults) -> anyhow::Result<Self> {
        let mut json: Value =
            serde_json::from_slice(&body).context("the body is not valid JSON")?;
        ensure!(json.is_object(), "the body must be a JSON object");
        let conf = &json["conf"];
        ensure!(
            conf.is_object() || conf.is_null(),
            "`conf` must be a JSON object"
        );
        let read_setting = |field: &str, key: &str| {
            anyhow::Ok(parse_count(&json, field)?.or(parse_count(conf, key)?))
        };
        let driver_cores = read_setting("driverCores", "spark.driver.cores")?;
        let executor_cores = read_setting("executorCores", "spark.executor.cores")?;
        let mut executor_count = read_setting("numExecutors", "spark.executor.instances")?;
        ensure!(
            driver_cores != Some(0) && executor_cores != Some(0),
            "`driverCores` and `executorCores` must be at least 1"
        );

        if is_dynamic(conf)? {
            let initial_count = executor_count
                .max(parse_count(conf, "spark.dynamicAllocation.minExecutors")?)
                .max(parse_count(
                    conf,
                    "spark.dynamicAllocation.initialExecutors",
                )?)
                .unwrap_or(0);
            let requested_max = parse_count(conf, MAX_EXECUTORS)?;
            let max_count = (requested_max.or(defaults.max_executors))
                .unwrap_or(defaults.executor_count.max(1))
                .max(initial_count);
            executor_count = Some(max_count);
            if requested_max.is_none() {
                json["conf"][MAX_EXECUTORS] = max_count.to_string().into();
                body = serde_json::to_vec(&json)?.into();
            }
        }
        Ok(Self {
            cores: defaults.compute_cores(driver_cores, executor_cores, executor_count),
            name: json["name"].as_str().and_then(truncate_name),
            session_tag: json["sessionTag"].as_str().and_then(truncate_name),
            body,
        })
    }
}

fn parse_count(object: &Value, key: &str) -> anyhow::Result<Option<u32>> {
    let count = match &object[key] {
        Value::Null => return Ok(None),
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_u64().and_then(|count| count.try_into().ok()),
    };
    let describe_error = || format!("`{key}` must be an integer from 0 to {}", u32::MAX);
    count.map(Some).with_context(describe_error)
}

fn is_dynamic(conf: &Value) -> anyhow::Result<bool> {
    Ok(match &conf[DYNAMIC_ALLOCATION] {
        Value::Null => false,
        Value::Bool(is_enabled) => *is_enabled,
        Value::String(text) if let Ok(flag) = text.trim().to_ascii_lowercase().parse() => flag,
        _ => bail!("`{DYNAMIC_ALLOCATION}` must be true or false"),
    })
}
