//! The steps of a reload that compare the previous configuration with the new one.

use metrics::{counter, describe_counter};

use crate::config::Config;
use crate::error::Error;

const RELOADS: &str = "vcore_gateway_config_reloads_total";

pub fn register_metrics() {
    describe_counter!(RELOADS, "Reloads of the configuration");
    for result in ["success", "failure"] {
        counter!(RELOADS, "result" => result).absolute(0);
    }
}

pub fn report_result(result: &Result<(), Error>) {
    let label = if result.is_ok() { "success" } else { "failure" };
    counter!(RELOADS, "result" => label).increment(1);
    match result {
        Ok(()) => tracing::info!("configuration reloaded"),
        Err(error) => {
            let causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
            tracing::error!(
                error = causes.join(": "),
                "reload failed; configuration unchanged"
            );
        }
    }
}

/// A new group has no record of ejections or load, so an unchanged one is kept.
pub fn needs_new_upstreams(old: &Config, new: &Config) -> bool {
    // The contents of `upstream_ca` can have changed.
    old.to_proxy_settings().upstream != new.to_proxy_settings().upstream
        || new.upstream_ca.is_some()
}

/// New proxies cost every client a reconnection, so a change of routes or limits does not get them.
pub fn needs_new_proxies(old: &Config, new: &Config) -> bool {
    needs_new_upstreams(old, new)
        || old.to_proxy_settings() != new.to_proxy_settings()
        || old.access_log != new.access_log
}

/// Resets each key of `new` that needs a restart to its value in `old`, and returns those that differed.
pub fn reset_restart_only_keys(old: &Config, new: &mut Config) -> Vec<&'static str> {
    let mut changed_keys = Vec::new();
    macro_rules! reset_keys {
        ($($($field:ident).+),+) => {$(
            if new.$($field).+ != old.$($field).+ {
                new.$($field).+.clone_from(&old.$($field).+);
                changed_keys.push(stringify!($($field).+));
            }
        )+};
    }
    reset_keys!(listen, admin, threads, max_connections, state_dir, fleet);
    reset_keys!(log_format, log_level, adaptive, adaptive_min_cores);
    reset_keys!(protocol, livy_poll_interval, livy_credential_file);
    reset_keys!(livy_job_log, livy_max_shared_sessions);
    reset_keys!(capacity.expiry, capacity.max_queue_limit);
    reset_keys!(capacity.queue_policy, capacity.overtaking);
    reset_keys!(capacity.overage, capacity.surge_protection);
    changed_keys
}
