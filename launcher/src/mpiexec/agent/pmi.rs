//! The agent's end of a rank's PMI socket. It never waits: a rank that misbehaves is cut off.

use std::collections::VecDeque;
use std::io::{IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use ferrule_pmi::wire::{self, Command, Version};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

pub struct Connection {
    socket: Option<UnixStream>,
    unfinished: Vec<u8>,
    /// Sockets that came with commands.
    passed: VecDeque<UnixStream>,
    /// The process that wrote last. Under a wrapper script it is not the one that we started.
    writer: Option<i32>,
}

impl Connection {
    /// `socket` does not block.
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: Some(socket), unfinished: Vec::new(), passed: VecDeque::new(), writer: None }
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    pub fn writer(&self) -> Option<i32> {
        self.writer
    }

    /// The commands that have come.
    pub fn commands(&mut self) -> Vec<Command> {
        while self.unfinished.len() <= wire::MAX_LEN {
            match self.read() {
                Ok(1..) => {}
                Err(Errno::EAGAIN) => break,
                _ => {
                    self.socket = None;
                    break;
                }
            }
        }
        let whole =
            self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines = self.unfinished[..whole].split_inclusive(|&byte| byte == b'\n');
        let commands = lines.map(Command::from_line).collect();
        self.unfinished.drain(..whole);
        if self.unfinished.len() > wire::MAX_LEN {
            self.socket = None;
        }
        commands
    }

    fn read(&mut self) -> nix::Result<usize> {
        let fd = self.fd().ok_or(Errno::EBADF)?.as_raw_fd();
        let (mut bytes, mut control) = ([0; 4096], nix::cmsg_space!(libc::ucred, RawFd));
        let mut buffers = [IoSliceMut::new(&mut bytes)];
        let message =
            recvmsg::<()>(fd, &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
        for control in message.cmsgs().into_iter().flatten() {
            match control {
                ControlMessageOwned::ScmRights(fds) => {
                    // SAFETY: the kernel has just made these descriptors for us.
                    let sockets = fds.into_iter().map(|fd| unsafe { UnixStream::from_raw_fd(fd) });
                    self.passed.extend(sockets);
                }
                ControlMessageOwned::ScmCredentials(writer) if writer.pid() > 0 => {
                    self.writer = Some(writer.pid());
                }
                _ => {}
            }
        }
        let len = message.bytes;
        self.unfinished.extend(&bytes[..len]);
        Ok(len)
    }

    pub fn take_socket(&mut self) -> Option<UnixStream> {
        self.passed.pop_front()
    }

    pub fn answer(&mut self, answer: &Command) {
        self.socket
            .take_if(|socket| socket.write_all(answer.encode(Version::One).as_bytes()).is_err());
    }
}
