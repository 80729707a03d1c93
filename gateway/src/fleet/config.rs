//! The `[fleet]` table of the config file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Deserializer};

/// How a gateway joins a fleet. Without `name`, it has its own capacity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetConfig {
    /// Gateways with the same name share one capacity.
    pub name: Option<String>,
    /// The URLs of the etcd members.
    pub etcd: Vec<String>,
    /// The time to live of a replica's lease.
    #[serde(deserialize_with = "deserialize_lease")]
    pub lease: Option<Duration>,
    /// etcd's `--quota-backend-bytes`, for versions that do not report it.
    pub etcd_quota: Option<u64>,
    /// The etcd user.
    pub etcd_user: Option<String>,
    /// The file that contains the password of `etcd_user`.
    pub etcd_password_file: Option<PathBuf>,
    /// PEM certificates to trust instead of the system's.
    pub etcd_ca: Option<PathBuf>,
    /// The PEM client certificate.
    pub etcd_cert: Option<PathBuf>,
    /// The PEM private key of `etcd_cert`.
    pub etcd_key: Option<PathBuf>,
}

impl FleetConfig {
    pub(crate) fn get_paths_mut(&mut self) -> [&mut Option<PathBuf>; 4] {
        [
            &mut self.etcd_password_file,
            &mut self.etcd_ca,
            &mut self.etcd_cert,
            &mut self.etcd_key,
        ]
    }

    pub(crate) fn validate_fields(&self) -> anyhow::Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        ensure!(
            self.name.is_some() && !self.etcd.is_empty(),
            "a fleet needs both --fleet and --etcd"
        );
        ensure!(
            self.etcd_cert.is_some() == self.etcd_key.is_some(),
            "--etcd-cert and --etcd-key must be given together"
        );
        ensure!(
            self.etcd_user.is_some() || self.etcd_password_file.is_none(),
            "--etcd-password-file needs --etcd-user"
        );
        ensure!(
            cfg!(feature = "etcd"),
            "--etcd needs a vcore built with `--features etcd`"
        );
        Ok(())
    }
}

fn deserialize_lease<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let lease = humantime::parse_duration(&String::deserialize(input)?);
    lease.map(Some).map_err(serde::de::Error::custom)
}
