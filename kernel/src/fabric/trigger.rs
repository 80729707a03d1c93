//! What started a job, which decides whether it may wait.

use strum::{EnumCount, VariantArray, VariantNames};

use super::billing::Billing;

/// What started a job. It parses from its [name](Self::name), `interactive` or `background`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, EnumCount, VariantArray, VariantNames,
)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Trigger {
    /// A notebook that a user runs interactively. Never queued.
    Notebook,
    /// A lakehouse operation, such as a preview or a load to a table. Never queued.
    Lakehouse,
    /// A pipeline's activity.
    Pipeline,
    /// A scheduled run.
    Scheduler,
    /// A Spark job definition.
    JobDefinition,
    /// A notebook run through the public API. Queued under autoscale billing only.
    NotebookApi,
    /// Table maintenance.
    Maintenance,
}

impl Trigger {
    /// Every trigger, in the order of declaration.
    pub const ALL: [Self; Self::COUNT] = *<Self as VariantArray>::VARIANTS.first_chunk().unwrap();

    /// The generic trigger for work that is never queued.
    pub const INTERACTIVE: Self = Self::Notebook;

    /// The generic trigger for work that may be queued.
    pub const BACKGROUND: Self = Self::JobDefinition;

    /// The name, in snake case.
    pub const fn name(self) -> &'static str {
        <Self as VariantNames>::VARIANTS[self as usize]
    }

    /// Whether a job whose cores do not fit is queued rather than refused.
    #[inline]
    pub const fn queues(self, billing: Billing) -> bool {
        match self {
            Self::Notebook | Self::Lakehouse => false,
            Self::NotebookApi => matches!(billing, Billing::Autoscale),
            Self::Pipeline | Self::Scheduler | Self::JobDefinition | Self::Maintenance => true,
        }
    }
}
