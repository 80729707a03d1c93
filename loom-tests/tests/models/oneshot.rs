//! The channel of a queued job, at a preemption bound that whole calls on a gate cannot afford.

use std::collections::HashSet;
use std::task::Waker;

use vcore_verify::{explore_model, spawn_thread};

use crate::sync::{Listener, oneshot};

/// The side that closes last frees the listener, which loom checks for a data race.
#[test]
fn send_racing_new_listener_and_close_delivers_once() {
    let exploration = explore_model(5, || {
        let create_listener = || Listener::Waker(Waker::noop().clone());
        let (sender, mut receiver) = oneshot::create_channel(None);
        receiver.poll(create_listener);
        let sending = spawn_thread(move || sender.send(7));
        let receiving = spawn_thread(move || {
            receiver.poll(create_listener);
            receiver.close()
        });
        (sending.join().unwrap(), receiving.join().unwrap())
    });
    let expected = HashSet::from([(true, Some(7)), (false, None)]);
    assert_eq!(exploration.results, expected);
}
