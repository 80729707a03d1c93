//! The paths and responses of Apache Livy's and Microsoft Fabric's REST APIs.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::routing::path::normalize_path;

const TERMINAL_STATES: [&str; 7] = [
    "success",
    "dead",
    "killed",
    "error",
    "failed",
    "cancelled",
    "expired",
];
/// In these states, Fabric can end a job without changing the state that its list shows.
const PENDING_STATES: [&str; 4] = ["not_started", "not_submitted", "submitting", "unknown"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Batch,
    Session,
    HighConcurrencySession,
}

impl JobKind {
    fn from_segment(segment: &str) -> Option<Self> {
        match &*segment.to_ascii_lowercase() {
            "batches" => Some(Self::Batch),
            "sessions" => Some(Self::Session),
            "highconcurrencysessions" => Some(Self::HighConcurrencySession),
            _ => None,
        }
    }
}

/// A path such as `/batches`, within which ids are unique.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collection {
    pub path: String,
    pub kind: JobKind,
}

impl Collection {
    /// Fabric accepts a path in any letter case.
    pub fn to_key(&self) -> String {
        self.path.to_ascii_lowercase()
    }

    /// Splits `path` into its collection and the segments after it.
    pub fn split_path(path: &str) -> Option<(Self, Vec<&str>)> {
        let mut segments: Vec<&str> = path.split('/').filter(|text| !text.is_empty()).collect();
        let (index, kind) = (segments.iter().enumerate())
            .find_map(|(index, segment)| Some((index, JobKind::from_segment(segment)?)))?;
        let rest = segments.split_off(index + 1);
        let path = format!("/{}", segments.join("/"));
        Some((Self { path, kind }, rest))
    }
}

/// Returns `true` if an upstream could treat a `POST` to `path` as a create request.
pub fn could_be_collection(path: &str) -> bool {
    let ends_in_collection = |path: &str| {
        normalize_path(path).map_or(true, |path| {
            (path.rsplit('/').next()).is_some_and(|last| JobKind::from_segment(last).is_some())
        })
    };
    // Jetty strips parameters before it decodes.
    let names: Vec<&str> = path
        .split('/')
        .filter_map(|text| text.split(';').next())
        .collect();
    ends_in_collection(path) || ends_in_collection(&names.join("/"))
}

/// What a response says about one job.
#[derive(Clone, Debug)]
pub struct JobStatus {
    pub id: String,
    pub name: Option<String>,
    /// The Spark application, which high-concurrency sessions can share.
    pub application_id: Option<String>,
    /// In lower case. A terminal state takes precedence over the other state fields.
    pub state: Option<String>,
}

impl JobStatus {
    /// Returns `None` without an id that is safe to put in a path.
    pub fn from_json(json: &Value, kind: JobKind) -> Option<Self> {
        let id = match &json["id"] {
            Value::Number(number) => number.to_string(),
            other => other.as_str()?.to_owned(),
        };
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        if id.is_empty() || !id.bytes().all(is_safe) {
            return None;
        }
        let get_text = |value: &Value| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(String::from)
        };
        let states = [
            &json["state"],
            &json["livyState"],
            &json["fabricBatchStateInfo"]["state"],
            &json["fabricSessionStateInfo"]["state"],
        ];
        let states = states.into_iter().filter_map(get_text);
        let states = states.map(|state| state.to_ascii_lowercase());
        Some(Self {
            id,
            name: json["name"].as_str().and_then(truncate_name),
            application_id: get_text(match kind {
                JobKind::HighConcurrencySession => &json["sessionId"],
                _ => &json["appId"],
            }),
            state: states.min_by_key(|state| !TERMINAL_STATES.contains(&state.as_str())),
        })
    }

    pub fn get_terminal_state(&self) -> Option<&str> {
        (self.state.as_deref()).filter(|state| TERMINAL_STATES.contains(state))
    }

    /// Returns `true` if only a request for this one job shows whether it has ended.
    pub fn is_inconclusive(&self) -> bool {
        !is_apache_id(&self.id)
            && (self.state.as_deref()).is_none_or(|state| PENDING_STATES.contains(&state))
    }
}

/// Apache Livy's ids are integers, which restart with the server. Fabric's are UUIDs.
pub fn is_apache_id(id: &str) -> bool {
    id.bytes().all(|byte| byte.is_ascii_digit())
}

/// Limits a name, so that a job fits in a fleet's job record. Returns `None` if it is empty.
pub fn truncate_name(name: &str) -> Option<String> {
    const MAX_NAME_BYTES: usize = 128;
    (!name.is_empty()).then(|| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
}
