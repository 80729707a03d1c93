//! A gateway in this process, on ephemeral ports.

use std::net::SocketAddr;

use toml::{Table, Value};
use vcore_gateway::Config;
use vcore_test_support::http::send_get;
use vcore_test_support::wait_until_async;

/// Stops when dropped.
pub struct Gateway {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub handle: vcore_gateway::Gateway,
}

impl Gateway {
    /// `flags` are those of `vcore gateway` that have one value or none.
    pub async fn start(upstream: &str, flags: &str) -> Self {
        Self::with_config(upstream, &convert_flags_to_toml(flags)).await
    }

    pub async fn with_config(upstream: &str, toml: &str) -> Self {
        let config = parse_config(upstream, toml);
        let handle = vcore_gateway::Gateway::start(config).await.unwrap();
        Self {
            address: handle.get_info().listen_address,
            admin: handle.get_info().admin_address,
            handle,
        }
    }

    /// Returns the cores in use and the queue length.
    pub async fn get_load(&self) -> (u64, u64) {
        let limits = send_get(self.admin, "/limits").await.parse_json();
        let get_count = |name: &str| limits[name].as_u64().unwrap();
        (get_count("in_use"), get_count("queued"))
    }

    pub async fn wait_for_load(&self, in_use: u64, queued: u64) {
        let description = format!("{in_use} cores are in use and {queued} jobs are queued");
        wait_until_async(&description, async || {
            self.get_load().await == (in_use, queued)
        })
        .await;
    }

    /// Returns the value of `series`, which is a metric's name with its labels.
    pub async fn get_metric(&self, series: &str) -> f64 {
        let text = send_get(self.admin, "/metrics").await.text;
        let value = (text.lines()).find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        (value
            .unwrap_or_else(|| panic!("no {series} in:\n{text}"))
            .parse())
        .unwrap()
    }
}

/// Adds `upstream`, ephemeral ports and two threads to `toml`, unless it sets them.
pub fn parse_config(upstream: &str, toml: &str) -> Config {
    let mut table: Table = toml.parse().unwrap();
    table.entry("upstream").or_insert(upstream.into());
    table.entry("listen").or_insert("127.0.0.1:0".into());
    table.entry("admin").or_insert("127.0.0.1:0".into());
    table.entry("threads").or_insert(2.into());
    table.try_into().unwrap()
}

fn convert_flags_to_toml(flags: &str) -> String {
    let convert_flag = |flag: &str| {
        let (name, value) = flag.trim().split_once(' ').unwrap_or((flag.trim(), "true"));
        let table = match name {
            "sku" | "max-cu" | "ceiling" | "queue-limit" | "queue-policy" => "capacity.",
            "expiry" | "smoothing" => "capacity.",
            "cores" | "kind" => "default.",
            _ => "",
        };
        let value = value.parse().unwrap_or(Value::from(value));
        format!("{table}{} = {value}\n", name.replace('-', "_"))
    };
    flags.split("--").skip(1).map(convert_flag).collect()
}
