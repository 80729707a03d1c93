//! Pools of nodes.

use strum::{EnumCount, VariantArray};

use super::limits::{Limits, Settings};
use super::packed::PackedSettings;
use crate::fabric::bounds::MAX_POOL_NODES;
use crate::fabric::error::SetupError;

/// The size of each node in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, EnumCount, VariantArray)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum NodeSize {
    /// 4 VCores.
    Small,
    /// 8 VCores.
    Medium,
    /// 16 VCores.
    Large,
    /// 32 VCores.
    XLarge,
    /// 64 VCores.
    XXLarge,
}

impl NodeSize {
    /// Every size, from the smallest.
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().unwrap();

    /// The VCores of one node.
    pub const fn vcores(self) -> u32 {
        4 << self as u32
    }
}

/// A node size, with the minimum and maximum nodes of one job.
///
/// Created by [`Capacity::pool`](crate::fabric::Capacity::pool) and
/// [`Capacity::starter_pool`](crate::fabric::Capacity::starter_pool).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Pool {
    node_size: NodeSize,
    min_nodes: u32,
    max_nodes: u32,
}

impl Pool {
    /// The maximum nodes of any pool.
    pub const MAX_NODES: u32 = MAX_POOL_NODES;

    pub(crate) fn new(
        settings: Settings,
        node_size: NodeSize,
        min_nodes: u32,
        max_nodes: u32,
    ) -> Result<Self, SetupError> {
        if min_nodes == 0 || min_nodes > max_nodes || max_nodes > Self::MAX_NODES {
            return Err(SetupError::PoolNodes {
                min_nodes,
                max_nodes,
            });
        }
        let (node_cores, ceiling) = (node_size.vcores(), settings.limits.ceiling());
        let needed = min_nodes * node_cores;
        let reject = |why, limit| Err(SetupError::PoolNeverStarts { needed, why, limit });
        if needed > ceiling {
            return reject("the ceiling", ceiling);
        }
        if let Some(cap) = PackedSettings::new(settings).find_exceeded_cap(needed, node_cores) {
            return reject("the cap on one job with bursting off", cap);
        }
        let max_fitting_nodes = ceiling / node_cores;
        if max_nodes > max_fitting_nodes {
            return Err(SetupError::PoolTooLarge {
                max_nodes,
                ceiling,
                most: max_fitting_nodes,
            });
        }
        Ok(Self {
            node_size,
            min_nodes,
            max_nodes,
        })
    }

    pub(crate) fn create_starter(settings: Settings) -> Result<Self, SetupError> {
        /// The default of every SKU from F64 up, which autoscale and custom limits use too.
        const DEFAULT_NODES: u32 = 10;
        let fitting_nodes = settings.limits.ceiling() / NodeSize::Medium.vcores();
        let max_nodes = match settings.limits {
            Limits::Sku(sku) => sku.starter_nodes(),
            _ => fitting_nodes.clamp(1, DEFAULT_NODES),
        };
        Self::new(settings, NodeSize::Medium, 1, max_nodes)
    }

    /// The size of each node.
    pub const fn node_size(self) -> NodeSize {
        self.node_size
    }

    /// The nodes that a job needs to start.
    pub const fn min_nodes(self) -> u32 {
        self.min_nodes
    }

    /// The nodes that a job can scale up to.
    pub const fn max_nodes(self) -> u32 {
        self.max_nodes
    }
}
