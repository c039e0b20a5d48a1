//! The connection between the head and one agent, over a socket or a pair of pipes.
//!
//! An end that has nothing to say sends a heartbeat, so silence means that its node is gone.

use std::fs::File;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ferrule_base::settings::engine::PEER_TIMEOUT;
use ferrule_pmi::framed;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// An agent's first line is this and its version. Whatever a login script prints comes before.
pub const BANNER: &str = "ferrule-agent ";

/// After this much silence, the other end counts as lost.
pub fn patience() -> Duration {
    Duration::from_secs((*PEER_TIMEOUT.get()).max(1).into())
}

/// How often an end with that patience needs to hear from the other.
pub fn heartbeat(patience: Duration) -> Duration {
    patience / 4
}

pub struct Sender<T>(File, PhantomData<T>);

impl<T: Serialize> Sender<T> {
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self(fd.into().into(), PhantomData)
    }

    /// `None` is a heartbeat.
    pub fn send(&mut self, message: Option<&T>) -> io::Result<()> {
        let mut frame = framed::encode(&message)?;
        // `srun` holds output back until a line ends.
        frame.push(b'\n');
        self.0.write_all(&frame)
    }
}

/// It reads nothing ahead, so its descriptor can be polled.
pub struct Receiver<T> {
    file: File,
    patience: Option<Duration>,
    messages: PhantomData<T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    pub fn new(fd: impl Into<OwnedFd>, patience: Option<Duration>) -> Self {
        Self { file: fd.into().into(), patience, messages: PhantomData }
    }

    /// `None` is a heartbeat.
    pub fn receive(&mut self) -> io::Result<Option<T>> {
        let message = framed::receive(&mut *self)?;
        self.read_exact(&mut [0])?;
        Ok(message)
    }

    /// Skips to the agent's banner, and returns the version in it.
    pub fn agent_version(&mut self) -> io::Result<String> {
        const MOST_CHATTER: usize = 1 << 20;
        let (mut line, mut byte) = (Vec::new(), [0]);
        for _ in 0..MOST_CHATTER {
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

impl<T> Read for Receiver<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(patience) = self.patience {
            let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
            if poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], timeout)? == 0 {
                let silence =
                    format!("no answer for {} s (FERRULE_PEER_TIMEOUT)", patience.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, silence));
            }
        }
        self.file.read(buffer)
    }
}

impl<T> AsFd for Receiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
