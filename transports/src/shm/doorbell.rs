//! The one way to end a neighbour's sleep, with or without a link to it.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

/// One call reads at most this many datagrams, so that a flood cannot hold it up.
const BATCH: usize = 64;

/// A socket whose datagrams end its process's sleep. They say nothing, so one from a stranger only
/// causes a pass.
pub struct Doorbell {
    socket: UnixDatagram,
    /// A sleeper polls this. If it polled the socket, the kernel would expect the ringer to sleep
    /// next, and would prefer the ringer's core for the sleeper.
    epoll: Epoll,
    name: u64,
}

/// A send may ring, so this must not allocate.
fn address(name: u64) -> io::Result<SocketAddr> {
    let mut address = *b"ferrule-doorbell-0123456789abcdef";
    for (place, digit) in address.iter_mut().rev().take(16).enumerate() {
        *digit = b"0123456789abcdef"[(name >> (4 * place)) as usize % 16];
    }
    SocketAddr::from_abstract_name(address)
}

impl Doorbell {
    pub(super) fn new() -> io::Result<Self> {
        let name = RandomState::new().hash_one(());
        let socket = UnixDatagram::bind_addr(&address(name)?)?;
        socket.set_nonblocking(true)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { socket, epoll, name })
    }

    /// What a neighbour needs to ring it.
    pub fn name(&self) -> u64 {
        self.name
    }

    /// Rings another doorbell. One that is full has been rung already, and one that is gone has no
    /// sleeper.
    pub fn ring(&self, name: u64) {
        let send = |from: &UnixDatagram| from.send_to_addr(&[0], &address(name)?);
        // Unread datagrams count against their sender too, and a few hundred use up its buffer.
        if send(&self.socket).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            _ = UnixDatagram::unbound()
                .and_then(|it| it.set_nonblocking(true).and_then(|()| send(&it)));
        }
    }

    /// It is readable from a ring until [`Self::clear`].
    pub(super) fn descriptor(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    pub(super) fn clear(&self) {
        _ = (0..BATCH).all(|_| self.socket.recv(&mut [0]).is_ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_rung(doorbell: &Doorbell) -> bool {
        doorbell.epoll.wait(&mut [EpollEvent::empty()], 0u8) == Ok(1)
    }

    #[test]
    fn a_ring_arrives_though_many_earlier_ones_are_unread() {
        let ringer = Doorbell::new().unwrap();
        let sleepers = Vec::from_iter((0..64).map(|_| Doorbell::new().unwrap()));
        for sleeper in &sleepers {
            assert!(!is_rung(sleeper));
            (0..20).for_each(|_| ringer.ring(sleeper.name()));
            assert!(is_rung(sleeper));
        }
        sleepers[0].clear();
        assert!(!is_rung(&sleepers[0]));
    }
}
