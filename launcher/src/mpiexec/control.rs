//! The control connection between a remote agent and its parent.
//!
//! An end that has nothing to say sends heartbeats. It counts as lost only if they cease and its
//! node fails the [keep-alive](super::keepalive) too, so either end may be stopped for any time.
//!
//! A fault-tolerant job goes on without the ranks of a node that its network has lost. Those must not
//! go on by themselves, so then the keep-alive alone decides.

use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use ferrule_base::settings::engine::PEER_TIMEOUT;
use ferrule_pmi::framed;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clock::TICK;
use super::keepalive::Keepalive;
use super::stdio;

/// An agent's first line is this and its version. Whatever a login script prints comes before.
pub const BANNER: &str = "ferrule-agent ";

static KEEPALIVE_DECIDES: AtomicBool = AtomicBool::new(false);

pub fn let_keepalive_decide() {
    KEEPALIVE_DECIDES.store(true, Relaxed);
}

/// A relay goes by the head's, which `ssh` may not have put in its environment.
static PARENTS_TIMEOUT: OnceLock<Duration> = OnceLock::new();

pub fn inherit_peer_timeout(timeout: Duration) {
    PARENTS_TIMEOUT.get_or_init(|| timeout);
}

pub fn peer_timeout() -> Duration {
    let own = || Duration::from_secs((*PEER_TIMEOUT.get()).max(1).into());
    PARENTS_TIMEOUT.get().copied().unwrap_or_else(own)
}

fn heartbeat(peer_timeout: Duration) -> Duration {
    peer_timeout / 4
}

/// Starts a thread that sends messages and heartbeats, so that a full pipe blocks nobody else.
/// If the connection breaks, the [`Receiver`] reports the cause.
pub fn sender<T: Serialize + Send + 'static>(
    fd: impl Into<OwnedFd>,
    peer_timeout: Duration,
) -> io::Result<mpsc::Sender<T>> {
    let (messages, queue) = mpsc::channel();
    send_all(fd.into(), peer_timeout, None, queue).map(|()| messages)
}

/// As [`sender`], for `first` and then all of `queue`.
pub fn send_all<T: Serialize + Send + 'static>(
    fd: OwnedFd,
    peer_timeout: Duration,
    mut first: Option<T>,
    queue: mpsc::Receiver<T>,
) -> io::Result<()> {
    let run = move || loop {
        let next = first.take().map_or_else(|| queue.recv_timeout(heartbeat(peer_timeout)), Ok);
        let message = match next {
            Err(RecvTimeoutError::Disconnected) => return io::Result::Ok(()),
            message => message.ok(),
        };
        let mut frame = framed::encode(&message)?;
        // `srun` holds output back until a line ends.
        frame.push(b'\n');
        stdio::write_all(fd.as_fd(), &frame)?;
    };
    std::thread::Builder::new().spawn(run).map(drop)
}

pub struct Receiver<T> {
    file: File,
    /// Without a keep-alive connection, a read has no time limit.
    pub keepalive: Option<Keepalive>,
    last_heard: Instant,
    messages: PhantomData<T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        let file = fd.into().into();
        Self { file, keepalive: None, last_heard: Instant::now(), messages: PhantomData }
    }

    pub fn receive(&mut self) -> io::Result<T> {
        loop {
            let message: Option<T> = framed::receive(&mut *self)?;
            self.read_exact(&mut [0])?;
            if let Some(message) = message {
                return Ok(message);
            }
        }
    }

    /// Skips to the agent's banner, and returns the version in it. `go_on` is asked at each tick.
    pub fn agent_version(
        &mut self,
        mut go_on: impl FnMut() -> io::Result<()>,
    ) -> io::Result<String> {
        const MOST_CHATTER: usize = 1 << 20;
        let (mut line, mut byte) = (Vec::new(), [0]);
        for _ in 0..MOST_CHATTER {
            while !self.is_ready_within(TICK)? {
                go_on()?;
            }
            self.read_exact(&mut byte)?;
            if byte != *b"\n" {
                line.extend(byte);
            } else if let Some((_, version)) = String::from_utf8_lossy(&line).split_once(BANNER) {
                return Ok(version.to_owned());
            } else {
                line.clear();
            }
        }
        Err(io::Error::other("its login script prints without end"))
    }
}

impl<T> Receiver<T> {
    fn is_ready_within(&self, limit: Duration) -> io::Result<bool> {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], limit) {
            Err(Errno::EINTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }

    fn wait(&self, keepalive: &Keepalive) -> io::Result<()> {
        let timeout = keepalive.timeout;
        let decides = KEEPALIVE_DECIDES.load(Relaxed);
        let mut limit = if decides { Duration::ZERO } else { 2 * heartbeat(timeout) };
        loop {
            let is_ready = self.is_ready_within(limit)?;
            // If messages came long after the keep-alive failed, it ran over another network.
            let is_silent = |failed| !is_ready && self.last_heard < failed + timeout;
            if keepalive.failed().is_some_and(|failed| decides || is_silent(failed)) {
                let cause = format!("no answer for {} s (FERRULE_PEER_TIMEOUT)", timeout.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
            }
            if is_ready {
                return Ok(());
            }
            limit = timeout / 16;
        }
    }
}

impl<T> Read for Receiver<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(keepalive) = &self.keepalive {
            self.wait(keepalive)?;
        }
        let len = self.file.read(buffer)?;
        self.last_heard = Instant::now();
        Ok(len)
    }
}
