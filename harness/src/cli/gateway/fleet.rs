//! The flags that put a gateway in a fleet.

use std::path::PathBuf;
use std::time::Duration;

use vcore_gateway::fleet::FleetConfig;

/// The flags that put a gateway in a fleet.
#[derive(clap::Args, Clone)]
#[group(id = "fleet-flags")]
pub struct Args {
    /// Share the capacity with other gateways through these etcd members
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',')]
    etcd: Vec<String>,
    /// Name of the fleet: gateways with the same name share one capacity
    #[arg(long, value_name = "NAME")]
    fleet: Option<String>,
    /// Time to live of this replica's lease on its share [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lease: Option<Duration>,
    /// etcd's --quota-backend-bytes, if etcd is older than 3.6 [default: 2147483648]
    #[arg(long, value_name = "BYTES")]
    etcd_quota: Option<u64>,
    /// etcd user name; the password comes from a file or VCORE_ETCD_PASSWORD
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,
    /// File that contains the password of --etcd-user
    #[arg(long, value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
    /// PEM CA certificates for etcd, instead of the system's
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// PEM client certificate for etcd
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// PEM private key of --etcd-cert
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,
}

impl Args {
    pub fn override_config(self, config: &mut FleetConfig) {
        if !self.etcd.is_empty() {
            config.etcd = self.etcd;
        }
        config.name = self.fleet.or(config.name.take());
        config.lease = self.lease.or(config.lease.take());
        config.etcd_quota = self.etcd_quota.or(config.etcd_quota);
        config.etcd_user = self.etcd_user.or(config.etcd_user.take());
        config.etcd_password_file = self.etcd_password_file.or(config.etcd_password_file.take());
        config.etcd_ca = self.etcd_ca.or(config.etcd_ca.take());
        config.etcd_cert = self.etcd_cert.or(config.etcd_cert.take());
        config.etcd_key = self.etcd_key.or(config.etcd_key.take());
    }
}
