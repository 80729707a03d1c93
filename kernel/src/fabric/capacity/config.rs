//! The TOML configuration of a capacity.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::builder::CapacityBuilder;
use super::handle::Capacity;
use super::toml_file::{ConfigFileError, parse_toml, read_toml};
use crate::QueuePolicy;
use crate::fabric::billing::Billing;
use crate::fabric::error::SetupError;
use crate::fabric::settings::change::Change;
use crate::fabric::settings::expiry::Expiry;
use crate::fabric::sku::Sku;
use crate::fabric::usage::smoothing::rules::{Overage, SurgeProtection};
use crate::fabric::workspace::rules::WorkspaceRules;

/// The `[capacity]` table of a TOML file. Give it a field in your own configuration, or read a
/// file that has nothing else:
///
/// ```
/// let config = vcore::fabric::Config::from_toml(r#"
///     [capacity]
///     sku = "F64"
///     expiry = "2h"
///
///     [capacity.workspaces.etl]
///     ceiling = 128
/// "#)?;
/// let capacity = config.builder()?.build()?;
/// assert_eq!(capacity.workspace("etl")?.rules().ceiling, Some(128));
/// # Ok::<(), vcore::fabric::SetupError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// See [`Change::sku`].
    pub sku: Option<Sku>,
    /// See [`Change::billing`].
    pub billing: Option<Billing>,
    /// See [`Change::max_cu`].
    pub max_cu: Option<u32>,
    /// See [`Change::quota_cu`].
    pub quota_cu: Option<u32>,
    /// See [`Change::bursting`].
    pub bursting: Option<bool>,
    /// See [`Change::ceiling`].
    pub ceiling: Option<u32>,
    /// See [`Change::queue_limit`].
    pub queue_limit: Option<u32>,
    /// See [`CapacityBuilder::expiry`].
    pub expiry: Option<Expiry>,
    /// See [`CapacityBuilder::smoothing`].
    pub smoothing: Option<bool>,
    /// See [`CapacityBuilder::max_queue_limit`].
    pub max_queue_limit: Option<u32>,
    /// See [`CapacityBuilder::queue_policy`].
    pub queue_policy: Option<QueuePolicy>,
    /// See [`CapacityBuilder::overtaking`].
    pub overtaking: Option<bool>,
    /// See [`CapacityBuilder::overage`].
    pub overage: Option<Overage>,
    /// See [`CapacityBuilder::surge_protection`].
    pub surge_protection: Option<SurgeProtection>,
    /// See [`CapacityBuilder::default_workspace_rules`].
    pub default_workspace_rules: Option<WorkspaceRules>,
    /// The workspaces that have rules of their own, by name.
    #[serde(default)]
    pub workspaces: BTreeMap<String, WorkspaceRules>,
}

/// A file whose only table is `[capacity]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(default)]
    capacity: Config,
}

impl Config {
    /// Parses a file whose only table is `[capacity]`.
    ///
    /// # Errors
    /// The text is not TOML, or has an unknown key or an invalid value. The error names the line.
    pub fn from_toml(text: &str) -> Result<Self, SetupError> {
        parse_toml(text).map(|ConfigFile { capacity }| capacity)
    }

    /// [`from_toml`](Self::from_toml) on the content of a file.
    ///
    /// # Errors
    /// Those of [`read_toml`].
    pub fn from_file(path: &Path) -> Result<Self, ConfigFileError> {
        read_toml(path).map(|ConfigFile { capacity }| capacity)
    }

    /// Whether it has any key for a SKU, autoscale billing or custom limits.
    pub fn has_limits(&self) -> bool {
        self.to_change().applied_to(None) != Err(SetupError::NoLimits)
    }

    /// Returns this configuration with each key that `overrides` has replaced, as flags override a
    /// file. `sku`, `max_cu` or `ceiling` replaces the limits as a whole, except that a new
    /// `ceiling` keeps the `queue_limit`.
    #[must_use]
    pub fn with_overrides(mut self, overrides: &Self) -> Self {
        if overrides.sku.is_some() || overrides.max_cu.is_some() || overrides.ceiling.is_some() {
            (self.sku, self.billing, self.max_cu, self.ceiling) = (None, None, None, None);
            self.queue_limit = overrides.ceiling.and(self.queue_limit);
        }
        self.workspaces.extend(overrides.workspaces.clone());
        Self {
            sku: overrides.sku.or(self.sku),
            billing: overrides.billing.or(self.billing),
            max_cu: overrides.max_cu.or(self.max_cu),
            quota_cu: overrides.quota_cu.or(self.quota_cu),
            bursting: overrides.bursting.or(self.bursting),
            ceiling: overrides.ceiling.or(self.ceiling),
            queue_limit: overrides.queue_limit.or(self.queue_limit),
            expiry: overrides.expiry.or(self.expiry),
            smoothing: overrides.smoothing.or(self.smoothing),
            max_queue_limit: overrides.max_queue_limit.or(self.max_queue_limit),
            queue_policy: overrides.queue_policy.or(self.queue_policy),
            overtaking: overrides.overtaking.or(self.overtaking),
            overage: overrides.overage.or(self.overage),
            surge_protection: overrides.surge_protection.or(self.surge_protection),
            default_workspace_rules: overrides
                .default_workspace_rules
                .or(self.default_workspace_rules),
            workspaces: self.workspaces,
        }
    }

    /// A builder with every key that is given, and Fabric's defaults for the rest.
    ///
    /// # Errors
    /// Those of [`Change::applied_to`].
    pub fn builder(&self) -> Result<CapacityBuilder, SetupError> {
        let mut builder = Capacity::builder(self.to_change().applied_to(None)?)
            .smoothing(self.smoothing.unwrap_or(true))
            .queue_policy(self.queue_policy.unwrap_or_default())
            .default_workspace_rules(self.default_workspace_rules.unwrap_or_default());
        builder = match self.expiry.unwrap_or_default() {
            Expiry::After(duration) => builder.expiry(duration),
            Expiry::Never => builder.no_expiry(),
        };
        if let Some(limit) = self.max_queue_limit {
            builder = builder.max_queue_limit(limit);
        }
        if let Some(is_allowed) = self.overtaking {
            builder = builder.overtaking(is_allowed);
        }
        if let Some(overage) = self.overage {
            builder = builder.overage(overage);
        }
        if let Some(surge_protection) = self.surge_protection {
            builder = builder.surge_protection(surge_protection);
        }
        for (name, rules) in &self.workspaces {
            builder = builder.workspace(name, *rules);
        }
        Ok(builder)
    }

    fn to_change(&self) -> Change {
        Change {
            sku: self.sku,
            billing: self.billing,
            max_cu: self.max_cu,
            quota_cu: self.quota_cu,
            bursting: self.bursting,
            ceiling: self.ceiling,
            queue_limit: self.queue_limit,
            smoothing: self.smoothing,
        }
    }
}
