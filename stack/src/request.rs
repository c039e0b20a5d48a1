//! The receiving end of a process's request to have its stack reported.

use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use serde::{Deserialize, Serialize};

use crate::registers::STACK_POINTER;
use crate::sender::Message;
use crate::stack::Trace;
use crate::unwind::Unwinder;

/// How far below the stack pointer an instruction may store.
const BELOW_STACK_POINTER: u64 = 512;

/// Its sender waits until this is dropped.
pub struct Request {
    socket: UnixStream,
    /// `None` for a rank that waits in MPI.
    pub crash: Option<Crash>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Crash {
    pub signal: i32,
    /// The memory that could not be accessed.
    pub address: Option<u64>,
    pub is_stack_overflow: bool,
}

impl Request {
    /// It does not wait, since a sender writes the request before it passes the socket on.
    pub fn receive(socket: UnixStream) -> io::Result<(Self, Trace)> {
        let mut bytes = [0; size_of::<Message>()];
        let (mut buffers, mut control) =
            ([IoSliceMut::new(&mut bytes)], nix::cmsg_space!([RawFd; 3]));
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
        let received = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), flags)?;
        let mut files = Vec::new();
        for control in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(fds) = control {
                // SAFETY: the kernel has just made these descriptors for us.
                files.extend(fds.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }));
            }
        }
        let files =
            <[File; 3]>::try_from(files).ok().filter(|_| received.bytes == size_of::<Message>());
        let [memory, maps, root] = files.ok_or(io::ErrorKind::InvalidData)?;
        // SAFETY: a message consists of integers, so any bytes are one.
        let message: Message = unsafe { std::mem::transmute(bytes) };

        let mut unwinder = Unwinder::new(memory, maps)?;
        let address = (message.has_address != 0).then_some(message.address);
        let top = message.registers.general[STACK_POINTER].saturating_sub(BELOW_STACK_POINTER);
        let has_room = unwinder.maps.find(top).is_some_and(|it| it.is_writable);
        let is_stack_overflow = !has_room && address.is_some_and(|address| address >= top);
        let crash = Crash { signal: message.signal, address, is_stack_overflow };
        let crash = (message.signal != 0).then_some(crash);
        let trace = Trace::new(&mut unwinder, message.registers, root, crash.is_some());
        Ok((Self { socket, crash }, trace))
    }

    /// Tells the sender that the user will see its stack.
    pub fn confirm(mut self) {
        // It fails only if the sender has been killed.
        let _ = self.socket.write(&[0]);
    }
}
