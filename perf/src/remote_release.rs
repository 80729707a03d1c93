//! An Erlang loss system in which each permit is released by the thread that did not acquire it.

use std::sync::Mutex;
use std::time::Duration;

use rtrb::{Consumer, RingBuffer};
use vcore_comparison::workers::run_workers;

use crate::traffic::{Event, EventSource, Traffic};

/// The number of permits that a thread sends at once, which keeps the channel's cost small.
const TRANSFER_BATCH_SIZE: usize = 8;

/// Runs `traffic` on two threads, and returns admissions per second.
pub fn measure_remote_release<Permit: Send>(
    traffic: Traffic,
    duration: Duration,
    try_acquire: impl Fn(u32) -> Option<Permit> + Sync,
) -> f64 {
    let ceiling = traffic.compute_ceiling();
    let try_acquire = &try_acquire;
    let [(producer_0, consumer_1), (producer_1, consumer_0)] =
        [(); 2].map(|()| RingBuffer::new(ceiling as usize));
    let channels = [(producer_0, consumer_0), (producer_1, consumer_1)];
    let channels = channels.map(|ends| Mutex::new(Some(ends)));
    // About one batch of each thread's permits is in transit, and counts towards the load.
    let offered_jobs = traffic.compute_offered_jobs() - TRANSFER_BATCH_SIZE as f64;
    let throughput = run_workers(2, duration, |thread_index| {
        let ends = channels[thread_index]
            .lock()
            .expect("no thread panicked")
            .take();
        let (mut producer, mut consumer) = ends.expect("each thread has its own channel");
        let mut source = EventSource::new(offered_jobs, thread_index);
        let (mut running, mut outbox) = (Vec::new(), Vec::new());
        move |_| match source.draw_event(running.len()) {
            Event::Arrival { cores } => {
                let permit = try_acquire(cores);
                if permit.is_none() {
                    release_received(&mut consumer);
                }
                permit.map(|permit| running.push(permit)).is_some()
            }
            Event::Departure { index } => {
                outbox.push(running.swap_remove(index));
                if outbox.len() == TRANSFER_BATCH_SIZE {
                    let chunk = producer.write_chunk_uninit(TRANSFER_BATCH_SIZE);
                    chunk
                        .expect("the ring has a slot for every core")
                        .fill_from_iter(outbox.drain(..));
                    release_received(&mut consumer);
                }
                false
            }
        }
    });
    throughput.per_second()
}

fn release_received<Permit>(consumer: &mut Consumer<Permit>) {
    while let Ok(chunk) = consumer.read_chunk(TRANSFER_BATCH_SIZE) {
        chunk.into_iter().for_each(drop);
    }
}
