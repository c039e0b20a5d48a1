//! A socket that carries the messages of a handshake. Nothing here blocks.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ferrule_transports::{passing, silence};
use nix::sys::epoll::EpollFlags;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use socket2::{SockAddr, Socket, Type};

use super::message::{MAX_LEN, Message};
use super::network::detect_silence;
use super::poller::{Poller, Serial};

/// Each message follows its length.
const PREFIX: usize = size_of::<u16>();

/// No message comes with more.
const MOST_DESCRIPTORS: usize = 2;

/// Enough for the cards of two million processes.
const LONGEST_INTRODUCTION: usize = 256 << 20;

/// A part of an introduction fits a message, with its kind and its length.
const PART_LEN: usize = MAX_LEN - 8;

/// The poller reports only changes, so its owner must receive until nothing is left.
pub struct Stream {
    socket: Socket,
    serial: Serial,
    /// Of the other end.
    address: SockAddr,
    /// The start of the next message, and the descriptors that came with it.
    inbox: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    /// The parts of an introduction that have arrived so far.
    introduction: Vec<u8>,
    /// The rest of our own introduction, for which the socket had no room.
    outbox: VecDeque<u8>,
}

impl Stream {
    /// Leaves the socket's options as they are.
    pub fn new(socket: Socket, address: SockAddr, poller: &Poller) -> io::Result<Self> {
        let edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        let serial = poller.add(&socket, edges)?;
        let (inbox, descriptors, introduction, outbox) = Default::default();
        Ok(Self { socket, serial, address, inbox, descriptors, introduction, outbox })
    }

    /// Starts to connect. When the poller first reports the socket, call [`Self::on_connected`].
    pub fn connect(address: &SockAddr, poller: &Poller) -> io::Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
        match socket.connect(address) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Self::new(socket, address.clone(), poller),
        }
    }

    /// Sets the options for a handshake, or returns why the socket did not connect.
    pub fn on_connected(&self) -> io::Result<()> {
        if let Some(error) = self.socket.take_error()? {
            return Err(error);
        }
        if !self.is_unix() {
            self.socket.set_tcp_nodelay(true)?;
            detect_silence(&self.socket)?;
        }
        self.socket.set_nonblocking(true)
    }

    /// Ends the handshake. The socket keeps its keep-alive, but loses its limit on unacknowledged
    /// data, which would also give up on a peer that computes while its window is full.
    pub fn into_socket(self) -> OwnedFd {
        if !self.is_unix() {
            self.socket.set_tcp_user_timeout(None).expect("it was set before");
        }
        self.socket.into()
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn address(&self) -> &SockAddr {
        &self.address
    }

    pub fn is_unix(&self) -> bool {
        self.address.is_unix()
    }

    /// For a Unix socket: whether the kernel says that our own user is at the other end.
    pub fn leads_to_own_user(&self) -> bool {
        getsockopt(&self.socket, PeerCredentials).is_ok_and(|it| it.uid() == geteuid().as_raw())
    }

    pub fn send(&self, message: &Message) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// One message cannot fill a socket, so a short write is a failure.
    pub fn send_with(&self, message: &Message, descriptors: &[OwnedFd]) -> io::Result<()> {
        let (bytes, descriptors) = (encode(message), descriptors.iter().map(AsFd::as_fd));
        match passing::send(&self.socket, &bytes, &Vec::from_iter(descriptors))? {
            len if len == bytes.len() => Ok(()),
            _ => Err(ErrorKind::WriteZero.into()),
        }
    }

    /// Only queues it. [`Self::flush`] and each receive send as much as the socket takes.
    pub fn queue_introduction(&mut self, introduction: &[u8]) {
        for part in introduction.chunks(PART_LEN).chain([&[][..]]) {
            self.outbox.extend(encode(&Message::Introduction(part.to_vec())));
        }
    }

    /// Returns whether all has been sent.
    pub fn flush(&mut self) -> io::Result<bool> {
        while !self.outbox.is_empty() {
            match passing::send(&self.socket, self.outbox.as_slices().0, &[]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                sent => drop(self.outbox.drain(..sent?)),
            }
        }
        Ok(true)
    }

    /// The next message, if it is all here. Never reads past it, since frames may follow.
    pub fn receive(&mut self) -> io::Result<Option<Message>> {
        self.flush()?;
        loop {
            let body = self.inbox.first_chunk().map(|&prefix| u16::from_le_bytes(prefix).into());
            if body > Some(MAX_LEN) || self.descriptors.len() > MOST_DESCRIPTORS {
                return Err(garbled());
            }
            let missing = PREFIX + body.unwrap_or(0) - self.inbox.len();
            if missing == 0 {
                let message = postcard::from_bytes(&self.inbox[PREFIX..]).map_err(|_| garbled())?;
                self.inbox.clear();
                return Ok(Some(message));
            }
            let mut bytes = vec![0; missing];
            match passing::receive(&self.socket, &mut bytes, &mut self.descriptors) {
                Ok(0) => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "it closed the connection",
                    ));
                }
                Ok(len) => self.inbox.extend_from_slice(&bytes[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(silence::error()),
                Err(error) => return Err(error),
            }
        }
    }

    /// The descriptors that came with the last message.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.descriptors)
    }

    /// The other end's introduction, if it is all here.
    pub fn receive_introduction(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(message) = self.receive()? {
            match message {
                Message::Introduction(part) if part.is_empty() => {
                    return Ok(Some(std::mem::take(&mut self.introduction)));
                }
                Message::Introduction(part) if self.introduction.len() < LONGEST_INTRODUCTION => {
                    self.introduction.extend(part);
                }
                _ => return Err(garbled()),
            }
        }
        Ok(None)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn encode(message: &Message) -> Vec<u8> {
    let body = postcard::to_stdvec(message).expect("a message encodes");
    [&(body.len() as u16).to_le_bytes(), &body[..]].concat()
}

pub fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what answers there is not Ferrule")
}

#[cfg(test)]
mod tests {
    use socket2::Domain;

    use super::*;

    #[test]
    fn introductions_longer_than_the_socket_cross_and_nothing_after_them_is_read() {
        let poller = Poller::new().unwrap();
        let [mut left, mut right] =
            <[_; 2]>::from(Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap())
                .map(|socket| Stream::new(socket, SockAddr::unix("").unwrap(), &poller).unwrap());
        let long = Vec::from_iter((0..100 * PART_LEN).map(|index| (index % 251) as u8));
        left.queue_introduction(&long);
        right.queue_introduction(&long[1..]);
        let (mut at_left, mut at_right) = (None, None);
        while at_left.is_none() || at_right.is_none() {
            if left.flush().unwrap() && at_left.is_none() {
                at_left = left.receive_introduction().unwrap();
            }
            at_right = at_right.or_else(|| right.receive_introduction().unwrap());
            right.flush().unwrap();
        }
        assert!(at_left.unwrap() == long[1..] && at_right.unwrap() == long);

        left.queue_introduction(b"short");
        assert!(left.flush().unwrap());
        left.send(&Message::Ready).unwrap();
        assert_eq!(right.receive_introduction().unwrap().unwrap(), b"short");
        assert!(right.inbox.is_empty());
        assert!(matches!(right.receive(), Ok(Some(Message::Ready))));
    }
}
