//! An upper bound on the size of the jobs that are queued or were requested recently.
//!
//! The limit never falls below it. Otherwise a larger job would block the head of the queue, and
//! with no job running there would be no sample to raise the limit.

use std::sync::atomic::{AtomicU32, Ordering};

/// The queued jobs whose sizes have the same bit length.
#[derive(Default)]
struct SizeClass {
    queued_count: AtomicU32,
    max_cores: AtomicU32,
}

/// `SeqCst` throughout: a thread records a size and then reads the applied limit, while another
/// applies a limit and then reads the sizes. One of them must see the other's write.
#[derive(Default)]
pub(super) struct JobSizes {
    classes: [SizeClass; u32::BITS as usize],
    /// The largest request in the current window, and in the previous one.
    recent_max_cores: [AtomicU32; 2],
}

impl JobSizes {
    pub fn record_request(&self, cores: u32) {
        raise(&self.recent_max_cores[0], cores);
    }

    pub fn record_enqueue(&self, cores: u32) {
        let class = self.get_class(cores);
        raise(&class.max_cores, cores);
        class.queued_count.fetch_add(1, Ordering::SeqCst);
    }

    pub fn record_dequeue(&self, cores: u32) {
        self.get_class(cores)
            .queued_count
            .fetch_sub(1, Ordering::SeqCst);
    }

    pub fn start_window(&self) {
        let [current, previous] = &self.recent_max_cores;
        previous.store(current.swap(0, Ordering::SeqCst), Ordering::SeqCst);
    }

    pub fn get_max_cores(&self) -> u32 {
        let is_occupied = |class: &&SizeClass| class.queued_count.load(Ordering::SeqCst) > 0;
        let queued = self
            .classes
            .iter()
            .rfind(is_occupied)
            .map(|class| &class.max_cores);
        let sizes = self.recent_max_cores.iter().chain(queued);
        sizes.fold(0, |max, cores| max.max(cores.load(Ordering::SeqCst)))
    }

    fn get_class(&self, cores: u32) -> &SizeClass {
        &self.classes[cores.max(1).ilog2() as usize]
    }
}

/// Reads first, so that the usual case does not write to a shared cache line.
fn raise(max_cores: &AtomicU32, cores: u32) {
    if cores > max_cores.load(Ordering::SeqCst) {
        max_cores.fetch_max(cores, Ordering::SeqCst);
    }
}
