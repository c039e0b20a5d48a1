//! The links that are open, as the service thread sees them: each one's socket, which is the peer's
//! sign of life, and whether the link needs a *successor* or is to be parked.
//!
//! A successor comes from a whole new handshake on a new socket, since the old socket may run over
//! the port that has failed. Until it is there, the old socket tells a dead peer from a dead link.
//! Where there is none, a refusal at the old socket's address does.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::{Nonce, ProcessId};
use ferrule_transports::silence::{check_period, peer_timeout};
use ferrule_transports::{Connection, Proof, Verdict};
use nix::sys::epoll::EpollFlags;
use nix::sys::socket::{MsgFlags, recv, send};
use socket2::SockRef;

use super::dial::{REDIAL_PAUSE, ip_of};
use super::message::Reason;
use super::poller::{Poller, Serial};
use super::sockets::{Budget, SocketUse};
use super::stream::Stream;
use crate::card::Card;

/// Names a link between the engine and the service thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkSerial {
    /// Of the socket of the first link, which the others have succeeded.
    first: Serial,
    generation: u32,
}

impl LinkSerial {
    pub fn is_successor(self) -> bool {
        self.generation > 0
    }

    /// Whether the two are the same link, or one has taken the other's place.
    pub fn is_related(self, other: Self) -> bool {
        self.first == other.first
    }
}

/// What a handshake has told about its peer.
pub struct Introduced {
    /// Both ends know the link by it.
    pub name: Nonce,
    pub card: Card,
}

struct Link {
    serial: LinkSerial,
    peer: Introduced,
    socket_use: SocketUse,
    /// Of the socket's other end.
    address: Option<IpAddr>,
    /// `None` once it has ended, or has been closed.
    socket: Option<(Serial, Arc<OwnedFd>)>,
    /// Why it has, until that is dealt with.
    hang_up: Option<io::Error>,
    /// The socket has timed out, and the peer's other addresses get one short try.
    silence: Option<io::Error>,
    is_resumable: bool,
    is_degraded: bool,
    rails: usize,
    /// Why and since when it needs a successor to go on at all.
    failure: Option<(String, Instant)>,
    /// Why the peer has given the link up, if it has said so.
    peer_cause: Option<String>,
}

/// The socket of a resumable link carries no data. An end that gives the link up writes the cause
/// there, since the other end may be the first to report the loss.
impl Link {
    fn idle_socket(&self) -> Option<RawFd> {
        self.socket.as_ref().filter(|_| self.is_resumable).map(|(_, socket)| socket.as_raw_fd())
    }

    fn send_cause(&self, cause: &str) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        // If it fails, the peer still sees the socket end.
        _ = self.idle_socket().map(|socket| send(socket, cause.as_bytes(), flags));
    }

    fn receive_cause(&mut self) {
        let (Some(socket), mut text) = (self.idle_socket(), [0; 1024]) else { return };
        if let Ok(len @ 1..) = recv(socket, &mut text, MsgFlags::MSG_DONTWAIT) {
            self.peer_cause = Some(String::from_utf8_lossy(&text[..len]).into_owned());
        }
    }
}

/// What the end of a socket means.
pub enum Ending {
    /// Only its network may have failed.
    TryOtherAddresses,
    PeerIsGone(LinkSerial, io::Error),
}

pub struct OpenLinks {
    poller: Arc<Poller>,
    links: HashMap<ProcessId, Link>,
    by_socket: HashMap<Serial, ProcessId>,
    /// When to dial for a successor again.
    redials: HashMap<ProcessId, Instant>,
    /// Of links that are in use already.
    proofs: HashMap<ProcessId, Proof>,
    /// How many sockets are of parkable links, and those that have not been asked to park.
    parkable: usize,
    unasked: BTreeSet<Serial>,
}

impl OpenLinks {
    pub fn new(poller: Arc<Poller>) -> Self {
        let (links, by_socket, redials, proofs, parkable, unasked) = Default::default();
        Self { poller, links, by_socket, redials, proofs, parkable, unasked }
    }

    /// From now on the socket is watched only for a hang-up. An earlier link gives way.
    pub fn add(
        &mut self,
        (id, peer): (ProcessId, Introduced),
        (stream, socket_use): (Stream, SocketUse),
        connection: &mut Connection,
    ) -> (LinkSerial, Option<Arc<OwnedFd>>) {
        let (watched, address) = (stream.serial(), ip_of(stream.address()));
        let socket = (socket_use != SocketUse::Closed).then(|| Arc::new(stream.into_socket()));
        let serial = self.remove(id).map_or(LinkSerial { first: watched, generation: 0 }, |old| {
            LinkSerial { generation: old.generation + 1, ..old }
        });
        if let Some(socket) = &socket {
            self.poller.modify(socket, watched, EpollFlags::EPOLLRDHUP);
            self.by_socket.insert(watched, id);
        }
        if socket_use == SocketUse::Parkable {
            self.parkable += 1;
            self.unasked.insert(watched);
        }
        self.proofs.extend(connection.take_proof().map(|proof| (id, proof)));
        let link = Link {
            serial,
            peer,
            socket_use,
            address,
            socket: socket.clone().map(|socket| (watched, socket)),
            hang_up: None,
            silence: None,
            is_resumable: connection.capabilities().is_resumable,
            is_degraded: connection.is_degraded(),
            rails: connection.rails(),
            failure: None,
            peer_cause: None,
        };
        self.links.insert(id, link);
        (serial, socket)
    }

    pub fn remove(&mut self, peer: ProcessId) -> Option<LinkSerial> {
        self.take_socket(peer);
        self.redials.remove(&peer);
        self.proofs.remove(&peer);
        self.links.remove(&peer).map(|link| link.serial)
    }

    fn take_socket(&mut self, peer: ProcessId) -> Option<Arc<OwnedFd>> {
        let link = self.links.get_mut(&peer)?;
        let (watched, socket) = link.socket.take()?;
        self.parkable -= usize::from(link.socket_use == SocketUse::Parkable);
        self.unasked.remove(&watched);
        self.by_socket.remove(&watched);
        self.poller.remove(&socket);
        Some(socket)
    }

    pub fn serial(&self, peer: ProcessId) -> Option<LinkSerial> {
        self.links.get(&peer).map(|link| link.serial)
    }

    pub fn peer(&self, peer: ProcessId) -> Option<&Introduced> {
        self.links.get(&peer).map(|link| &link.peer)
    }

    /// Where to ask after the peer of a link that has given up its socket.
    pub fn address_without_socket(&self, peer: ProcessId) -> Option<IpAddr> {
        self.links.get(&peer).filter(|link| link.socket_use == SocketUse::Closed)?.address
    }

    /// As if the link's socket had ended.
    pub fn note_hang_up(&mut self, peer: ProcessId, cause: String) {
        self.links.entry(peer).and_modify(|link| link.hang_up = Some(io::Error::other(cause)));
    }

    pub fn parkable(&self) -> usize {
        self.parkable
    }

    pub fn budget(&self) -> Budget {
        Budget::beside(self.by_socket.len() - self.parkable)
    }

    /// The oldest link beyond the budget. A busy one is thus opened anew once for each budget's worth
    /// of new links.
    pub fn next_surplus(&mut self, budget: Budget) -> Option<(ProcessId, LinkSerial)> {
        let watched = (self.unasked.len() > budget.links).then(|| self.unasked.pop_first())??;
        let peer = self.by_socket[&watched];
        Some((peer, self.links[&peer].serial))
    }

    pub fn is_on_datagrams(&self, peer: ProcessId) -> bool {
        self.links.get(&peer).is_some_and(|link| link.is_resumable && link.rails == 0)
    }

    /// Whether a successor that is only meant as an improvement is one.
    pub fn is_improved_by(&self, peer: ProcessId, successor: &Connection) -> bool {
        successor.rails() > self.links[&peer].rails
    }

    /// Returns the first cause, which is the one to report.
    pub fn note_failure(&mut self, peer: ProcessId, cause: String) -> String {
        let link = self.links.get_mut(&peer).expect("the link is open");
        link.failure.get_or_insert_with(|| (cause, Instant::now())).0.clone()
    }

    /// How long a dial may wait for an answer. A node that has been silent on one address for the
    /// whole time-out gets little more.
    pub fn dial_timeout(&self, peer: ProcessId) -> Duration {
        let is_silent = self.links.get(&peer).is_some_and(|link| link.silence.is_some());
        if is_silent { check_period() } else { peer_timeout() }
    }

    /// After a failed link's dial has reached nobody. A port may be down for a moment, so the peer
    /// counts as alive while its socket stands. False if it has had its time.
    pub fn redial_soon(&mut self, peer: ProcessId) -> bool {
        let link = &self.links[&peer];
        let is_early = link.failure.as_ref().is_some_and(|it| it.1.elapsed() < peer_timeout());
        let has_hope = link.socket.is_some() && is_early;
        self.redials.extend(has_hope.then(|| (peer, Instant::now() + REDIAL_PAUSE)));
        has_hope
    }

    /// Has a link that is worse than it could be try for a successor after `period`.
    pub fn improve_after(&mut self, peer: ProcessId, period: Duration) {
        if self.links[&peer].is_degraded {
            self.redials.insert(peer, Instant::now() + period);
        }
    }

    /// For a failed link that gets no successor, for this reason.
    pub fn lose(&mut self, peer: ProcessId, reason: &str) -> (LinkSerial, io::Error) {
        let link = self.links.get_mut(&peer).expect("the link is open");
        let (serial, failure) = (link.serial, link.failure.take());
        link.receive_cause();
        let cause = link.silence.take().unwrap_or_else(|| {
            let ours = || format!("{}; {reason}", failure.expect("it has failed").0);
            io::Error::other(link.peer_cause.take().unwrap_or_else(ours))
        });
        link.send_cause(&cause.to_string());
        self.remove(peer);
        (serial, cause)
    }

    /// Returns whose socket has ended, if it was one of ours.
    pub fn on_ready(&mut self, watched: Serial) -> Option<ProcessId> {
        let peer = *self.by_socket.get(&watched)?;
        let link = self.links.get_mut(&peer)?;
        // First, since a read would clear it.
        let error = SockRef::from(&link.socket.as_ref()?.1).take_error().ok().flatten();
        link.receive_cause();
        let cause = link.peer_cause.clone().map(io::Error::other).or(error);
        link.hang_up = Some(cause.unwrap_or_else(|| io::Error::other("it closed the connection")));
        self.take_socket(peer);
        Some(peer)
    }

    /// To be asked only while no handshake with the peer is under way: it closes the old socket as
    /// soon as its own end of the successor is ready.
    pub fn take_ending(&mut self, peer: ProcessId) -> Option<Ending> {
        use ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
        let link = self.links.get_mut(&peer)?;
        let cause = link.hang_up.take()?;
        if matches!(cause.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
            && link.is_resumable
            && link.peer.card.has_several_addresses()
        {
            link.silence = Some(cause);
            return Some(Ending::TryOtherAddresses);
        }
        self.remove(peer).map(|serial| Ending::PeerIsGone(serial, cause))
    }

    /// Returns the links that need a successor now, and when to ask again.
    pub fn advance(&mut self, now: Instant) -> (Vec<(ProcessId, Reason)>, Option<Instant>) {
        let (mut due, mut times) = (Vec::new(), Vec::new());
        self.proofs.retain(|&peer, proof| {
            let verdict = proof.poll(now);
            match &verdict {
                Verdict::Pending(time) => times.push(*time),
                Verdict::Failed(cause) => due.push((peer, Reason::Failed(cause.clone()))),
                Verdict::Proven => {}
            }
            matches!(verdict, Verdict::Pending(_))
        });
        for (peer, _) in self.redials.extract_if(|_, time| *time <= now) {
            let failure = self.links[&peer].failure.clone();
            due.push((peer, failure.map_or(Reason::Degraded, |it| Reason::Failed(it.0))));
        }
        (due, self.redials.values().copied().chain(times).min())
    }
}
