//! The `[default]` and `[[route]]` tables.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::{Context, ensure};
use http::Method;
use serde::Deserialize;
use vcore::Priority;
use vcore::fabric::{Capacity, Expiry, Trigger};

use super::values::{Protocol, Timeout};
use crate::routing::{Class, SparkDefaults};

/// The methods of HTTP, WebDAV and its extensions, and caches. Any other is probably a typo.
const KNOWN_METHODS: &str = "GET HEAD POST PUT DELETE OPTIONS TRACE PATCH QUERY \
    ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR \
    MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND \
    UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL BAN PURGE";

/// The class of requests that match no route, and the defaults of every route.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DefaultClassConfig {
    /// The cores that a request holds. The default is 1.
    pub cores: Option<NonZero<u32>>,
    /// Whether a request can queue. The default is `background`, which can.
    pub kind: Option<Trigger>,
    /// The workspace that is billed.
    pub workspace: Option<String>,
    /// The queue serves higher priorities first. The default is `normal`.
    pub priority: Option<Priority>,
    /// The maximum wait in the queue, if it is shorter than the capacity's `expiry`.
    pub expiry: Option<Timeout>,
    /// The driver cores of a Livy job that states none. The default is 1.
    pub driver_cores: Option<NonZero<u32>>,
    /// The cores per executor of a Livy job that states none. The default is 1.
    pub executor_cores: Option<NonZero<u32>>,
    /// The executors of a Livy job that states none. The default is 2.
    pub num_executors: Option<u32>,
    /// The maximum that is set on a Livy job with dynamic allocation and no maximum.
    pub max_executors: Option<NonZero<u32>>,
}

/// The class of the requests for one path prefix. Unset fields come from [`DefaultClassConfig`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RouteConfig {
    /// A literal prefix of whole segments.
    pub path: String,
    /// The methods that match. All match if this is empty or contains `*`.
    #[serde(default)]
    pub methods: Vec<String>,
    /// Whether requests bypass admission.
    #[serde(default)]
    pub exempt: bool,
    /// See [`DefaultClassConfig::cores`].
    pub cores: Option<NonZero<u32>>,
    /// See [`DefaultClassConfig::kind`].
    pub kind: Option<Trigger>,
    /// See [`DefaultClassConfig::workspace`].
    pub workspace: Option<String>,
    /// See [`DefaultClassConfig::priority`].
    pub priority: Option<Priority>,
    /// See [`DefaultClassConfig::expiry`].
    pub expiry: Option<Timeout>,
    /// Overrides the gateway's `abandon_timeout`.
    pub abandon_timeout: Option<Timeout>,
    /// Overrides the gateway's `protocol`.
    pub protocol: Option<Protocol>,
    /// See [`DefaultClassConfig::driver_cores`].
    pub driver_cores: Option<NonZero<u32>>,
    /// See [`DefaultClassConfig::executor_cores`].
    pub executor_cores: Option<NonZero<u32>>,
    /// See [`DefaultClassConfig::num_executors`].
    pub num_executors: Option<u32>,
    /// See [`DefaultClassConfig::max_executors`].
    pub max_executors: Option<NonZero<u32>>,
}

impl RouteConfig {
    /// Returns `None` for an exempt route. `default_protocol` is the protocol of `default`.
    pub(super) fn to_class(
        &self,
        default: &DefaultClassConfig,
        default_protocol: Protocol,
    ) -> anyhow::Result<Option<Class>> {
        let protocol = self.protocol.unwrap_or(default_protocol);
        let spark_keys = [
            ("driver_cores", self.driver_cores.is_some()),
            ("executor_cores", self.executor_cores.is_some()),
            ("num_executors", self.num_executors.is_some()),
            ("max_executors", self.max_executors.is_some()),
        ];
        for (key, is_set) in spark_keys {
            let is_livy = protocol == Protocol::Livy && !self.exempt;
            ensure!(!is_set || is_livy, "`{key}` needs protocol = \"livy\"");
        }
        if self.exempt {
            let keys = [
                ("cores", self.cores.is_some()),
                ("kind", self.kind.is_some()),
                ("workspace", self.workspace.is_some()),
                ("priority", self.priority.is_some()),
                ("expiry", self.expiry.is_some()),
                ("abandon_timeout", self.abandon_timeout.is_some()),
                ("protocol", self.protocol.is_some()),
            ];
            for (key, is_set) in keys {
                ensure!(!is_set, "an exempt route cannot set `{key}`");
            }
            return Ok(None);
        }
        // The size and the wait of an HTTP request do not suit a Spark job, nor the reverse.
        let same_protocol = (protocol == default_protocol).then_some(default);
        let cores = self
            .cores
            .or(same_protocol.and_then(|default| default.cores));
        let kind = self.kind.or(same_protocol.and_then(|default| default.kind));
        let expiry = self
            .expiry
            .or(same_protocol.and_then(|default| default.expiry));
        let spark_defaults = SparkDefaults {
            total_cores: cores.map(NonZero::get),
            driver_cores: (self.driver_cores.or(default.driver_cores)).map_or(1, NonZero::get),
            executor_cores: (self.executor_cores.or(default.executor_cores))
                .map_or(1, NonZero::get),
            executor_count: self.num_executors.or(default.num_executors).unwrap_or(2),
            max_executors: (self.max_executors.or(default.max_executors)).map(NonZero::get),
        };
        Ok(Some(Class {
            cores: cores.map_or(1, NonZero::get),
            trigger: kind.unwrap_or(Trigger::BACKGROUND),
            workspace: (self.workspace.as_deref().or(default.workspace.as_deref())).map(Arc::from),
            priority: self.priority.or(default.priority).unwrap_or_default(),
            expiry: expiry.map(Timeout::get),
            abandon_timeout: self.abandon_timeout.map(Timeout::get),
            spark_defaults: (protocol == Protocol::Livy).then_some(spark_defaults),
            run_time: Arc::default(),
        }))
    }

    /// Returns an empty list for all methods.
    pub(super) fn parse_methods(&self, extensions: &[String]) -> anyhow::Result<Vec<Method>> {
        let mut methods = Vec::new();
        for name in self.methods.iter().filter(|name| *name != "*") {
            let mut known = (KNOWN_METHODS.split(' ')).chain(extensions.iter().map(String::as_str));
            ensure!(
                known.any(|known| known.eq_ignore_ascii_case(name)),
                "unknown method {name:?}: correct it, or add it to `extension_methods`"
            );
            let method = name.to_ascii_uppercase().parse();
            methods.push(method.with_context(|| format!("method {name:?}"))?);
        }
        if methods.len() < self.methods.len() {
            methods.clear();
        }
        Ok(methods)
    }
}

/// Checks the workspace name and the expiry. Too many cores is only a warning, because limits can be raised.
pub(super) fn check_class(
    class: &Class,
    capacity: &Capacity,
    max_expiry: Expiry,
    location: &str,
) -> anyhow::Result<()> {
    if let Some(name) = &class.workspace {
        capacity.workspace(name).context(location.to_owned())?;
    }
    let (cores, ceiling) = (class.cores, capacity.settings().limits.ceiling());
    if let (Some(expiry), Expiry::After(max_expiry)) = (class.expiry, max_expiry) {
        ensure!(
            expiry <= max_expiry,
            "{location}: expiry ({expiry:?}) exceeds the capacity's ({max_expiry:?}); raise --expiry"
        );
    }
    if cores > ceiling {
        tracing::warn!("{location} cannot run: its cores ({cores}) exceed the ceiling ({ceiling})");
    }
    Ok(())
}
