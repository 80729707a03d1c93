//! Detects `fork`, after which the child process has none of the parent's other threads.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// Returns a number that differs between a process and any child forked after [`watch_forks`].
#[inline]
pub(crate) fn get_fork_count() -> u32 {
    FORK_COUNT.load(Ordering::Relaxed)
}

/// Starts counting forks. Racing callers may each register a handler, which is harmless.
pub(crate) fn watch_forks() -> std::io::Result<()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Ordering::Acquire) {
        register_handler()?;
        IS_WATCHING.store(true, Ordering::Release);
    }
    Ok(())
}

#[cfg(unix)]
fn register_handler() -> std::io::Result<()> {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    extern "C" fn count_fork() {
        FORK_COUNT.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the declaration matches POSIX, and the handler is async-signal-safe.
    match unsafe { pthread_atfork(None, None, Some(count_fork)) } {
        0 => Ok(()),
        errno => Err(std::io::Error::from_raw_os_error(errno)),
    }
}

#[cfg(not(unix))]
fn register_handler() -> std::io::Result<()> {
    Ok(())
}
