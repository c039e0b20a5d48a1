//! A socket between the roots of two groups that are about to meet, and what is said on it.
//!
//! ```text
//! port                      caller
//!   nonce            ->
//!                    <-       nonce, proof of the token
//!   proof, verdict   ->
//!                    <-       proof of the user's key    (these two if the verdict asks for it)
//!   proof, verdict   ->       (the caller now waits for an accept)
//!   introduction     ->
//!                    <-       introduction
//!   confirmation     ->       the port has not turned to another caller meanwhile
//! ```
//!
//! Until the confirmation the port may hang up on a caller that is slow, which then calls again.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use ferrule_base::{Countdown, Nonce, Proof, Secret};
use ferrule_engine::Endpoint;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, getsockopt, recv, send, sockopt::PeerCredentials};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::Socket;

/// How long a port waits for what a caller can say at once.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Enough for the cards of two million processes.
const LONGEST_INTRODUCTION: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Knock(pub Nonce, pub Proof);

#[derive(Serialize, Deserialize)]
pub struct Answer(pub Proof, pub Verdict);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Welcome,
    OtherUser,
    ProveKey,
    /// The port's owner cannot read or create its own key.
    NoKey,
}

/// In each proof, so that neither end can pass off the other's as its own.
#[derive(Clone, Copy)]
pub enum Role {
    Caller,
    Port,
}

/// What all proofs are bound to.
#[derive(Clone, Copy)]
pub struct Transcript {
    pub token: Secret,
    pub challenge: Nonce,
    pub knock: Nonce,
}

impl Transcript {
    pub fn prove(&self, role: Role) -> Proof {
        self.token.prove(&[&[role as u8], &self.challenge.0, &self.knock.0])
    }

    pub fn verify(&self, role: Role, proof: &Proof) -> bool {
        self.token.verify(&[&[role as u8], &self.challenge.0, &self.knock.0], proof)
    }

    /// The token is in it, so that the owner of another port cannot pass the proof on.
    pub fn prove_key(&self, key: Secret, role: Role) -> Proof {
        key.prove(&[&[role as u8], &self.challenge.0, &self.knock.0, &self.token.0])
    }

    pub fn verify_key(&self, key: Secret, role: Role, proof: &Proof) -> bool {
        key.verify(&[&[role as u8], &self.challenge.0, &self.knock.0, &self.token.0], proof)
    }
}

/// Asked after each [`Countdown::STEP`] of waiting whether to wait on. If not, the wait fails with
/// [`ErrorKind::Interrupted`].
pub type GoOn<'a> = &'a mut dyn FnMut() -> bool;

/// A connected socket, blocking or not. Silence never fails it while the other node answers.
pub struct Line(pub Socket);

impl Line {
    /// For values whose encoding has a fixed length, and is too short to fill a socket.
    pub fn say(&self, value: &impl Serialize) -> io::Result<()> {
        self.write(&postcard::to_stdvec(value).map_err(io::Error::other)?, &mut || false)
    }

    /// For values whose encoding is as long as they are.
    pub fn hear<T: DeserializeOwned>(&self, go_on: GoOn) -> io::Result<T> {
        postcard::from_bytes(&self.read(size_of::<T>(), go_on)?).map_err(|_| not_ferrule())
    }

    pub fn introduce(&self, introduction: &[u8], go_on: GoOn) -> io::Result<()> {
        self.write(&[&(introduction.len() as u32).to_le_bytes(), introduction].concat(), go_on)
    }

    pub fn hear_introduction(&self, go_on: GoOn) -> io::Result<Vec<u8>> {
        match u32::from_le_bytes(self.hear(go_on)?) as usize {
            len @ ..=LONGEST_INTRODUCTION => self.read(len, go_on),
            _ => Err(not_ferrule()),
        }
    }

    /// Whether the other end has hung up.
    pub fn is_dead(&self) -> bool {
        match recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) {
            Ok(len) => len == 0,
            Err(errno) => errno != Errno::EAGAIN,
        }
    }

    /// For a Unix socket.
    pub fn leads_to_own_user(&self) -> io::Result<bool> {
        Ok(getsockopt(&self.0, PeerCredentials)?.uid() == nix::unistd::geteuid().as_raw())
    }

    /// Waits until the socket is ready for `events`, or has failed.
    pub fn wait(&self, events: PollFlags, go_on: GoOn) -> io::Result<()> {
        let step = PollTimeout::try_from(Countdown::STEP).expect("a step is short");
        while !matches!(poll(&mut [PollFd::new(self.0.as_fd(), events)], step), Ok(1..)) {
            if !go_on() {
                return Err(ErrorKind::Interrupted.into());
            }
            if Endpoint::has_vanished(&self.0) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    fn write(&self, mut bytes: &[u8], go_on: GoOn) -> io::Result<()> {
        // A C program does not ignore SIGPIPE.
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        while !bytes.is_empty() {
            match send(self.0.as_raw_fd(), bytes, flags) {
                Err(Errno::EAGAIN) => self.wait(PollFlags::POLLOUT, go_on)?,
                sent => bytes = &bytes[sent?..],
            }
        }
        Ok(())
    }

    fn read(&self, len: usize, go_on: GoOn) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            match recv(self.0.as_raw_fd(), &mut bytes[filled..], MsgFlags::MSG_DONTWAIT) {
                Ok(0) => {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end hung up"));
                }
                Err(Errno::EAGAIN) => self.wait(PollFlags::POLLIN, go_on)?,
                read => filled += read?,
            }
        }
        Ok(bytes)
    }
}

pub fn not_ferrule() -> io::Error {
    io::Error::other("another program answers there")
}
