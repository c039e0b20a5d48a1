//! The service thread's `epoll`, and the serials by which it names descriptors.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

/// Tells a socket from all earlier and later ones, so also a link from others to the same peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(u64);

pub struct Poller {
    epoll: Epoll,
    next_serial: AtomicU64,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, next_serial: AtomicU64::new(0) })
    }

    /// Closing the descriptor ends the interest, unless it has duplicates.
    pub fn add(&self, descriptor: impl AsFd, interest: EpollFlags) -> io::Result<Serial> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        self.epoll.add(descriptor, EpollEvent::new(interest, serial))?;
        Ok(Serial(serial))
    }

    pub fn modify(&self, descriptor: impl AsFd, Serial(serial): Serial, interest: EpollFlags) {
        self.epoll
            .modify(descriptor, &mut EpollEvent::new(interest, serial))
            .expect("it was added");
    }

    pub fn remove(&self, descriptor: impl AsFd) {
        self.epoll.delete(descriptor).expect("it was added");
    }

    /// Sleeps until a descriptor is ready or `deadline` has come.
    pub fn wait(&self, deadline: Option<Instant>) -> impl Iterator<Item = Serial> + use<> {
        let timeout = deadline.map_or(EpollTimeout::NONE, |deadline| {
            // Rounded up, since `epoll` counts in milliseconds.
            let left = deadline.saturating_duration_since(Instant::now());
            left.as_micros().div_ceil(1000).try_into().unwrap_or(EpollTimeout::MAX)
        });
        let mut events = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
        events.into_iter().take(count).map(|event| Serial(event.data()))
    }
}
