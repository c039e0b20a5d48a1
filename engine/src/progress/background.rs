//! When the service thread makes passes in the program's place.
//!
//! It matters only while an operation runs in the background. A program that makes passes is
//! *watched*: a timer checks that it still does, which costs it one store in each pass. Once it has
//! stopped, the service thread makes passes, *arms* the transports and sleeps until a peer or a
//! deadline needs it. The program's next call has it watched again. While a thread of the program
//! sleeps in the library, that thread is woken instead, and the service thread is *paused*.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use parking_lot::Mutex;

/// The time between two checks doubles from the first to the longest. A request to a program that
/// has just left the library waits for two checks at most.
const FIRST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Paused,
    Watching(Duration),
    Armed,
}

pub struct Background {
    /// Holds the timer, and each descriptor for one event at a time.
    epoll: Epoll,
    timer: TimerFd,
    state: Mutex<State>,
}

impl Background {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { epoll, timer, state: Mutex::new(State::Paused) })
    }

    /// What the service thread has to wait on.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    pub fn pause(&self) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut *state, State::Paused) != State::Paused {
            self.set_timer(None);
        }
    }

    pub fn watch(&self) {
        self.watch_after(FIRST_PERIOD);
    }

    /// For the service thread, when it has more to do but must attend to handshakes first.
    pub fn resume_at_once(&self) {
        self.watch_after(Duration::ZERO);
    }

    fn watch_after(&self, delay: Duration) {
        let mut state = self.state.lock();
        *state = State::Watching(FIRST_PERIOD);
        self.set_timer(Some(delay));
    }

    /// The descriptors stay open for as long as the engine lives.
    pub fn arm(&self, descriptors: impl Iterator<Item = RawFd>, deadline: Option<Instant>) {
        let mut state = self.state.lock();
        *state = State::Armed;
        self.set_timer(deadline.map(|time| time.saturating_duration_since(Instant::now())));
        for raw in descriptors {
            // SAFETY: it is open, and only registered.
            let descriptor = unsafe { BorrowedFd::borrow_raw(raw) };
            let mut once = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, 0);
            let registered = self.epoll.modify(descriptor, &mut once);
            if registered.or_else(|_| self.epoll.add(descriptor, once)).is_err() {
                // The kernel is short of memory, so the timer has to do.
                self.set_timer(Some(LONGEST_PERIOD));
            }
        }
    }

    /// For the service thread, each time that it is woken: whether to make passes now.
    pub fn is_due(&self, program_has_polled: bool) -> bool {
        let mut state = self.state.lock();
        // Taking the events uses them up.
        _ = self.epoll.wait(&mut [EpollEvent::empty(); 16], EpollTimeout::ZERO);
        let period = match *state {
            State::Watching(period) if program_has_polled => Some(LONGEST_PERIOD.min(2 * period)),
            _ => None,
        };
        self.set_timer(period);
        *state = period.map_or(*state, State::Watching);
        period.is_none() && *state != State::Paused
    }

    /// It also forgets an expiry that is past.
    fn set_timer(&self, delay: Option<Duration>) {
        // A time of zero stops the timer.
        let delay = delay.map_or(Duration::ZERO, |delay| delay.max(Duration::from_nanos(1)));
        let set = self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty());
        set.expect("the timer and the time are valid");
    }
}
