//! Requests and answers on a PMI socket.

use std::io::{self, BufReader, IoSlice};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use socket2::Socket;

use crate::wire::{Command, Version};
use crate::{Error, Result, environment};

/// Takes over the socket whose descriptor the variable `name` holds. Call it once for a name.
pub(super) fn inherit(name: &'static str) -> Result<UnixStream> {
    let is_socket = |fd: &RawFd| {
        // SAFETY: `stat` is plain data, for which zeroes are valid, and `fstat` takes any number.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            libc::fstat(*fd, &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFSOCK
        }
    };
    let fd = environment::read(name).filter(is_socket).ok_or_else(|| bad_variable(name))?;
    // SAFETY: the descriptor is open, and the launcher left it for this library alone.
    let socket = unsafe { Socket::from_raw_fd(fd) };
    // A program that this rank runs must not speak in its name.
    socket.set_cloexec(true)?;
    socket.set_nonblocking(false)?;
    Ok(socket.into())
}

pub(super) fn bad_variable(name: &'static str) -> Error {
    Error::Variable { name, value: environment::read(name).unwrap_or_default() }
}

pub(crate) struct PmiSocket {
    reader: BufReader<Socket>,
    pub version: Version,
}

impl PmiSocket {
    /// Every conversation opens in the first version.
    pub fn new(socket: impl Into<Socket>) -> Self {
        Self { reader: BufReader::new(socket.into()), version: Version::One }
    }

    pub fn send(&mut self, request: &Command) -> Result<()> {
        Ok(crate::framed::send_all(self.reader.get_ref(), request.encode(self.version).as_bytes())?)
    }

    /// Sends `request` with one end of a new socket, and returns the other end.
    pub fn send_with_socket(&mut self, request: &Command) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let text = request.encode(self.version);
        sendmsg::<()>(
            self.reader.get_ref().as_raw_fd(),
            &[IoSlice::new(text.as_bytes())],
            &[ControlMessage::ScmRights(&[theirs.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(ours)
    }

    pub fn receive(&mut self) -> io::Result<Command> {
        Command::read(&mut self.reader, self.version)
    }

    /// Sends `request`, and picks what is wanted from an answer that reports success.
    pub fn ask<T>(&mut self, request: Command, pick: impl Fn(&Command) -> Option<T>) -> Result<T> {
        self.send(&request)?;
        let answer = self.receive()?;
        let succeeded = answer.text("rc").is_none_or(|code| code == "0");
        pick(&answer).filter(|_| succeeded).ok_or_else(|| Error::Refused {
            request: request.name().to_owned(),
            answer: answer.to_string(),
        })
    }

    pub fn ask_field<T: FromStr>(&mut self, request: Command, key: &str) -> Result<T> {
        self.ask(request, |answer| answer.field(key))
    }

    pub fn order(&mut self, request: Command) -> Result<()> {
        self.ask(request, |_| Some(()))
    }

    /// Gives the launcher time to end the job, so that peers do not see this process go first.
    pub fn await_end(&mut self, patience: std::time::Duration) {
        if self.reader.get_ref().set_read_timeout(Some(patience)).is_ok() {
            let _ = self.receive();
        }
    }
}
