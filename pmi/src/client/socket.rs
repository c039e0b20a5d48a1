//! Requests and answers on a PMI socket.

use std::io::{self, BufReader, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg};
use parking_lot::Mutex;
use socket2::Socket;

use crate::environment::PMI_FD;
use crate::reclaim::{self, Source};
use crate::wire::{Command, Version};
use crate::{Error, Result, environment, framed};

/// Another thread may read the answer to a fence, so the one that waits looks again this often.
const FENCE_RECHECK_MS: u8 = 250;

/// The socket whose descriptor the variable `name` holds, if that is one.
pub(crate) fn descriptor(name: &str) -> Option<RawFd> {
    environment::read(name).filter(|&fd| {
        // SAFETY: `stat` is plain data, for which zeroes are valid, and `fstat` takes any number.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            libc::fstat(fd, &mut status) == 0 && status.st_mode & libc::S_IFMT == libc::S_IFSOCK
        }
    })
}

/// Takes over the socket whose descriptor the variable `name` holds. Call it once for a name.
pub(super) fn inherit(name: &'static str) -> Result<UnixStream> {
    let fd = descriptor(name).ok_or_else(|| bad_variable(name))?;
    // SAFETY: the descriptor is open, and the launcher left it for this library alone.
    let socket = unsafe { Socket::from_raw_fd(fd) };
    // A program that this rank runs must not speak in its name.
    socket.set_cloexec(true)?;
    socket.set_nonblocking(false)?;
    Ok(socket.into())
}

/// The socket that Ferrule's `mpiexec` gave to this rank, whether or not it was inherited.
pub(super) fn reclaim(source: &Source) -> Result<UnixStream> {
    // SAFETY: `descriptor` has found it open, and it is only looked at.
    let inode = |fd| reclaim::inode(unsafe { BorrowedFd::borrow_raw(fd) }).ok();
    match descriptor(PMI_FD).and_then(inode) == Some(source.inode) {
        true => inherit(PMI_FD),
        false => source.fetch().map_err(|_| bad_variable(PMI_FD)),
    }
}

/// Under Yama's `ptrace_scope=1`, the kernel copies from a process only for its ancestors, and for
/// the descendants of one that it names. The launcher that made `socket` started the node's ranks.
pub(super) fn admit_neighbours(socket: &UnixStream) {
    if let Some(launcher) = getsockopt(socket, PeerCredentials).ok().filter(|it| it.pid() > 1) {
        // SAFETY: the call takes no pointer. Without Yama it fails, and is not needed.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher.pid() as libc::c_ulong, 0, 0, 0) };
    }
}

pub(super) fn bad_variable(name: &'static str) -> Error {
    Error::Variable { name, value: environment::read(name).unwrap_or_default() }
}

/// Threads take turns with their requests, which go on while a fence is under way.
pub(crate) struct PmiSocket {
    socket: Arc<Socket>,
    pub version: Version,
    answers: Mutex<Answers>,
}

struct Answers {
    reader: BufReader<Reader>,
    /// The answer to the fence, if it came ahead of another.
    fence: Option<Command>,
}

struct Reader(Arc<Socket>);

impl io::Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(bytes)
    }
}

impl PmiSocket {
    /// Every conversation opens in the first version.
    pub fn new(socket: impl Into<Socket>) -> Self {
        let socket = Arc::new(socket.into());
        let answers = Answers { reader: BufReader::new(Reader(socket.clone())), fence: None };
        Self { socket, version: Version::One, answers: Mutex::new(answers) }
    }

    /// Sends a request that has no answer, or none yet.
    pub fn send(&self, request: &Command) -> Result<()> {
        Ok(framed::send_all(&self.socket, request.encode(self.version).as_bytes())?)
    }

    /// Sends `request` with one end of a new socket, and returns the other end.
    pub fn send_with_socket(&self, request: &Command) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let text = request.encode(self.version);
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(text.as_bytes())],
            &[ControlMessage::ScmRights(&[theirs.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(ours)
    }

    pub fn receive(&self) -> io::Result<Command> {
        Command::read(&mut self.answers.lock().reader, self.version)
    }

    /// Sends `request`, and returns its answer, even one that reports a failure.
    pub fn exchange(&self, request: &Command) -> Result<Command> {
        let mut answers = self.answers.lock();
        self.send(request)?;
        loop {
            let answer = Command::read(&mut answers.reader, self.version)?;
            if !matches!(answer.name(), "barrier_out" | "kvs-fence-response") {
                return Ok(answer);
            }
            answers.fence = Some(answer);
        }
    }

    /// Sends `request`, and picks what is wanted from an answer that reports success.
    pub fn ask<T>(&self, request: Command, pick: impl Fn(&Command) -> Option<T>) -> Result<T> {
        let answer = self.exchange(&request)?;
        pick(&answer).filter(|_| succeeded(&answer)).ok_or_else(|| refusal(request.name(), &answer))
    }

    pub fn ask_field<T: FromStr>(&self, request: Command, key: &str) -> Result<T> {
        self.ask(request, |answer| answer.field(key))
    }

    pub fn execute(&self, request: Command) -> Result<()> {
        self.ask(request, |_| Some(()))
    }

    pub fn start_fence(&self) -> Result<()> {
        let name = if self.version == Version::One { "barrier_in" } else { "kvs-fence" };
        self.send(&Command::new(name))
    }

    /// How the fence has ended, if it has. The socket becomes readable when it does.
    pub fn test_fence(&self) -> Option<Result<()>> {
        let mut answers = self.answers.lock();
        let answer = match answers.fence.take() {
            Some(answer) => Ok(answer),
            None if answers.reader.buffer().is_empty() && !self.is_readable(0) => return None,
            None => Command::read(&mut answers.reader, self.version).map_err(Error::from),
        };
        Some(answer.and_then(|it| if succeeded(&it) { Ok(()) } else { Err(refusal("fence", &it)) }))
    }

    pub fn fence(&self) -> Result<()> {
        self.start_fence()?;
        loop {
            self.is_readable(FENCE_RECHECK_MS);
            if let Some(result) = self.test_fence() {
                return result;
            }
        }
    }

    /// Gives the launcher time to end the job, so that peers do not see this process go first.
    pub fn await_end(&self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while !self.is_readable(u8::MAX) && Instant::now() < deadline {}
    }

    fn is_readable(&self, within_ms: u8) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], within_ms) == Ok(1)
    }
}

impl AsFd for PmiSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) fn succeeded(answer: &Command) -> bool {
    answer.text("rc").is_none_or(|code| code == "0")
}

fn refusal(request: &str, answer: &Command) -> Error {
    Error::Refused { request: request.to_owned(), answer: answer.to_string() }
}
