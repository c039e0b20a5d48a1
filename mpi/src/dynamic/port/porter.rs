//! The thread that answers an open port, so that a caller learns at once whether it is alive.
//!
//! Invariant: only callers that have proved the token reach the lobby. Unless the port is for any
//! user, they are also its owner's: on this node the kernel says so, and elsewhere they prove the
//! user's key.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use ferrule_base::{Nonce, Proof, Secret, log};
use ferrule_engine::Endpoint;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex};
use socket2::{SockAddr, Socket};

use super::key::KeyFile;
use super::line::{Answer, Knock, Line, PATIENCE, Role, Transcript, Verdict};

/// Beyond this many callers that have yet to prove themselves, the oldest is dropped.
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

    pub fn is_closed(&self) -> bool {
        self.callers.lock().is_none()
    }

    pub fn len(&self) -> usize {
        self.callers.lock().as_ref().map_or(0, VecDeque::len)
    }

    /// Hangs up on those who wait, and ends the porter.
    pub fn close(&self) {
        *self.callers.lock() = None;
        self.changed.notify_all();
        self.closing.write(1).expect("the counter is far from full");
    }

    fn admit(&self, line: Line) {
        if let Some(callers) = &mut *self.callers.lock() {
            callers.push_back(line);
            self.changed.notify_one();
        }
    }

    fn drop_the_dead(&self) {
        if let Some(callers) = &mut *self.callers.lock() {
            callers.retain(|caller| !caller.is_dead());
        }
    }
}

/// What a stranger has to say next.
enum Awaiting {
    /// With the verdict that a right one gets.
    Knock(Nonce, Verdict),
    KeyProof(Transcript, Secret),
}

struct Stranger {
    line: Line,
    awaiting: Awaiting,
    heard: Vec<u8>,
    since: Instant,
}

impl Stranger {
    fn new(line: Line, awaiting: Awaiting) -> Self {
        Self { line, awaiting, heard: Vec::new(), since: Instant::now() }
    }
}

pub struct Porter {
    pub listeners: [Socket; 2],
    pub token: Secret,
    /// `None` if the token is enough.
    pub key: Option<KeyFile>,
    pub lobby: Arc<Lobby>,
}

impl Porter {
    pub fn run(self) {
        // The process needs descriptors to meet its callers. Further ones wait in the backlog.
        let share = Endpoint::descriptor_limit() / 8;
        let mut strangers = VecDeque::new();
        loop {
            let listeners = if self.lobby.len() < share { &self.listeners[..] } else { &[] };
            if !self.wait(listeners, &strangers) {
                return;
            }
            if listeners.is_empty() {
                self.lobby.drop_the_dead();
            }
            for listener in listeners {
                match listener.accept() {
                    Ok((socket, from)) => strangers.extend(self.challenge(socket, &from)),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(_) => std::thread::sleep(REST),
                }
            }
            strangers = strangers.into_iter().filter_map(|it| self.listen_to(it)).collect();
            strangers.drain(..strangers.len().saturating_sub(MOST_STRANGERS.min(share)));
        }
    }

    /// False once the port is closed.
    fn wait(&self, listeners: &[Socket], strangers: &VecDeque<Stranger>) -> bool {
        let sockets = listeners.iter().chain(strangers.iter().map(|it| &it.line.0));
        let descriptors = [self.lobby.closing.as_fd()].into_iter().chain(sockets.map(AsFd::as_fd));
        let mut watched = Vec::from_iter(descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let is_idle = strangers.is_empty() && !listeners.is_empty();
        let timeout = PollTimeout::from((!is_idle).then_some(100_u16));
        poll(&mut watched, timeout).is_err() || watched[0].any() != Some(true)
    }

    fn challenge(&self, socket: Socket, from: &SockAddr) -> io::Result<Stranger> {
        socket.set_nonblocking(true)?;
        let (line, challenge) = (Line(socket), Nonce::random());
        let verdict = match &self.key {
            None => Verdict::Welcome,
            Some(_) if !from.is_unix() => Verdict::ProveKey,
            Some(_) if line.leads_to_own_user()? => Verdict::Welcome,
            Some(_) => Verdict::OtherUser,
        };
        line.say(&challenge)?;
        Ok(Stranger::new(line, Awaiting::Knock(challenge, verdict)))
    }

    /// Returns a stranger that has more to say.
    fn listen_to(&self, mut stranger: Stranger) -> Option<Stranger> {
        let len = match stranger.awaiting {
            Awaiting::Knock(..) => size_of::<Knock>(),
            Awaiting::KeyProof(..) => size_of::<Proof>(),
        };
        let missing = (len - stranger.heard.len()) as u64;
        if let Err(error) = (&stranger.line.0).take(missing).read_to_end(&mut stranger.heard) {
            let in_time = stranger.since.elapsed() < PATIENCE;
            return (error.kind() == ErrorKind::WouldBlock && in_time).then_some(stranger);
        }
        let Stranger { line, awaiting, heard, .. } = stranger;
        // A wrong proof gets an answer that proves nothing, or its sender would call again.
        let refusal = Answer(Secret::random().prove(&[]), Verdict::OtherUser);
        let (answer, next) = match awaiting {
            Awaiting::Knock(challenge, verdict) => {
                let Knock(knock, proof) = postcard::from_bytes(&heard).ok()?;
                let transcript = Transcript { token: self.token, challenge, knock };
                let answer = |verdict| Answer(transcript.prove(Role::Port), verdict);
                match verdict {
                    _ if !transcript.verify(Role::Caller, &proof) => (refusal, None),
                    Verdict::ProveKey => match self.load_key() {
                        Some(key) => (answer(verdict), Some(Awaiting::KeyProof(transcript, key))),
                        None => (answer(Verdict::NoKey), None),
                    },
                    _ => (answer(verdict), None),
                }
            }
            Awaiting::KeyProof(transcript, key) => {
                match transcript.verify_key(key, Role::Caller, &postcard::from_bytes(&heard).ok()?)
                {
                    true => (Answer(transcript.prove_key(key, Role::Port), Verdict::Welcome), None),
                    false => (refusal, None),
                }
            }
        };
        line.say(&answer).ok()?;
        if answer.1 == Verdict::Welcome {
            self.lobby.drop_the_dead();
            self.lobby.admit(line);
            return None;
        }
        Some(Stranger::new(line, next?))
    }

    /// It is read for each caller, so that the user can replace it while the port is open.
    fn load_key(&self) -> Option<Secret> {
        static TOLD: Once = Once::new();
        let tell = |cause| TOLD.call_once(|| log::tell(format_args!("a port {cause}")));
        self.key.as_ref()?.load().map(|(key, _)| key).map_err(tell).ok()
    }
}
