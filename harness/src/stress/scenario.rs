//! The named loads.

use serde::{Deserialize, Serialize};
use vcore::QueuePolicy;
use vcore::fabric::Sku;
use vcore_verify::audit::{AuditOptions, LoadShape};

/// A load, and the features that it exercises. The variants' comments are the command's help.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    /// Load that rises from idle to overload and falls again, with growth, cancellation and expiry
    #[default]
    Mixed,
    /// Free cores for every job: the fast path (F2048 unless limits are given)
    Plenty,
    /// The ceiling and the queue full throughout
    Saturation,
    /// Whenever the queue fills, its jobs are cancelled in random order
    CancelStorm,
    /// A million jobs queued at once
    MillionWaiting,
    /// Mixed load while the ceiling and the queue limit change
    Resize,
    /// Mixed load with four priorities, so that a full queue evicts
    Priority,
    /// Mixed load in which jobs have their own deadlines
    Deadline,
    /// Mixed load from four weighted tenants, under the fair queue policy
    Fair,
    /// Mixed load under the lifo queue policy
    Lifo,
    /// Mixed load with resizes, priorities and deadlines together
    Combined,
    /// The combined load on the real clock, whose timer expires the jobs
    RealClock,
}

impl Scenario {
    /// Returns the SKU that is used if no limits are given.
    pub fn get_default_sku(self) -> Sku {
        match self {
            Self::Plenty => Sku::F2048,
            _ => Sku::F64,
        }
    }

    /// Returns the queue limit that is used if none is given, if it is not the SKU's.
    pub fn get_default_queue_limit(self) -> Option<u32> {
        (self == Self::MillionWaiting).then_some(1_000_000)
    }

    /// Returns the queue policy that the scenario requires.
    pub fn get_queue_policy(self) -> Option<QueuePolicy> {
        match self {
            Self::Fair => Some(QueuePolicy::Fair),
            Self::Lifo => Some(QueuePolicy::Lifo),
            _ => None,
        }
    }

    /// Returns the default options with this scenario's shape and features.
    pub fn create_options(self) -> AuditOptions {
        let has_feature =
            |feature| self == feature || matches!(self, Self::Combined | Self::RealClock);
        AuditOptions {
            shape: match self {
                Self::Plenty => LoadShape::Light,
                Self::Saturation => LoadShape::Saturation,
                Self::CancelStorm => LoadShape::CancelStorm,
                Self::MillionWaiting => LoadShape::Backlog,
                _ => LoadShape::Mixed,
            },
            resize_limits: has_feature(Self::Resize),
            use_priorities: has_feature(Self::Priority),
            use_deadlines: has_feature(Self::Deadline),
            ..AuditOptions::default()
        }
    }
}
