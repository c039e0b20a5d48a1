//! The callee's side of a handshake, until the caller has proved the secret.
//!
//! A caller is *anonymous* until it shows a ticket for this process, which a peer sends along with
//! its hello. A port's token may be public, so a ticket for a port does not count. Only anonymous
//! callers are dropped to make room. If too many others have yet to prove themselves, new callers
//! wait in the listeners' backlogs.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::{Countdown, Nonce, ProcessId, Proof, Secret, host_name, log};
use ferrule_transports::silence::peer_timeout;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::EpollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;

use super::listener::Listener;
use super::message::{Hello, Message, Request};
use super::network::descriptor_limit;
use super::poller::{Poller, Serial};
use super::proof::{Role, Transcript};
use super::stream::{Stream, garbled};
use crate::error::explain;

/// A caller that has not proved itself by then is dropped. A real one calls again.
const PROOF_TIMEOUT: Duration = Duration::from_secs(10);

/// The most anonymous callers at once, and also the most others that have not proved themselves.
const MOST_UNPROVEN: usize = 512;

/// Callers taken from one socket in one pass, so that a flood cannot hold up handshakes.
const BATCH: usize = 64;

/// How long callers are left in the backlog when there is no room for them.
const PAUSE: Duration = Duration::from_millis(10);

/// What the poller reports of a listening socket.
pub const NEW_CALLERS: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLET);

/// A caller that has proved the secret of this process or of one of its ports.
pub struct Caller {
    pub stream: Stream,
    pub hello: Hello,
    pub transcript: Transcript,
}

enum Awaiting {
    Hello,
    Ticket(Hello),
    Request(Hello, Transcript),
}

struct Unproven {
    stream: Stream,
    awaiting: Awaiting,
    deadline: Instant,
}

impl Unproven {
    fn is_anonymous(&self, me: ProcessId) -> bool {
        !matches!(&self.awaiting, Awaiting::Request(hello, _) if hello.to == me)
    }
}

pub struct Acceptor {
    me: ProcessId,
    poller: Arc<Poller>,
    /// Of this process and of its open ports.
    secrets: HashMap<ProcessId, Secret>,
    /// Each listening socket, with the process or port that it was opened for.
    sockets: HashMap<Serial, (Socket, ProcessId)>,
    /// The listening sockets that may have callers in their backlogs, and when to take those.
    backlogs: HashMap<Serial, Instant>,
    /// The oldest comes first.
    unproven: BTreeMap<Serial, Unproven>,
    proven: VecDeque<(Caller, Request)>,
    /// While we have no descriptor to accept callers with, they take us for stopped and would wait
    /// for ever. So if that shortage lasts, we give up the spare one to tell them.
    spare: Option<EventFd>,
    shortage: Option<Countdown>,
}

impl Acceptor {
    pub fn new(me: ProcessId, listener: Listener, poller: Arc<Poller>) -> io::Result<Self> {
        let (secrets, sockets, backlogs, unproven, proven) = Default::default();
        let (spare, shortage) = (Some(spare_descriptor()?), None);
        let mut acceptor =
            Self { me, poller, secrets, sockets, backlogs, unproven, proven, spare, shortage };
        let secret = listener.card().secret;
        for socket in listener.into_sockets() {
            acceptor.add(me, secret, acceptor.poller.add(&socket, NEW_CALLERS)?, socket);
        }
        Ok(acceptor)
    }

    /// Answers calls to `callee` from now on, at `socket` and at all the others. The poller must
    /// watch `socket` for [`NEW_CALLERS`].
    pub fn add(&mut self, callee: ProcessId, secret: Secret, serial: Serial, socket: Socket) {
        self.secrets.insert(callee, secret);
        self.sockets.insert(serial, (socket, callee));
        self.backlogs.insert(serial, Instant::now());
    }

    pub fn remove(&mut self, callee: ProcessId) {
        self.secrets.remove(&callee);
        self.sockets.retain(|_, (_, owner)| *owner != callee);
        self.backlogs.retain(|serial, _| self.sockets.contains_key(serial));
    }

    pub fn next_caller(&mut self) -> Option<(Caller, Request)> {
        self.proven.pop_front()
    }

    /// Drops callers that are late, and takes new ones while fewer than `room` may be peers. Returns
    /// when to do it again.
    pub fn advance(&mut self, now: Instant, room: usize) -> Option<Instant> {
        self.unproven.retain(|_, caller| now < caller.deadline);
        for (serial, _) in Vec::from_iter(self.backlogs.extract_if(|_, due| *due <= now)) {
            if let Some(pause) = self.accept_from(serial, room) {
                self.backlogs.insert(serial, now + pause);
            }
        }
        let oldest = self.unproven.values().next().map(|caller| caller.deadline);
        self.backlogs.values().copied().chain(oldest).min()
    }

    /// If callers may be left, returns how long they should wait.
    fn accept_from(&mut self, listener: Serial, room: usize) -> Option<Duration> {
        // The queue of an open port takes another eighth.
        let share = if self.secrets.len() > 1 { 8 } else { 4 };
        let most = MOST_UNPROVEN.min(descriptor_limit() / share);
        for _ in 0..BATCH {
            if self.unproven.len() - self.count_anonymous() >= most.min(room) {
                return Some(PAUSE);
            }
            match self.accept_one(listener) {
                Ok(stream) => {
                    self.shortage = None;
                    let (serial, deadline) = (stream.serial(), Instant::now() + PROOF_TIMEOUT);
                    // If this fails the call is dropped, and a real caller calls again.
                    if stream.on_connected().is_ok() {
                        // A peer's ticket is usually here already.
                        self.serve(
                            serial,
                            Unproven { stream, awaiting: Awaiting::Hello, deadline },
                        );
                    }
                    if self.count_anonymous() > most {
                        self.drop_oldest_anonymous();
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Without a free descriptor, `accept` fails even if nobody calls.
                Err(_) if !has_caller(&self.sockets[&listener].0) => return None,
                Err(_) if self.drop_oldest_anonymous() => {}
                Err(error) => {
                    self.note_shortage(listener, &error);
                    return Some(PAUSE);
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn accept_one(&self, listener: Serial) -> io::Result<Stream> {
        let (socket, from) = self.sockets[&listener].0.accept()?;
        Stream::new(socket, from, &self.poller)
    }

    fn note_shortage(&mut self, listener: Serial, error: &io::Error) {
        let shortage = self.shortage.get_or_insert_with(|| {
            log::tell(format_args!("cannot accept a peer: {}", explain(error)));
            Countdown::new(peer_timeout())
        });
        if shortage.is_over() {
            self.spare = None;
            _ = self.accept_one(listener).and_then(|stream| stream.send(&cannot_answer(error)));
            self.spare = spare_descriptor().ok();
        }
    }

    fn count_anonymous(&self) -> usize {
        self.unproven.values().filter(|caller| caller.is_anonymous(self.me)).count()
    }

    /// False if there is none.
    fn drop_oldest_anonymous(&mut self) -> bool {
        self.unproven.extract_if(.., |_, caller| caller.is_anonymous(self.me)).next().is_some()
    }

    pub fn on_ready(&mut self, serial: Serial) {
        if let Some(caller) = self.unproven.remove(&serial) {
            self.serve(serial, caller);
        } else if self.sockets.contains_key(&serial) {
            self.backlogs.entry(serial).or_insert_with(Instant::now);
        }
    }

    /// Answers all that a caller has sent.
    fn serve(&mut self, serial: Serial, mut caller: Unproven) {
        let error = loop {
            let next = match (caller.stream.receive(), caller.awaiting) {
                (Ok(None), awaiting) => {
                    self.unproven.insert(serial, Unproven { awaiting, ..caller });
                    return;
                }
                (Ok(Some(Message::Hello(hello))), Awaiting::Hello) => {
                    self.check_hello(&caller.stream, hello)
                }
                (Ok(Some(Message::Ticket(ticket))), Awaiting::Ticket(hello)) => {
                    self.challenge(&caller.stream, hello, &ticket)
                }
                (
                    Ok(Some(Message::Request(proof, request))),
                    Awaiting::Request(hello, transcript),
                ) if transcript.verify(Role::Caller, &proof) => {
                    let stream = caller.stream;
                    return self.proven.push_back((Caller { stream, hello, transcript }, request));
                }
                (Ok(Some(_)), _) => Err(garbled()),
                (Err(error), _) => Err(error),
            };
            match next {
                Ok(awaiting) => caller.awaiting = awaiting,
                Err(error) => break error,
            }
        };
        tracing::debug!(%error, "dropped a caller");
        // The caller's descriptor did not fit. If we can make room, its next call will succeed.
        if error.raw_os_error() == Some(libc::EMFILE) && !self.drop_oldest_anonymous() {
            _ = caller.stream.send(&cannot_answer(&error));
        }
    }

    fn check_hello(&self, stream: &Stream, hello: Hello) -> io::Result<Awaiting> {
        let refusal = match self.secrets.contains_key(&hello.to) {
            true => hello.incompatibility().map(Message::Refuse),
            false => Some(Message::WrongCallee),
        };
        let Some(refusal) = refusal else { return Ok(Awaiting::Ticket(hello)) };
        stream.send(&refusal)?;
        Err(io::Error::other(format!("{refusal:?}")))
    }

    fn challenge(&self, stream: &Stream, hello: Hello, ticket: &Proof) -> io::Result<Awaiting> {
        let secret = self.secrets.get(&hello.to).filter(|&&it| hello.has_ticket(it, ticket));
        let nonce = Nonce::random();
        let transcript = Transcript::new(*secret.ok_or_else(garbled)?, &hello, nonce);
        stream.send(&Message::Challenge(nonce, transcript.prove(Role::Callee)))?;
        Ok(Awaiting::Request(hello, transcript))
    }
}

fn spare_descriptor() -> nix::Result<EventFd> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC)
}

fn cannot_answer(error: &io::Error) -> Message {
    Message::Refuse(format!("it cannot take the call on {}: {}", host_name(), explain(error)))
}

fn has_caller(listener: &Socket) -> bool {
    poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
}
