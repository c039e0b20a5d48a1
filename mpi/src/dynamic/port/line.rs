//! A socket between the roots of two groups that are about to meet, and what is said on it.
//!
//! ```text
//! port                      caller
//!   nonce            ->
//!                    <-       nonce, proof of the token
//!   proof, verdict   ->       (the caller now waits for an accept)
//!   introduction     ->
//!                    <-       introduction
//! ```

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use ferrule_base::{Nonce, Proof, Secret};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::Socket;

/// How long either end waits for what the other can say at once.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Enough for the cards of two million processes.
const LONGEST_INTRODUCTION: usize = 256 << 20;

/// The length of an encoded [`Knock`].
pub const KNOCK_LEN: usize = size_of::<Nonce>() + size_of::<Proof>();

#[derive(Serialize, Deserialize)]
pub struct Knock(pub Nonce, pub Proof);

#[derive(Serialize, Deserialize)]
pub struct Answer(pub Proof, pub Verdict);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Welcome,
    OtherUser,
}

/// In each proof, so that neither end can pass off the other's as its own.
#[derive(Clone, Copy)]
pub enum Role {
    Caller,
    Port,
}

/// What both proofs are bound to.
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
}

/// A connected, blocking socket.
pub struct Line(pub Socket);

impl Line {
    /// For values whose encoding has a fixed length.
    pub fn say(&self, value: &impl Serialize) -> io::Result<()> {
        self.write(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    /// For values whose encoding is as long as they are.
    pub fn hear<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.read(size_of::<T>())?).map_err(|_| not_ferrule())
    }

    pub fn introduce(&self, introduction: &[u8]) -> io::Result<()> {
        self.write(&[&(introduction.len() as u32).to_le_bytes(), introduction].concat())
    }

    pub fn hear_introduction(&self) -> io::Result<Vec<u8>> {
        match u32::from_le_bytes(self.hear()?) as usize {
            len @ ..=LONGEST_INTRODUCTION => self.read(len),
            _ => Err(not_ferrule()),
        }
    }

    /// Whether the other end has hung up.
    pub fn is_dead(&self) -> bool {
        let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
        match self.0.recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], flags) {
            Ok(len) => len == 0,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        // Not `write_all`: a C program does not ignore SIGPIPE.
        while !bytes.is_empty() {
            match self.0.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => bytes = &bytes[sent?..],
            }
        }
        Ok(())
    }

    fn read(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match (&self.0).take(len as u64).read_to_end(&mut bytes) {
            Ok(read) if read == len => Ok(bytes),
            Ok(_) => Err(io::Error::other("the other end hung up")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            Err(error) => Err(error),
        }
    }
}

pub fn not_ferrule() -> io::Error {
    io::Error::other("another program answers there")
}
