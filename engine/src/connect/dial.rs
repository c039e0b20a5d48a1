//! Which of a callee's addresses to try next, and when to give up.
//!
//! A round gives the first address a head start, and then calls all the others at once. So dead
//! addresses cost one delay, however many they are. One that fails sooner passes the rest of its
//! head start on to the next, which keeps the order of preference.
//!
//! A callee whose kernel has taken the call may be stopped or slow, and is waited for without
//! limit. A dial fails only if every address leads nowhere, or if no kernel answers for too long.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ferrule_base::settings::engine::INTERFACES;
use ferrule_base::{Countdown, ProcessId, Secret};
use ferrule_transports::silence::peer_timeout;
use socket2::SockAddr;

use crate::card::Card;
use crate::error::explain;

/// The head start of an address at which a kernel has taken the call, or that the user has put first.
const HEAD_START: Duration = Duration::from_millis(250);

/// That of any other address. It is many round trips, including those that resolve the address.
const SHORT_HEAD_START: Duration = Duration::from_millis(40);

/// Between two rounds through the addresses.
const PAUSE: Duration = Duration::from_millis(20);

/// Between two rounds, while the network to a known address is down.
pub const REDIAL_PAUSE: Duration = Duration::from_millis(500);

/// How often all addresses are tried, if each leads nowhere.
const ROUNDS: u32 = 4;

/// What a dial is for. No two dials have the same purpose at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Link(ProcessId),
    Check(ProcessId),
    /// Several threads may call one port, so such calls are numbered.
    Port(u64),
}

/// Whom a dial is to reach, and how.
#[derive(Clone)]
pub struct Callee {
    pub id: ProcessId,
    pub secret: Secret,
    /// The most promising first.
    pub addresses: Vec<SockAddr>,
    /// An address that has led to it before. A refusal there is final, and nothing else is.
    pub known: Option<IpAddr>,
    /// A Unix socket at which another user listens counts as a wrong address.
    pub is_own_user: bool,
    /// How long it may take until some kernel answers.
    pub timeout: Duration,
    /// How long to wait after the callee has turned us away.
    pub backoff: Duration,
}

impl Callee {
    /// A neighbour is called over the loopback interface, unless `by_unix_socket`.
    pub fn peer(id: ProcessId, card: &Card, own: &Card, by_unix_socket: bool) -> Self {
        let at = |address| SocketAddr::new(address, card.port).into();
        let addresses = if card.node != own.node {
            // An address that we have too, such as docker0's, most likely leads back here.
            let (mut addresses, own) = (card.addresses.to_vec(), own.addresses.to_vec());
            addresses.sort_by_key(|address| own.contains(address));
            addresses.into_iter().map(at).collect()
        } else if by_unix_socket {
            vec![card.local_address()]
        } else {
            vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())]
        };
        let (secret, timeout) = (card.secret, peer_timeout());
        Self { id, secret, addresses, known: None, is_own_user: false, timeout, backoff: PAUSE }
    }

    /// `address` is the other end of an earlier socket. It is left out unless the card has it too.
    pub fn known_at(mut self, address: Option<IpAddr>) -> Self {
        self.known = address.filter(|&it| self.addresses.iter().any(|at| ip_of(at) == Some(it)));
        self.addresses.sort_by_key(|at| self.known.is_some() && ip_of(at) != self.known);
        self
    }

    /// Its addresses that lead to another node, in the order of the calls.
    pub fn remote_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(remote_address)
    }
}

pub struct Dial {
    purpose: Purpose,
    callee: Callee,
    /// When to try the next address.
    due: Option<Instant>,
    /// A kernel has taken one of our calls.
    has_connected: bool,
    /// Runs while no call waits at the callee.
    countdown: Countdown,
    rounds: u32,
    /// These four describe the current round.
    first_call: Option<Instant>,
    tried: usize,
    was_turned_away: bool,
    failures: Vec<(SockAddr, io::Error)>,
}

impl Dial {
    pub fn new(purpose: Purpose, callee: Callee) -> Self {
        Self {
            purpose,
            due: Some(Instant::now()),
            has_connected: false,
            countdown: Countdown::new(callee.timeout),
            callee,
            rounds: 1,
            first_call: None,
            tried: 0,
            was_turned_away: false,
            failures: Vec::new(),
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn callee(&self) -> &Callee {
        &self.callee
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Calls `address` before the callee's other remote addresses. A round must be about to start.
    pub fn prefer(&mut self, address: IpAddr) {
        let key = |it: &SockAddr| remote_address(it).map(|remote| remote != address);
        self.callee.addresses.sort_by_key(key);
    }

    /// The next address to call now, if any is due.
    pub fn next_address(&mut self, now: Instant) -> Option<SockAddr> {
        self.due.filter(|&due| due <= now)?;
        if self.tried == self.callee.addresses.len() && self.was_turned_away {
            self.start_round(now);
        }
        let address = self.callee.addresses.get(self.tried).cloned();
        self.tried += usize::from(address.is_some());
        let head_start = if INTERFACES.get().is_empty() { SHORT_HEAD_START } else { HEAD_START };
        let first_call = *self.first_call.get_or_insert(now);
        self.due = address.as_ref().map(|_| first_call + head_start);
        address
    }

    /// A callee that is only busy should not get a call at each of its addresses.
    pub fn note_connected(&mut self) {
        self.has_connected = true;
        if self.tried < self.callee.addresses.len() {
            self.due = self.first_call.map(|first_call| first_call + HEAD_START).or(self.due);
        }
    }

    /// For a dial that has waited for its turn.
    pub fn start_countdown(&mut self) {
        self.countdown = Countdown::new(self.callee.timeout);
    }

    /// The callee lives, but we must start over.
    pub fn restart(&mut self, now: Instant) {
        self.countdown = Countdown::new(self.callee.timeout);
        self.start_round(now + self.callee.backoff);
    }

    fn start_round(&mut self, due: Instant) {
        (self.tried, self.due, self.was_turned_away) = (0, Some(due), false);
        self.first_call = None;
        self.failures.clear();
    }

    /// Notes that a call failed. False if there is nothing left to try or wait for.
    pub fn note_failure(
        &mut self,
        address: SockAddr,
        error: io::Error,
        others_under_way: bool,
        now: Instant,
    ) -> bool {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        // The callee's backlog is full, or this user has too many descriptors in transit.
        let is_crowded = is_local(&address) && matches!(error.kind(), WouldBlock | TimedOut)
            || error.raw_os_error() == Some(libc::ETOOMANYREFS);
        if is_crowded {
            self.countdown = Countdown::new(self.callee.timeout);
        } else if error.kind() == TimedOut && self.has_connected {
            // The node has been silent for the whole time-out already.
            self.countdown = Countdown::new(Duration::ZERO);
        }
        // A listener hangs up on a caller that is slow to prove itself.
        self.was_turned_away |=
            is_crowded || matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe);
        // `Other` says that another process answers.
        let is_gone = matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::Other)
            && self.callee.known.is_some_and(|known| ip_of(&address) == Some(known));
        self.failures.push((address, error));
        if is_gone {
            self.tried = self.failures.len();
            return false;
        } else if self.tried < self.callee.addresses.len() {
            self.due = Some(now);
        } else if self.was_turned_away {
            self.due = Some(now + if is_crowded { HEAD_START } else { self.callee.backoff });
        } else if !others_under_way && self.callee.known.is_some() {
            (self.due, self.was_turned_away) = (Some(now + REDIAL_PAUSE), true);
        } else if !others_under_way {
            if self.rounds == ROUNDS {
                return false;
            }
            self.rounds += 1;
            self.start_round(now + PAUSE);
        }
        true
    }

    /// To be asked at each [`Countdown::STEP`] while no call waits at the callee.
    pub fn is_hopeless(&mut self) -> bool {
        self.callee.addresses.is_empty() || self.countdown.is_over()
    }

    pub fn has_failed_with(&self, kind: ErrorKind) -> bool {
        self.failures.iter().any(|(_, error)| error.kind() == kind)
    }

    /// Whether another user listens at the callee's Unix socket.
    pub fn has_found_other_user(&self) -> bool {
        let mut failures = self.failures.iter();
        failures.any(|(at, error)| at.is_unix() && error.kind() == ErrorKind::PermissionDenied)
    }

    /// For a dial to a process.
    pub fn why_unreachable(&self) -> String {
        if self.callee.addresses.is_empty() {
            return "its node has no network address; bring an interface up there".to_owned();
        }
        let silence = format!("no answer in {:?} (FERRULE_PEER_TIMEOUT)", self.callee.timeout);
        let causes = self.describe_failures(silence);
        format!("cannot connect: {causes}. It has exited, or a firewall is in the way")
    }

    /// What happened at each address. `silence` is said if some did not answer.
    pub fn describe_failures(&self, silence: String) -> String {
        let failures = self.failures.iter().map(|(address, error)| match address.as_socket() {
            Some(address) => format!("at {address}, {}", explain(error)),
            None => format!("on this node, {}", explain(error)),
        });
        let silence = (self.failures.len() < self.tried.max(1)).then_some(silence);
        Vec::from_iter(failures.chain(silence)).join("; ")
    }
}

/// On our own node, a call that gets no answer has only found the listener's backlog full.
pub fn is_local(address: &SockAddr) -> bool {
    remote_address(address).is_none()
}

pub fn ip_of(address: &SockAddr) -> Option<IpAddr> {
    address.as_socket().map(|address| address.ip().to_canonical())
}

pub fn remote_address(address: &SockAddr) -> Option<IpAddr> {
    address.as_socket().map(|address| address.ip()).filter(|address| !address.is_loopback())
}

#[cfg(test)]
mod tests {
    use ferrule_base::JobId;

    use super::*;

    fn at(host: u8) -> SockAddr {
        SocketAddr::from(([10, 0, 0, host], 1)).into()
    }

    fn dial() -> Dial {
        let (id, secret) = (ProcessId { job: JobId::random(), rank: 0 }, Secret::random());
        let (addresses, timeout) = ((0..9).map(at).collect(), Duration::MAX);
        let (known, is_own_user) = Default::default();
        let callee = Callee { id, secret, addresses, known, is_own_user, timeout, backoff: PAUSE };
        Dial::new(Purpose::Link(id), callee)
    }

    fn calls(dial: &mut Dial, now: Instant) -> Vec<SockAddr> {
        std::iter::from_fn(|| dial.next_address(now)).collect()
    }

    #[test]
    fn all_other_addresses_are_called_after_one_head_start() {
        let (mut dial, start) = (dial(), Instant::now());
        dial.prefer([10, 0, 0, 8].into());
        assert_eq!(calls(&mut dial, start), [at(8)]);
        let soon = start + SHORT_HEAD_START / 2;
        assert!(dial.note_failure(at(8), ErrorKind::ConnectionRefused.into(), false, soon));
        assert_eq!(calls(&mut dial, soon), [at(0)]);
        assert_eq!(calls(&mut dial, start + HEAD_START), Vec::from_iter((1..8).map(at)));
        assert_eq!(dial.due(), None);
    }

    #[test]
    fn a_call_that_a_kernel_has_taken_is_raced_later() {
        let (mut dial, start) = (dial(), Instant::now());
        assert_eq!(calls(&mut dial, start), [at(0)]);
        dial.note_connected();
        assert_eq!(calls(&mut dial, start + HEAD_START / 2), []);
        assert_eq!(calls(&mut dial, start + HEAD_START).len(), 8);
    }
}
