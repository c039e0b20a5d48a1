//! The thread that answers an open port, so that a caller learns at once whether it is alive.
//!
//! Invariant: only callers that have proved the token reach the lobby.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::{Nonce, Secret};
use ferrule_engine::Endpoint;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use parking_lot::{Condvar, Mutex};
use socket2::{SockAddr, Socket};

use super::line::{Answer, KNOCK_LEN, Knock, Line, PATIENCE, Role, Transcript, Verdict};

/// Beyond this many callers that have proved nothing, the oldest is dropped.
const MOST_STRANGERS: usize = 128;

/// The pause after `accept` has failed, which it does at once while descriptors are short.
const REST: Duration = Duration::from_millis(10);

/// Where callers wait for an accept.
pub struct Lobby {
    /// `None` once the port is closed.
    callers: Mutex<Option<VecDeque<Line>>>,
    changed: Condvar,
    closing: EventFd,
}

pub struct Closed;

impl Lobby {
    pub fn new() -> io::Result<Self> {
        let closing = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Self { callers: Mutex::new(Some(VecDeque::new())), changed: Condvar::new(), closing })
    }

    /// The caller that has waited longest, if one comes within `patience`.
    pub fn next(&self, patience: Duration) -> Result<Option<Line>, Closed> {
        let mut callers = self.callers.lock();
        let is_empty =
            |callers: &mut Option<VecDeque<_>>| callers.as_ref().is_some_and(VecDeque::is_empty);
        self.changed.wait_while_for(&mut callers, is_empty, patience);
        Ok(callers.as_mut().ok_or(Closed)?.pop_front())
    }

    /// Hangs up on those who wait, and ends the porter.
    pub fn close(&self) {
        *self.callers.lock() = None;
        self.changed.notify_all();
        self.closing.write(1).expect("the counter is far from full");
    }

    fn admit(&self, line: Line) {
        if let Some(callers) = &mut *self.callers.lock() {
            callers.retain(|caller| !caller.is_dead());
            callers.push_back(line);
            self.changed.notify_one();
        }
    }
}

struct Stranger {
    line: Line,
    challenge: Nonce,
    verdict: Verdict,
    heard: Vec<u8>,
    since: Instant,
}

pub struct Porter {
    pub listeners: [Socket; 2],
    pub token: Secret,
    pub any_user: bool,
    pub lobby: Arc<Lobby>,
}

impl Porter {
    pub fn run(self) {
        let mut strangers = VecDeque::new();
        while self.wait(&strangers) {
            for listener in &self.listeners {
                match listener.accept() {
                    Ok((socket, from)) => strangers.extend(self.challenge(socket, &from)),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(_) => std::thread::sleep(REST),
                }
            }
            strangers = strangers.into_iter().filter_map(|it| self.listen_to(it)).collect();
            strangers.drain(..strangers.len().saturating_sub(MOST_STRANGERS));
        }
    }

    /// False once the port is closed.
    fn wait(&self, strangers: &VecDeque<Stranger>) -> bool {
        let sockets = self.listeners.iter().chain(strangers.iter().map(|it| &it.line.0));
        let descriptors = [self.lobby.closing.as_fd()].into_iter().chain(sockets.map(AsFd::as_fd));
        let mut watched = Vec::from_iter(descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let timeout = PollTimeout::from((!strangers.is_empty()).then_some(1000_u16));
        poll(&mut watched, timeout).is_err() || watched[0].any() != Some(true)
    }

    fn challenge(&self, socket: Socket, from: &SockAddr) -> io::Result<Stranger> {
        let same_user = match from.as_socket() {
            None => getsockopt(&socket, PeerCredentials)?.uid() == nix::unistd::geteuid().as_raw(),
            // Our own library calls from this node by the Unix socket, which names the user.
            Some(from) => !Endpoint::is_own_address(from.ip())?,
        };
        let verdict =
            if same_user || self.any_user { Verdict::Welcome } else { Verdict::OtherUser };
        socket.set_nonblocking(true)?;
        let (line, challenge) = (Line(socket), Nonce::random());
        line.say(&challenge)?;
        Ok(Stranger { line, challenge, verdict, heard: Vec::new(), since: Instant::now() })
    }

    /// Returns a stranger that may have more to say.
    fn listen_to(&self, mut stranger: Stranger) -> Option<Stranger> {
        let missing = (KNOCK_LEN - stranger.heard.len()) as u64;
        if let Err(error) = (&stranger.line.0).take(missing).read_to_end(&mut stranger.heard) {
            let in_time = stranger.since.elapsed() < PATIENCE;
            return (error.kind() == ErrorKind::WouldBlock && in_time).then_some(stranger);
        }
        let Stranger { line, challenge, verdict, heard, .. } = stranger;
        let Knock(knock, proof) = postcard::from_bytes(&heard).ok()?;
        let transcript = Transcript { token: self.token, challenge, knock };
        if transcript.verify(Role::Caller, &proof) {
            line.say(&Answer(transcript.prove(Role::Port), verdict)).ok()?;
            line.0.set_nonblocking(false).ok()?;
            if verdict == Verdict::Welcome {
                self.lobby.admit(line);
            }
        }
        None
    }
}
