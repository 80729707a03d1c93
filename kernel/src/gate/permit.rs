//! The cores that a running job holds.

use std::fmt;

use super::errors::Refused;
use super::raw::GateRef;

/// A running job's cores. Dropping it releases them, on any thread, also during a panic.
///
/// ```
/// let gate = vcore::Gate::new(32, 0)?;
/// let mut permit = gate.try_admit(8)?;
/// permit.try_grow(16)?;
/// assert!(permit.try_grow(16).is_err());
/// permit.shrink(20);
/// assert_eq!((permit.cores(), gate.snapshot().in_use), (4, 4));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a permit releases its cores at once"]
#[doc(alias = "SemaphorePermit")]
pub struct Permit<'gate> {
    gate: GateRef<'gate>,
    cores: u32,
}

/// A permit that keeps its gate alive, so that it can move into a task or a thread.
#[doc(alias = "OwnedSemaphorePermit")]
pub type OwnedPermit = Permit<'static>;

impl<'gate> Permit<'gate> {
    /// The caller has acquired `cores` from the gate.
    #[inline(always)]
    pub(super) fn new(gate: GateRef<'gate>, cores: u32) -> Self {
        Self { gate, cores }
    }

    /// Returns the cores held.
    #[inline]
    #[doc(alias = "num_permits")]
    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// Leaves the cores with the caller, which releases them on the raw gate.
    #[inline]
    pub(crate) fn into_cores(mut self) -> u32 {
        std::mem::take(&mut self.cores)
    }

    /// Acquires `cores` more, without waiting.
    ///
    /// # Errors
    /// As [`Gate::try_admit`](super::Gate::try_admit). The permit keeps what it had.
    #[inline]
    pub fn try_grow(&mut self, cores: u32) -> Result<(), Refused> {
        if cores > 0 {
            self.gate.try_acquire_more(cores, self.cores)?;
            self.cores += cores;
        }
        Ok(())
    }

    /// Releases `cores`, or all that it holds if that is fewer.
    #[inline]
    pub fn shrink(&mut self, cores: u32) {
        let released_cores = cores.min(self.cores);
        self.cores -= released_cores;
        self.gate.release(released_cores);
    }

    /// Moves `cores` into a new permit. Returns `None` if this one holds fewer.
    ///
    /// ```
    /// let gate = vcore::Gate::new(8, 0)?;
    /// let mut first = gate.try_admit(8)?;
    /// let second = first.split(3).unwrap();
    /// assert_eq!((first.cores(), second.cores()), (5, 3));
    /// first.merge(second);
    /// assert_eq!(first.cores(), 8);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    #[must_use = "dropping the new permit releases its cores at once"]
    pub fn split(&mut self, cores: u32) -> Option<Self> {
        self.cores = self.cores.checked_sub(cores)?;
        Some(Self::new(self.gate.clone(), cores))
    }

    /// Moves the cores of `other` into this permit.
    ///
    /// # Panics
    /// If `other` is from another gate. Its cores are then released there.
    #[inline]
    #[track_caller]
    pub fn merge(&mut self, other: Permit<'_>) {
        assert!(
            self.gate.ptr_eq(&other.gate),
            "cannot merge permits of different gates"
        );
        self.cores += other.into_cores();
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.gate.release(self.cores);
    }
}

impl fmt::Debug for Permit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("cores", &self.cores)
            .finish_non_exhaustive()
    }
}
