//! Changes of the limits under load.

use std::sync::Mutex;

use fastrand::Rng;

use crate::audit::auditor::Limits;
use crate::mutex::lock_mutex;
use crate::{Capabilities, Config, Limiter};

/// Sets random limits, one call at a time, so that the auditor knows the current ones.
pub struct Resizer {
    /// The lowest limits that are set. They equal `configured` if the run does not resize.
    pub min_limits: Limits,
    pub configured: Limits,
    state: Mutex<ResizeState>,
}

struct ResizeState {
    current: Limits,
    /// The highest limits of this round, which the auditor checks against.
    round_max: Limits,
}

impl Resizer {
    pub fn new(config: &Config, capabilities: Capabilities, is_enabled: bool) -> Self {
        let compute_min = |limit: u32, required: Capabilities| {
            if is_enabled && capabilities.contains(required) {
                limit.div_ceil(4)
            } else {
                limit
            }
        };
        let configured = Limits::from_config(config);
        Self {
            min_limits: Limits {
                cores: compute_min(config.ceiling, Capabilities::SET_CEILING),
                queued: compute_min(config.queue_limit, Capabilities::SET_QUEUE_LIMIT),
            },
            configured,
            state: Mutex::new(ResizeState {
                current: configured,
                round_max: configured,
            }),
        }
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.min_limits != self.configured
    }

    pub fn get_current_limits(&self) -> Limits {
        lock_mutex(&self.state).current
    }

    /// Sets random limits up to the round's maximum. Returns `false` if another thread is resizing.
    pub fn try_resize(&self, limiter: &impl Limiter, rng: &mut Rng) -> bool {
        let Ok(mut state) = self.state.try_lock() else {
            return false;
        };
        let limits = self.draw_limits(state.round_max, rng);
        state.apply_limits(limiter, limits);
        true
    }

    /// Draws limits up to `max`. Each is `max` itself half of the time.
    pub fn draw_limits(&self, max: Limits, rng: &mut Rng) -> Limits {
        let mut draw_limit = |min, max| if rng.bool() { max } else { rng.u32(min..=max) };
        Limits {
            cores: draw_limit(self.min_limits.cores, max.cores),
            queued: draw_limit(self.min_limits.queued, max.queued),
        }
    }

    /// Sets `limits`, and makes them the maximum of the next round.
    pub fn reset_limits(&self, limiter: &impl Limiter, limits: Limits) {
        let mut state = lock_mutex(&self.state);
        state.round_max = limits;
        state.apply_limits(limiter, limits);
    }
}

impl ResizeState {
    fn apply_limits(&mut self, limiter: &impl Limiter, limits: Limits) {
        if limits.cores != self.current.cores {
            limiter.set_ceiling(limits.cores);
        }
        if limits.queued != self.current.queued {
            limiter.set_queue_limit(limits.queued);
        }
        self.current = limits;
    }
}
