//! An asymmetric pair of fences that together order a store before a later load, as two `SeqCst`
//! fences do. The frequent side runs [`run_light_fence`], and the rare side [`run_heavy_fence`].
//! They may be used after [`is_available`] has returned `true`.

use std::sync::atomic::{Ordering, compiler_fence};

pub(crate) use self::os::{is_available, run_heavy_fence};

#[inline(always)]
pub(crate) fn run_light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Linux's `membarrier` runs a full fence on every CPU that is running a thread of this process.
#[cfg(all(target_os = "linux", not(miri)))]
mod os {
    use std::fmt::Display;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::thread;
    use std::time::Duration;

    use rustix::thread::{MembarrierCommand, membarrier};

    use crate::sys::log::log_warning;

    /// Far longer than any CPU keeps a store in its buffer.
    const STORE_DRAIN_TIME: Duration = Duration::from_millis(10);

    static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
    static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

    /// The first call starts the registration, which can take milliseconds, on another thread.
    pub(crate) fn is_available() -> bool {
        if !IS_REQUESTED.load(Ordering::Relaxed) && !IS_REQUESTED.swap(true, Ordering::Relaxed) {
            let builder = thread::Builder::new().name("vcore-membarrier".to_owned());
            if let Err(error) = builder.spawn(register_process) {
                disable_fences(error);
            }
        }
        IS_AVAILABLE.load(Ordering::Acquire)
    }

    fn register_process() {
        match membarrier(MembarrierCommand::RegisterPrivateExpedited) {
            Ok(()) => IS_AVAILABLE.store(true, Ordering::Release),
            Err(errno) => disable_fences(errno),
        }
    }

    /// Waits for CPUs to take an interrupt, never for a thread to be scheduled.
    pub(crate) fn run_heavy_fence() {
        if let Err(errno) = membarrier(MembarrierCommand::PrivateExpedited) {
            // A sandbox has denied the call since the registration. No new light fence will depend
            // on it, and the stores before the existing ones become visible by themselves.
            disable_fences(errno);
            thread::sleep(STORE_DRAIN_TIME);
        }
    }

    fn disable_fences(error: impl Display) {
        IS_AVAILABLE.store(false, Ordering::Relaxed);
        log_warning(format_args!(
            "membarrier is unavailable, so gates run without per-thread caches: {error}"
        ));
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod os {
    pub(crate) fn is_available() -> bool {
        false
    }

    pub(crate) fn run_heavy_fence() {
        unreachable!("`is_available` is `false` on this system");
    }
}
