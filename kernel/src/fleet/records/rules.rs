//! The fleet's workspace rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fabric::{Capacity, SetupError, WorkspaceRules};
use crate::fleet::error::FleetError;
use crate::fleet::etcd::{EtcdClient, Key};

/// etcd rejects a request above 1.5 MiB by default.
const MAX_JSON_BYTES: usize = 1 << 20;

/// The value of `Key::Rules`. An absent key equals the default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredRules {
    #[serde(rename = "default")]
    default_rules: WorkspaceRules,
    workspaces: BTreeMap<String, WorkspaceRules>,
}

/// The rules to replace.
#[derive(Default, PartialEq)]
pub struct RulesChange {
    pub default_rules: Option<WorkspaceRules>,
    /// `None` returns a workspace to the default rules.
    pub workspaces: BTreeMap<String, Option<WorkspaceRules>>,
}

impl StoredRules {
    pub fn from_capacity(capacity: &Capacity) -> Self {
        Self {
            default_rules: capacity.get_default_workspace_rules(),
            workspaces: capacity.get_configured_workspaces(),
        }
    }

    /// Stores the result of `edit`, and returns it with its revision. If the stored value is absent or
    /// damaged, `edit` receives `fallback`.
    pub async fn commit_edit(
        client: &EtcdClient,
        fallback: &Self,
        edit: impl Fn(&mut Self),
    ) -> Result<(Self, i64), FleetError> {
        // A retry means that another edit was committed.
        loop {
            let entry = client.read_entry(Key::Rules).await?;
            let revision = entry.as_ref().map_or(0, |entry| entry.revision);
            let stored = entry.and_then(|entry| entry.parse_or_log::<Self>());
            let old = stored.as_ref().unwrap_or(fallback);
            let mut new = old.clone();
            edit(&mut new);
            if new == *old && (revision > 0 || new == Self::default()) {
                return Ok((new, revision));
            }
            new.check_size()?;
            if let Some(revision) = client.put_if_unchanged(Key::Rules, revision, &new).await? {
                return Ok((new, revision));
            }
        }
    }

    fn check_size(&self) -> Result<(), FleetError> {
        let json = serde_json::to_vec(self).expect("the keys are strings");
        if json.len() > MAX_JSON_BYTES {
            return Err(FleetError::Invalid(format!(
                "the rules of {} workspaces take {} bytes of JSON; a fleet stores at most {MAX_JSON_BYTES}",
                self.workspaces.len(),
                json.len()
            )));
        }
        Ok(())
    }

    /// Adds the rules that `other` sets and this does not.
    pub fn add_missing_rules(&mut self, other: &Self) {
        if self.default_rules == WorkspaceRules::default() {
            self.default_rules = other.default_rules;
        }
        for (name, rules) in &other.workspaces {
            self.workspaces.entry(name.clone()).or_insert(*rules);
        }
    }

    pub fn apply_change(&mut self, change: &RulesChange) {
        self.default_rules = change.default_rules.unwrap_or(self.default_rules);
        for (name, rules) in &change.workspaces {
            match rules {
                Some(rules) => self.workspaces.insert(name.clone(), *rules),
                None => self.workspaces.remove(name),
            };
        }
    }

    /// The change that turns these rules into `new`.
    pub fn compute_change(&self, new: &Self) -> RulesChange {
        let names = self.workspaces.keys().chain(new.workspaces.keys());
        RulesChange {
            default_rules: Some(new.default_rules).filter(|rules| *rules != self.default_rules),
            workspaces: names
                .filter(|name| self.workspaces.get(*name) != new.workspaces.get(*name))
                .map(|name| (name.clone(), new.workspaces.get(name).copied()))
                .collect(),
        }
    }
}

impl RulesChange {
    /// Applies every rule that `capacity` accepts, and returns the first error.
    pub fn apply_to(&self, capacity: &Capacity) -> Result<(), SetupError> {
        let default_result = (self.default_rules)
            .map_or(Ok(()), |rules| capacity.set_default_workspace_rules(rules));
        (self.workspaces.iter())
            .map(|(name, rules)| capacity.set_workspace_rules(name, *rules))
            .fold(default_result, Result::and)
    }
}
