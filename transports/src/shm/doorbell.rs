//! Waking a neighbour to which there is no link.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// A socket whose datagrams end its process's sleep. They say nothing, so one from a stranger does
/// no harm.
pub struct Doorbell {
    socket: UnixDatagram,
    name: u64,
}

fn address(name: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("ferrule-doorbell-{name:016x}"))
}

impl Doorbell {
    pub(super) fn new() -> io::Result<Self> {
        let name = RandomState::new().hash_one(());
        let socket = UnixDatagram::bind_addr(&address(name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, name })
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

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(super) fn silence(&self) {
        while self.socket.recv(&mut [0]).is_ok() {}
    }
}
