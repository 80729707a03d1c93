//! The interface through which every limiter is timed.

use vcore::{Gate, OwnedPermit, Permit};

/// A weighted FIFO semaphore. Each method maps to the implementation's own fastest call, with no
/// allocation or dynamic dispatch added.
pub trait Semaphore: Send + Sync + 'static {
    /// The name in results.
    const NAME: &str;
    /// Whether `acquire` has its own queue limit and timeout.
    const IS_BOUNDED: bool = false;
    /// A permit that borrows the semaphore.
    type Permit<'a>: Send;
    /// A permit that keeps the semaphore alive.
    type OwnedPermit: Send + 'static;

    /// Creates a semaphore with `ceiling` cores. `queue_limit` applies only if `IS_BOUNDED`.
    fn create(ceiling: u32, queue_limit: u32) -> Self;
    /// Acquires `cores` without waiting.
    fn try_acquire(&self, cores: u32) -> Option<Self::Permit<'_>>;
    /// [`Self::try_acquire`] for an owned permit.
    fn try_acquire_owned(&self, cores: u32) -> Option<Self::OwnedPermit>;
    /// Waits for `cores`. The future queues when it is first polled.
    fn acquire(&self, cores: u32) -> impl Future<Output = Option<Self::Permit<'_>>> + Send;
    /// [`Self::acquire`] for an owned future and permit.
    fn acquire_owned(
        &self,
        cores: u32,
    ) -> impl Future<Output = Option<Self::OwnedPermit>> + Send + use<Self>;

    /// Blocks the thread until it has `cores`.
    fn acquire_blocking(&self, cores: u32) -> Option<Self::Permit<'_>> {
        self.try_acquire(cores)
            .or_else(|| pollster::block_on(self.acquire(cores)))
    }
}

impl Semaphore for Gate {
    const NAME: &str = "vcore";
    const IS_BOUNDED: bool = true;
    type Permit<'a> = Permit<'a>;
    type OwnedPermit = OwnedPermit;

    #[inline]
    fn create(ceiling: u32, queue_limit: u32) -> Self {
        Self::new(ceiling, queue_limit).expect("ceiling and queue_limit are in range")
    }

    #[inline]
    fn try_acquire(&self, cores: u32) -> Option<Permit<'_>> {
        self.try_admit(cores).ok()
    }

    #[inline]
    fn try_acquire_owned(&self, cores: u32) -> Option<OwnedPermit> {
        self.try_admit_owned(cores).ok()
    }

    #[inline]
    async fn acquire(&self, cores: u32) -> Option<Permit<'_>> {
        self.admit(cores).await.ok()
    }

    #[inline]
    fn acquire_owned(&self, cores: u32) -> impl Future<Output = Option<OwnedPermit>> + use<> {
        let admission = self.admit_owned(cores);
        async { admission.await.ok() }
    }

    #[inline]
    fn acquire_blocking(&self, cores: u32) -> Option<Permit<'_>> {
        self.submit(cores).ok()?.wait().ok()
    }
}
