//! The route table: selects a class by method and path prefix.

use anyhow::ensure;
use http::{HeaderMap, Method};

use super::class::{Class, TrustedHeader};
use super::cors::CorsPolicy;
use super::path::{self, AmbiguousPath};

/// Why a request has no class. The client gets status 400.
#[derive(Debug, thiserror::Error)]
pub enum RoutingError {
    #[error(transparent)]
    Path(#[from] AmbiguousPath),
    #[error("header {name}: {error}")]
    Header {
        name: &'static str,
        error: anyhow::Error,
    },
}

/// A path prefix, and the class of the requests that match it.
pub struct Route {
    exact_prefix: String,
    normalized_prefix: String,
    /// Empty for all methods.
    methods: Vec<Method>,
    /// `None` for an exempt route.
    class: Option<Class>,
}

impl Route {
    pub fn new(prefix: &str, methods: Vec<Method>, class: Option<Class>) -> anyhow::Result<Self> {
        ensure!(prefix.starts_with('/'), "path must start with `/`");
        ensure!(
            !prefix.contains(['*', '{', '}', '<', '>', '?', '#', ';']) && !prefix.contains("/:"),
            "path must be a literal prefix, with no pattern, parameter or query; \
             a route also matches every path below it"
        );
        let has_dot_segment = path::remove_dot_segments(prefix) != prefix;
        ensure!(!has_dot_segment, "path must not have a `.` or `..` segment");
        Ok(Self {
            exact_prefix: path::to_wire_form(prefix.trim_end_matches('/')).into_owned(),
            normalized_prefix: path::normalize_path(prefix)?.into_owned(),
            methods,
            class,
        })
    }

    fn matches_method(&self, method: &Method) -> bool {
        let is = |listed: &Method| listed.as_str().eq_ignore_ascii_case(method.as_str());
        // Most servers answer HEAD by running their GET handler.
        let matches = |listed: &Method| is(listed) || (listed == Method::GET && is(&Method::HEAD));
        self.methods.is_empty() || self.methods.iter().any(matches)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let is_shared = |method| other.methods.contains(method);
        self.normalized_prefix == other.normalized_prefix
            && (self.methods == other.methods || self.methods.iter().any(is_shared))
    }

    /// Routes are tried in descending order of this key.
    fn get_precedence(&self) -> (usize, bool, bool) {
        let lists_head = self.methods.contains(&Method::HEAD);
        let lists_methods = !self.methods.is_empty();
        (self.normalized_prefix.len(), lists_methods, lists_head)
    }
}

pub struct RouteTable {
    /// In descending order of precedence.
    routes: Vec<Route>,
    default_class: Class,
    trusted_headers: Vec<TrustedHeader>,
    /// Whether an upstream URL has a path, which a hidden `..` could escape.
    has_base_path: bool,
    pub cors: CorsPolicy,
}

impl RouteTable {
    pub fn new(
        default_class: Class,
        trusted_headers: Vec<TrustedHeader>,
        has_base_path: bool,
        cors: CorsPolicy,
    ) -> Self {
        Self {
            routes: Vec::new(),
            default_class,
            trusted_headers,
            has_base_path,
            cors,
        }
    }

    pub fn add_route(&mut self, route: Route) -> anyhow::Result<()> {
        ensure!(
            !self.routes.iter().any(|other| other.conflicts_with(&route)),
            "an earlier route has the same path and method"
        );
        let precedence = route.get_precedence();
        let index = (self.routes).partition_point(|other| other.get_precedence() >= precedence);
        self.routes.insert(index, route);
        Ok(())
    }

    /// Returns the path prefixes whose protocol is Livy.
    pub fn list_livy_prefixes(&self) -> impl Iterator<Item = &str> {
        let routes = self.routes.iter();
        (routes.filter_map(|route| Some((&*route.exact_prefix, route.class.as_ref()?))))
            .chain([("", &self.default_class)])
            .filter_map(|(prefix, class)| class.spark_defaults.and(Some(prefix)))
    }

    pub fn trusts_header(&self, header: TrustedHeader) -> bool {
        self.trusted_headers.contains(&header)
    }

    /// Returns the class of a request, or `None` if it is exempt. `path` has no dot segments.
    pub fn classify_request(
        &self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Option<Class>, RoutingError> {
        let class = self.match_most_expensive_class(method, path)?;
        let Some(mut class) = class.filter(|_| !self.cors.is_allowed_preflight(method, headers))
        else {
            return Ok(None);
        };
        for header in &self.trusted_headers {
            let name = header.as_str();
            (header.override_class(headers, &mut class))
                .map_err(|error| RoutingError::Header { name, error })?;
        }
        Ok(Some(class))
    }

    /// The upstream may or may not normalize `path`. So the request gets the class of the most
    /// specific route that it could match, with the maximum cores of all such routes down to the
    /// first that it matches exactly.
    fn match_most_expensive_class(
        &self,
        method: &Method,
        path: &str,
    ) -> Result<Option<Class>, AmbiguousPath> {
        if self.routes.is_empty() && !self.has_base_path {
            return Ok(Some(self.default_class.clone()));
        }
        let normalized = path::normalize_path(path)?;
        let without_parameters = path::normalize_without_parameters(path)?;
        let exact_path = path::to_wire_form(path);
        let mut result: Option<Class> = None;
        let mut add_candidate = |class: &Class| {
            let selected = result.get_or_insert_with(|| class.clone());
            selected.cores = selected.cores.max(class.cores);
        };
        for route in &self.routes {
            let matches = |form: &str| path::has_prefix(form, &route.normalized_prefix);
            if (matches(&normalized) || without_parameters.as_deref().is_some_and(matches))
                && route.matches_method(method)
            {
                route.class.iter().for_each(&mut add_candidate);
                if path::has_prefix(&exact_path, &route.exact_prefix) {
                    return Ok(result);
                }
            }
        }
        add_candidate(&self.default_class);
        Ok(result)
    }
}
