//! The sizes in which a capacity is sold.

use strum::{EnumCount, VariantArray, VariantNames};

/// Spark VCores in one capacity unit (CU).
pub const VCORES_PER_CU: u32 = 2;

/// A size of capacity. It parses from its name in any letter case.
///
/// ```
/// let sku: vcore::fabric::Sku = "f64".parse()?;
/// assert_eq!((sku.base_vcores(), sku.max_vcores(), sku.queue_limit()), (128, 384, 64));
/// # Ok::<(), vcore::fabric::SetupError>(())
/// ```
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, EnumCount, VariantArray, VariantNames,
)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the product's own name")]
pub enum Sku {
    /// No CU and no standing charge. Spark runs on it only under autoscale billing.
    F0,
    F2,
    F4,
    F8,
    F16,
    F32,
    F64,
    F128,
    F256,
    F512,
    F1024,
    F2048,
    /// Microsoft publishes no Spark limits for it. These continue the pattern of the smaller SKUs.
    F4096,
    /// Its limits are extrapolated, like those of [`Self::F4096`].
    F8192,
    P1,
    P2,
    P3,
    P4,
    Trial,
}

struct SkuLimits {
    cu: u32,
    max_vcores: u32,
    queue_limit: u32,
    starter_nodes: u32,
    max_starter_nodes: u32,
}

impl Sku {
    /// The F SKUs from the smallest, then the P SKUs, then the trial.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    const fn get_limits(self) -> SkuLimits {
        let (cu, max_vcores, queue_limit, starter_nodes, max_starter_nodes) = match self {
            Self::F0 => (0, 0, 0, 0, 0),
            Self::F2 => (2, 20, 4, 1, 1),
            Self::F4 => (4, 24, 4, 1, 1),
            Self::F8 => (8, 48, 8, 2, 2),
            Self::F16 => (16, 96, 16, 3, 4),
            Self::F32 => (32, 192, 32, 8, 8),
            Self::F64 | Self::P1 => (64, 384, 64, 10, 16),
            Self::F128 | Self::P2 => (128, 768, 128, 10, 32),
            Self::F256 | Self::P3 => (256, 1536, 256, 10, 64),
            Self::F512 | Self::P4 => (512, 3072, 512, 10, 128),
            Self::F1024 => (1024, 6144, 1024, 10, 200),
            Self::F2048 => (2048, 12288, 2048, 10, 200),
            Self::F4096 => (4096, 24576, 4096, 10, 200),
            Self::F8192 => (8192, 49152, 8192, 10, 200),
            Self::Trial => (64, 128, 0, 10, 16),
        };
        SkuLimits {
            cu,
            max_vcores,
            queue_limit,
            starter_nodes,
            max_starter_nodes,
        }
    }

    /// The name, such as `F64`.
    pub const fn name(self) -> &'static str {
        <Self as VariantNames>::VARIANTS[self as usize]
    }

    /// Capacity units: what the SKU costs for each hour.
    pub const fn cu(self) -> u32 {
        self.get_limits().cu
    }

    /// The VCores that can run indefinitely without accumulating debt.
    pub const fn base_vcores(self) -> u32 {
        self.cu() * VCORES_PER_CU
    }

    /// The burst ceiling: the maximum VCores in use at once.
    pub const fn max_vcores(self) -> u32 {
        self.get_limits().max_vcores
    }

    /// The maximum number of queued jobs.
    pub const fn queue_limit(self) -> u32 {
        self.get_limits().queue_limit
    }

    /// The starter pool's maximum nodes, by default.
    pub const fn starter_nodes(self) -> u32 {
        self.get_limits().starter_nodes
    }

    /// The largest starter pool that Microsoft's page on starter pools lists.
    pub const fn most_starter_nodes(self) -> u32 {
        self.get_limits().max_starter_nodes
    }

    /// Whether this is an F SKU, the only kind that offers autoscale billing.
    pub const fn is_f_sku(self) -> bool {
        !matches!(
            self,
            Self::P1 | Self::P2 | Self::P3 | Self::P4 | Self::Trial
        )
    }
}
