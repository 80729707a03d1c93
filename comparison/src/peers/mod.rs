//! The semaphores that vcore is compared to.

mod mutex_semaphore;

use std::sync::Arc;

use futures_intrusive::sync as intrusive;

use crate::Semaphore;
use mutex_semaphore::{Acquire, MutexPermit, MutexSemaphore};

/// Defines a peer from its types and calls. `acquire_owned` gives a future and how to convert its
/// output.
macro_rules! define_peer {
    ($peer:ident, $name:literal, $inner:ty, $permit:ty, $owned_permit:ty, |$this:ident, $cores:ident| {
        create: $create:expr,
        try_acquire: $try_acquire:expr,
        try_acquire_owned: $try_acquire_owned:expr,
        acquire: $acquire:expr,
        acquire_owned: $acquire_owned:expr => $convert_output:expr,
    }) => {
        #[doc = concat!("The `", $name, "` peer.")]
        pub struct $peer($inner);

        impl Semaphore for $peer {
            const NAME: &str = $name;
            type Permit<'a> = $permit;
            type OwnedPermit = $owned_permit;

            #[inline]
            fn create($cores: u32, _: u32) -> Self {
                Self($create)
            }

            #[inline]
            fn try_acquire(&self, $cores: u32) -> Option<Self::Permit<'_>> {
                let $this = &self.0;
                $try_acquire
            }

            #[inline]
            fn try_acquire_owned(&self, $cores: u32) -> Option<Self::OwnedPermit> {
                let $this = &self.0;
                $try_acquire_owned
            }

            #[inline]
            async fn acquire(&self, $cores: u32) -> Option<Self::Permit<'_>> {
                let $this = &self.0;
                $acquire
            }

            #[inline]
            fn acquire_owned(
                &self,
                $cores: u32,
            ) -> impl Future<Output = Option<Self::OwnedPermit>> + use<> {
                let $this = &self.0;
                let future = $acquire_owned;
                async { $convert_output(future.await) }
            }
        }
    };
}

define_peer!(Tokio, "tokio", Arc<tokio::sync::Semaphore>,
    tokio::sync::SemaphorePermit<'a>, tokio::sync::OwnedSemaphorePermit, |this, cores| {
    create: Arc::new(tokio::sync::Semaphore::new(cores as usize)),
    try_acquire: this.try_acquire_many(cores).ok(),
    try_acquire_owned: Arc::clone(this).try_acquire_many_owned(cores).ok(),
    acquire: this.acquire_many(cores).await.ok(),
    acquire_owned: Arc::clone(this).acquire_many_owned(cores) => Result::ok,
});

define_peer!(Asyncband, "asyncband", Arc<asyncband::semaphore::Semaphore>,
    asyncband::semaphore::SemaphorePermit<'a>, asyncband::semaphore::OwnedSemaphorePermit, |this, cores| {
    create: Arc::new(asyncband::semaphore::Semaphore::new(cores as usize)),
    try_acquire: this.try_acquire(cores as usize),
    try_acquire_owned: this.try_acquire_owned(cores as usize),
    acquire: Some(this.acquire(cores as usize).await),
    acquire_owned: Arc::clone(this).acquire_owned(cores as usize) => Some,
});

define_peer!(MaitakeSync, "maitake-sync", Arc<maitake_sync::Semaphore>,
    maitake_sync::semaphore::Permit<'a>, maitake_sync::semaphore::OwnedPermit, |this, cores| {
    create: Arc::new(maitake_sync::Semaphore::new(cores as usize)),
    try_acquire: this.try_acquire(cores as usize).ok(),
    try_acquire_owned: this.try_acquire_owned(cores as usize).ok(),
    acquire: this.acquire(cores as usize).await.ok(),
    acquire_owned: this.acquire_owned(cores as usize) => Result::ok,
});

// Borrowed and owned permits come from two separate semaphores, so a workload must use only one kind.
define_peer!(FuturesIntrusive, "futures-intrusive", (intrusive::Semaphore, intrusive::SharedSemaphore),
    intrusive::SemaphoreReleaser<'a>, intrusive::SharedSemaphoreReleaser, |this, cores| {
    create: (intrusive::Semaphore::new(true, cores as usize), intrusive::SharedSemaphore::new(true, cores as usize)),
    try_acquire: this.0.try_acquire(cores as usize),
    try_acquire_owned: this.1.try_acquire(cores as usize),
    acquire: Some(this.0.acquire(cores as usize).await),
    acquire_owned: this.1.acquire(cores as usize) => Some,
});

define_peer!(AsyncWeighted, "async-weighted-semaphore", Arc<async_weighted_semaphore::Semaphore>,
    async_weighted_semaphore::SemaphoreGuard<'a>, async_weighted_semaphore::SemaphoreGuardArc, |this, cores| {
    create: Arc::new(async_weighted_semaphore::Semaphore::new(cores as usize)),
    try_acquire: this.try_acquire(cores as usize).ok(),
    try_acquire_owned: this.try_acquire_arc(cores as usize).ok(),
    acquire: this.acquire(cores as usize).await.ok(),
    acquire_owned: this.acquire_arc(cores as usize) => Result::ok,
});

define_peer!(ParkingLot, "parking_lot", Arc<MutexSemaphore>,
    MutexPermit<&'a MutexSemaphore>, MutexPermit<Arc<MutexSemaphore>>, |this, cores| {
    create: Arc::new(MutexSemaphore::new(cores)),
    try_acquire: this.try_acquire(cores).then(|| MutexPermit::new(&**this, cores)),
    try_acquire_owned: this.try_acquire(cores).then(|| MutexPermit::new(Arc::clone(this), cores)),
    acquire: Some(Acquire::new(&**this, cores).await),
    acquire_owned: Acquire::new(Arc::clone(this), cores) => Some,
});
