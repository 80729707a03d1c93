//! The flags that choose a capacity.

use std::path::PathBuf;

use anyhow::{Result, bail};
use vcore::QueuePolicy;
use vcore::fabric::{CapacityBuilder, Config, Expiry, SetupError, Sku};

const HEADING: &str = "Capacity";

/// The flags of custom limits, which exclude those of Fabric's.
const CUSTOM_LIMIT_FLAGS: [&str; 2] = ["ceiling", "queue_limit"];

/// The flags that `stress`, `replay` and `gateway` share. Each command adds its own defaults.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct LimitArgs {
    /// A Fabric SKU: F2 to F8192, F0 (with --max-cu), P1 to P4, or Trial
    #[arg(help_heading = HEADING, long, conflicts_with_all = CUSTOM_LIMIT_FLAGS)]
    pub sku: Option<Sku>,
    /// Autoscale billing with this limit: two VCores and one queued job for each CU
    #[arg(help_heading = HEADING, long, value_name = "CU", conflicts_with_all = CUSTOM_LIMIT_FLAGS)]
    pub max_cu: Option<u32>,
    /// Custom limits: the maximum VCores in use at once
    #[arg(help_heading = HEADING, long, value_name = "VCORES")]
    pub ceiling: Option<u32>,
    /// Custom limits: the maximum number of queued jobs (0 unless given)
    #[arg(help_heading = HEADING, long, value_name = "JOBS")]
    pub queue_limit: Option<u32>,
    /// The order of queued jobs: fifo (the default), fair (by workspace weight) or lifo
    #[arg(help_heading = HEADING, long, value_name = "POLICY")]
    pub queue_policy: Option<QueuePolicy>,
    /// A TOML file that describes the capacity; the other flags override it
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How long a job may wait, such as 30s or 24h, or none
    #[arg(help_heading = HEADING, long, value_name = "TIME")]
    pub expiry: Option<Expiry>,
    /// Never refuse a job because of a SKU's 24-hour smoothing debt
    #[arg(help_heading = HEADING, long)]
    pub no_smoothing: bool,
}

impl LimitArgs {
    /// Reads `--config` if it was given, and overrides it with the other flags.
    pub fn load_config(&self) -> Result<Config> {
        let config = self.config.as_deref().map(Config::from_file).transpose()?;
        Ok(self.override_config(config.unwrap_or_default()))
    }

    /// Overrides a file's capacity with the flags.
    pub fn override_config(&self, config: Config) -> Config {
        config.with_overrides(&Config {
            sku: self.sku,
            max_cu: self.max_cu,
            ceiling: self.ceiling,
            queue_limit: self.queue_limit,
            queue_policy: self.queue_policy,
            expiry: self.expiry,
            smoothing: self.no_smoothing.then_some(false),
            ..Config::default()
        })
    }
}

/// Returns the builder that `config` describes, with errors that name the flags.
pub fn create_builder(config: &Config) -> Result<CapacityBuilder> {
    match config.builder() {
        Err(SetupError::NoLimits) => {
            bail!(
                "choose a capacity: give --sku, --max-cu or --ceiling, or set one in a --config file"
            )
        }
        Err(SetupError::QueueLimitWithoutCeiling) => bail!("a queue limit needs --ceiling as well"),
        result => Ok(result?),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use vcore::fabric::Limits;

    use super::*;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        limits: LimitArgs,
    }

    fn resolve_limits(file: &str, flags: &str) -> Result<Limits> {
        let cli = Cli::try_parse_from(["vcore"].into_iter().chain(flags.split_whitespace()))?;
        let config = cli.limits.override_config(Config::from_toml(file)?);
        Ok(create_builder(&config)?.settings().limits)
    }

    #[test]
    fn flags_with_config_file_replace_its_limits() {
        let custom = |ceiling, queue_limit| Limits::Custom {
            ceiling,
            queue_limit,
        };
        let autoscale = "capacity = { billing = 'autoscale', max_cu = 8 }";
        let custom_file = "capacity = { ceiling = 8, queue_limit = 4 }";
        let cases = [
            (autoscale, "", Limits::autoscale(8)),
            (autoscale, "--sku f8", Sku::F8.into()),
            (autoscale, "--ceiling 9", custom(9, 0)),
            (custom_file, "--max-cu 5", Limits::autoscale(5)),
            (custom_file, "--ceiling 9", custom(9, 4)),
            (custom_file, "--queue-limit 9", custom(8, 9)),
        ];
        for (file, flags, limits) in cases {
            assert_eq!(resolve_limits(file, flags).unwrap(), limits, "{flags}");
        }
    }

    #[test]
    fn invalid_flags_produce_error_naming_cause() {
        let cases = [
            ("", "give --sku, --max-cu or --ceiling"),
            ("--queue-limit 4", "needs --ceiling"),
            ("--sku F3", "expected one of F0, F2, F4"),
            ("--sku F2 --ceiling 4", "cannot be used with"),
            ("--sku P1 --max-cu 4", "requires an F SKU"),
            ("--sku F2 --expiry 5", "invalid expiry"),
            ("--sku F0", "requires autoscale billing"),
            ("--sku F2 --queue-policy edf", "expected one of fifo"),
            ("--ceiling 2000000", "at most 1048575"),
        ];
        for (flags, cause) in cases {
            let error = resolve_limits("", flags).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
