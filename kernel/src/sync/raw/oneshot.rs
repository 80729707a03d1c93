//! A oneshot channel of one `u32`, and a slot from which exactly one thread can take its sender.
//!
//! While a job is queued, its [`Sender`] is stored in a [`SenderSlot`]. The thread that takes the
//! sender out decides the job's outcome, and the job's ticket has the [`Receiver`].
//!
//! # Access rules
//!
//! 1. A sender closes by setting `SENDER_CLOSED`, and a receiver by setting `RECEIVER_CLOSED`. The
//!    channel lives until one of them finds that the other has closed, and frees it.
//! 2. The receiver may access the listener after it has seen both `LISTENER_SET` and `SENT` clear,
//!    until it sets `LISTENER_SET`.
//! 3. The sender may access the listener if `LISTENER_SET` was set when it set `SENT`, until it
//!    closes. Only the sender accesses the initial waker.
//! 4. The thread that changes a slot to `LOCKED` has exclusive access to its pointer, until it
//!    changes the slot again. A slot that holds a key owns the sender that it points to.

use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering;
use std::task::Waker;

use crate::sync::listener::{Listener, drop_listener};
use crate::sys::{AtomicPtr, AtomicU64, UnsafeCell, prefetch};

const LISTENER_SET: u64 = 1;
const SENT: u64 = 1 << 1;
const SENDER_CLOSED: u64 = 1 << 2;
const RECEIVER_CLOSED: u64 = 1 << 3;
const MESSAGE_SHIFT: u32 = 32;

struct ChannelInner {
    state: AtomicU64,
    /// Woken if the receiver is open and has set no listener. It saves two atomic writes.
    initial_waker: UnsafeCell<Option<Waker>>,
    listener: UnsafeCell<Option<Listener>>,
}

thread_local! {
    /// The last allocation freed on this thread, which often queues another job next.
    static CACHED_ALLOCATION: Cell<Option<Box<MaybeUninit<ChannelInner>>>> =
        const { Cell::new(None) };
}

#[inline]
fn decode_message(state: u64) -> Option<u32> {
    (state & SENT != 0).then_some((state >> MESSAGE_SHIFT) as u32)
}

/// A pointer to a channel, held by a side that has not closed.
struct ChannelPtr(NonNull<ChannelInner>);

// SAFETY: the state is atomic, wakers and listeners are `Send`, and rules 2 and 3 give each of them
// one user at a time.
unsafe impl Send for ChannelPtr {}
// SAFETY: a shared reference to either side reaches only the atomic state.
unsafe impl Sync for ChannelPtr {}

impl ChannelPtr {
    #[inline]
    fn get_state(&self) -> &AtomicU64 {
        // SAFETY: this side has not closed, so the channel is alive (rule 1).
        unsafe { &(*self.0.as_ptr()).state }
    }

    /// # Safety
    /// Rule 2 or rule 3 must give this side access to the listener.
    #[inline]
    unsafe fn replace_listener(&self, new: Option<Listener>) -> Option<Listener> {
        // SAFETY: the channel is alive (rule 1), and the caller's access is exclusive.
        unsafe { self.0.as_ref().listener.with_mut(|cell| cell.replace(new)) }
    }

    /// # Safety
    /// The other side must have closed, and this side must not be used again (rule 1).
    #[inline]
    unsafe fn free_channel(&self) {
        // SAFETY: the pointer came from a box, and no other thread holds it now.
        let (listener, allocation) = unsafe {
            let listener = self.replace_listener(None);
            self.0.drop_in_place();
            (listener, Box::from_raw(self.0.cast().as_ptr()))
        };
        // While the thread is exiting there is no cache, and dropping the closure frees the box.
        let _ = CACHED_ALLOCATION.try_with(|cache| cache.set(Some(allocation)));
        drop_listener(listener);
    }
}

/// The sending side. Dropping it leaks the channel.
#[must_use = "the receiver would never complete"]
pub(crate) struct Sender(ChannelPtr);

/// The receiving side. Dropping it without [`Receiver::close`] leaks the channel.
pub(crate) struct Receiver(ChannelPtr);

#[inline]
pub(crate) fn create_channel(initial_waker: Option<Waker>) -> (Sender, Receiver) {
    let cached = CACHED_ALLOCATION.try_with(Cell::take).ok().flatten();
    let allocation = Box::leak(cached.unwrap_or_else(Box::new_uninit));
    let inner = NonNull::from(allocation.write(ChannelInner {
        state: AtomicU64::new(0),
        initial_waker: UnsafeCell::new(initial_waker),
        listener: UnsafeCell::new(None),
    }));
    (Sender(ChannelPtr(inner)), Receiver(ChannelPtr(inner)))
}

impl Sender {
    /// Delivers `message` and notifies the receiver. Returns `false` if the receiver had closed.
    #[inline(always)]
    pub(crate) fn send(mut self, message: u32) -> bool {
        let initial_waker = self.take_initial_waker();
        if let Err(sender) = self.try_send_fast(message) {
            return sender.send_slow(message, initial_waker);
        }
        if let Some(waker) = initial_waker {
            Listener::Waker(waker).notify(message);
        }
        true
    }

    #[inline]
    fn take_initial_waker(&mut self) -> Option<Waker> {
        // SAFETY: the channel is alive (rule 1), and only the sender accesses this (rule 3).
        unsafe { (self.0.0.as_ref().initial_waker).with_mut(|cell| cell.replace(None)) }
    }

    /// Sends and closes in one step, if the receiver is open and has set no listener. The exchange
    /// is a strong one, because a failure discards the initial waker.
    #[inline]
    fn try_send_fast(self, message: u32) -> Result<(), Self> {
        let state = self.0.get_state();
        let closed = SENT | SENDER_CLOSED | u64::from(message) << MESSAGE_SHIFT;
        // Publishes the sender's writes to the receiver, and precedes the freeing of the channel.
        let is_closed = state.load(Ordering::Relaxed) == 0
            && state
                .compare_exchange(0, closed, Ordering::Release, Ordering::Relaxed)
                .is_ok();
        if is_closed { Ok(()) } else { Err(self) }
    }

    #[inline(never)]
    fn send_slow(self, message: u32, initial_waker: Option<Waker>) -> bool {
        let sent = SENT | u64::from(message) << MESSAGE_SHIFT;
        // Publishes the sender's writes to the receiver, and acquires the listener.
        let previous = self.0.get_state().fetch_add(sent, Ordering::AcqRel);
        let listener = (previous & LISTENER_SET != 0).then(|| {
            // SAFETY: `LISTENER_SET` was set when `SENT` was (rule 3).
            unsafe { self.0.replace_listener(None) }
        });
        // Orders each side's last use of the channel before the other side frees it.
        let state = (self.0.get_state()).fetch_add(SENDER_CLOSED, Ordering::AcqRel);
        if state & RECEIVER_CLOSED != 0 {
            // SAFETY: the receiver has closed, and `self` is consumed here.
            unsafe { self.0.free_channel() };
        }
        // The receiver has set a newer listener, is about to read the state, or has closed.
        drop_listener(initial_waker);
        if let Some(listener) = listener.flatten() {
            listener.notify(message);
        }
        previous & RECEIVER_CLOSED == 0
    }
}

impl Receiver {
    /// Returns the message if it has been sent. Only [`Self::close`] acquires the sender's writes.
    #[inline]
    pub(crate) fn peek(&self) -> Option<u32> {
        decode_message(self.0.get_state().load(Ordering::Relaxed))
    }

    /// Returns the message, or else sets the listener that is notified when it is sent.
    #[inline]
    pub(crate) fn poll(&mut self, create_listener: impl FnOnce() -> Listener) -> Option<u32> {
        let mut state = self.0.get_state().load(Ordering::Relaxed);
        if state & SENT != 0 {
            return decode_message(state);
        }
        // Cloning a waker can panic, and the current listener must then stay set.
        let listener = create_listener();
        if state & LISTENER_SET != 0 {
            state = (self.0.get_state()).fetch_sub(LISTENER_SET, Ordering::Relaxed);
        }
        if state & SENT == 0 {
            // SAFETY: `LISTENER_SET` and `SENT` were both clear (rule 2).
            let _previous_listener = unsafe { self.0.replace_listener(Some(listener)) };
            // Publishes the listener to the sender.
            state = (self.0.get_state()).fetch_add(LISTENER_SET, Ordering::Release);
        }
        decode_message(state)
    }

    /// Either this returns the message, or [`Sender::send`] returns `false`.
    #[inline]
    pub(crate) fn close(self) -> Option<u32> {
        let mut state = self.0.get_state().load(Ordering::Acquire);
        if state & SENDER_CLOSED == 0 {
            // Orders each side's last use of the channel before the other side frees it.
            // Not model-checked: the `Release` orders only atomic accesses before the freeing.
            state = (self.0.get_state()).fetch_add(RECEIVER_CLOSED, Ordering::AcqRel);
        }
        if state & SENDER_CLOSED != 0 {
            // SAFETY: the sender has closed, and `self` is consumed here.
            unsafe { self.0.free_channel() };
        }
        decode_message(state)
    }

    /// Closes both sides without an atomic write.
    #[inline]
    pub(crate) fn close_with_sender(self, mut sender: Sender) {
        assert_eq!(self.0.0, sender.0.0, "`sender` is of another channel");
        drop_listener(sender.take_initial_waker());
        // SAFETY: both sides are consumed here.
        unsafe { self.0.free_channel() };
    }
}

const EMPTY: u64 = 0;
const LOCKED: u64 = 1;

/// Holds at most one sender, under a key of at least [`SenderSlot::MIN_KEY`].
pub(crate) struct SenderSlot {
    /// `EMPTY`, `LOCKED` or a key. Exchanges and reads of it are `SeqCst`: of two threads that each
    /// empty one slot and then read the other, at least one finds both empty.
    state: AtomicU64,
    channel: AtomicPtr<ChannelInner>,
}

/// Exclusive access to an empty slot. Dropping it unlocks the slot.
pub(crate) struct SlotGuard<'a>(&'a SenderSlot);

impl SenderSlot {
    pub(crate) const MIN_KEY: u64 = LOCKED + 1;

    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU64::new(EMPTY),
            channel: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Returns the key, or a value below [`Self::MIN_KEY`] if there is none.
    #[inline]
    pub(crate) fn load_key(&self) -> u64 {
        // Not model-checked: `Acquire` would do for the queue, whose counter orders removals too.
        self.state.load(Ordering::SeqCst)
    }

    /// The channel may have been freed or reused, which a prefetch tolerates.
    #[inline]
    pub(crate) fn prefetch_channel(&self) {
        let address = self.channel.load(Ordering::Relaxed).addr();
        // It can straddle two cache lines.
        prefetch::prefetch_range(address, 2 * size_of::<ChannelInner>());
    }

    /// Locks the slot if it is empty. It never waits.
    #[inline]
    pub(crate) fn try_lock_empty(&self) -> Option<SlotGuard<'_>> {
        // The load avoids a write to a slot that stays occupied.
        let is_locked =
            self.state.load(Ordering::Relaxed) == EMPTY && self.replace_state(EMPTY, LOCKED);
        is_locked.then(|| SlotGuard(self))
    }

    /// Changes the key of the stored sender, if it is `key`.
    pub(crate) fn replace_key(&self, key: u64, new_key: u64) {
        assert!(key.min(new_key) >= Self::MIN_KEY);
        self.replace_state(key, new_key);
    }

    /// Empties the slot if it holds `key`. For each stored sender, one caller succeeds.
    #[inline]
    pub(crate) fn take_sender(&self, key: u64) -> Option<Sender> {
        if key < Self::MIN_KEY || !self.replace_state(key, LOCKED) {
            return None;
        }
        let _guard = SlotGuard(self);
        // The slot owned this sender, and no other thread can reach it now (rule 4).
        NonNull::new(self.channel.load(Ordering::Relaxed)).map(|inner| Sender(ChannelPtr(inner)))
    }

    #[inline]
    fn replace_state(&self, current: u64, new: u64) -> bool {
        // Not model-checked: `AcqRel` would do for the queue, whose counter orders removals too.
        self.state
            .compare_exchange(current, new, Ordering::SeqCst, Ordering::Relaxed)
            .is_ok()
    }
}

impl SlotGuard<'_> {
    #[inline]
    pub(crate) fn store_sender(self, key: u64, sender: Sender) {
        let slot = ManuallyDrop::new(self).0;
        slot.channel.store(sender.0.0.as_ptr(), Ordering::Relaxed);
        // Publishes the pointer, and the channel behind it, to the thread that takes the sender.
        slot.state.store(key, Ordering::Release);
    }
}

impl Drop for SlotGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // Orders this thread's read of the pointer before the next holder's write.
        // Not model-checked: in loom, no load can read a store that is made after it.
        self.0.state.store(EMPTY, Ordering::Release);
    }
}
