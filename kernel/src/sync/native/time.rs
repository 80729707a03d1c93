//! The system's monotonic clock, in nanoseconds from an arbitrary start.

cfg_select! {
    all(target_os = "linux", not(miri)) => {
        use rustix::time::{ClockId, clock_gettime};

        #[inline]
        fn read_clock(clock: ClockId) -> u64 {
            let time = clock_gettime(clock);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        }

        #[inline]
        pub(crate) fn now() -> u64 {
            read_clock(ClockId::Monotonic)
        }

        /// Returns the time of the last scheduler tick.
        #[inline]
        pub(crate) fn coarse_now() -> u64 {
            read_clock(ClockId::MonotonicCoarse)
        }
    }
    _ => {
        use std::time::Instant;

        use once_cell::race::OnceBox;

        pub(crate) use self::now as coarse_now;

        pub(crate) fn now() -> u64 {
            static START: OnceBox<Instant> = OnceBox::new();
            let start = START.get_or_init(|| Box::new(Instant::now()));
            start.elapsed().as_nanos() as u64
        }
    }
}
