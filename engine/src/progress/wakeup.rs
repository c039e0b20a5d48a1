//! What a sleeping thread blocks on.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Ends this thread's next sleep by `time`.
pub fn look_again_at(time: Instant) {
    DEADLINE.set(Some(DEADLINE.get().map_or(time, |earlier| earlier.min(time))));
}

pub fn take_deadline() -> Option<Instant> {
    DEADLINE.take()
}

pub struct Wakeup {
    /// Readable to end the leader's sleep.
    event: Arc<EventFd>,
    /// What threads wait on beside the transports.
    awaited: Mutex<Vec<RawFd>>,
    /// Counts the times that the followers were woken.
    epoch: Mutex<u64>,
    followers: Condvar,
}

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        let event = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (awaited, epoch, followers) = Default::default();
        Ok(Self { event, awaited, epoch, followers })
    }

    pub fn event(&self) -> &Arc<EventFd> {
        &self.event
    }

    pub fn wake_all(&self) {
        // It fails only when the counter is full, and then the leader is awake.
        _ = self.event.write(1);
        self.wake_followers();
    }

    pub fn wake_followers(&self) {
        *self.epoch.lock() += 1;
        self.followers.notify_all();
    }

    pub fn clear(&self) {
        // It fails only if the counter is zero already.
        _ = self.event.read();
    }

    /// Runs `wait` while `descriptor` can end the leader's sleep.
    pub fn including<T>(&self, descriptor: BorrowedFd, wait: impl FnOnce() -> T) -> T {
        self.awaited.lock().push(descriptor.as_raw_fd());
        let result = wait();
        let mut awaited = self.awaited.lock();
        let position = awaited.iter().position(|&it| it == descriptor.as_raw_fd());
        awaited.swap_remove(position.expect("it was added above"));
        result
    }

    /// The leader's sleep. Whether it was woken.
    pub fn wait_in_kernel(&self, transports: &[RawFd], timeout: Duration) -> bool {
        let awaited = self.awaited.lock().clone();
        // SAFETY: they are only polled. One that its thread has closed meanwhile ends the sleep.
        let borrow = |&raw| unsafe { BorrowedFd::borrow_raw(raw) };
        let all = transports.iter().chain(&awaited).map(borrow).chain([self.event.as_fd()]);
        let mut watched: SmallVec<[_; 12]> =
            all.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        let is_woken = ppoll(&mut watched, Some(timeout.into()), None) != Ok(0);
        if watched.last().and_then(PollFd::any) == Some(true) {
            self.clear();
        }
        is_woken
    }

    /// For [`Self::wait_behind_leader`].
    pub fn epoch(&self) -> u64 {
        *self.epoch.lock()
    }

    /// A follower's sleep. Whether it has been woken since `epoch`.
    pub fn wait_behind_leader(&self, epoch: u64, timeout: Duration) -> bool {
        let is_unchanged = |now: &mut u64| *now == epoch;
        !self.followers.wait_while_for(&mut self.epoch.lock(), is_unchanged, timeout).timed_out()
    }
}
