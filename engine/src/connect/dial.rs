//! Which of a peer's addresses to try next, and when to give up.
//!
//! A peer whose kernel has taken the call may be stopped or slow, and is waited for without limit.
//! A dial fails only if every address leads nowhere, or if no kernel answers for too long.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ferrule_base::Countdown;
use socket2::SockAddr;

use super::endpoint::local_address;
use super::peer_timeout;
use crate::Card;
use crate::error::explain;

/// An address that has not answered by then is raced by the next.
const HEAD_START: Duration = Duration::from_millis(250);

const PAUSE: Duration = Duration::from_millis(20);

/// How often all addresses are tried, if each leads nowhere.
const ROUNDS: u32 = 4;

pub struct Dial {
    pub card: Card,
    /// False after verbs failed with this peer.
    pub try_verbs: bool,
    /// When to try the next address, unless one has answered.
    pub due: Option<Instant>,
    /// On our own node, a call that gets no answer has only found the listener's backlog full.
    pub is_local: bool,
    /// A kernel has taken one of our calls.
    pub has_connected: bool,
    /// Runs while no call waits at the peer.
    patience: Countdown,
    targets: Vec<SockAddr>,
    tried: usize,
    rounds: u32,
    /// In this round, a listener was too busy for us.
    turned_away: bool,
    failures: Vec<String>,
}

impl Dial {
    pub fn new(card: Card, own: &Card, shm_allowed: bool, now: Instant) -> Self {
        let is_local = card.node == own.node;
        let targets = if is_local && shm_allowed {
            Vec::from_iter(local_address(&card))
        } else {
            let target = |address| SocketAddr::new(address, card.port).into();
            addresses(&card, own).into_iter().map(target).collect()
        };
        Self {
            card,
            try_verbs: true,
            due: Some(now),
            is_local,
            has_connected: false,
            patience: Countdown::new(peer_timeout()),
            targets,
            tried: 0,
            rounds: 1,
            turned_away: false,
            failures: Vec::new(),
        }
    }

    pub fn next_target(&mut self, now: Instant) -> Option<SockAddr> {
        if self.tried == self.targets.len() && self.turned_away {
            self.start_round(now);
        }
        let target = self.targets.get(self.tried).cloned();
        self.tried += usize::from(target.is_some());
        self.due = target.as_ref().map(|_| now + HEAD_START);
        target
    }

    /// The peer lives, but we must start over.
    pub fn again(&mut self, now: Instant) {
        self.patience = Countdown::new(peer_timeout());
        self.start_round(now);
    }

    fn start_round(&mut self, now: Instant) {
        (self.tried, self.due, self.turned_away) = (0, Some(now + PAUSE), false);
        self.failures.clear();
    }

    /// Notes that an attempt failed. False if there is nothing left to try or wait for.
    pub fn failed(
        &mut self,
        target: &SockAddr,
        error: &io::Error,
        others_under_way: bool,
        now: Instant,
    ) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        let place = target.as_socket().map_or("on this node".to_owned(), |at| format!("at {at}"));
        self.failures.push(format!("{place}, {}", explain(error)));
        // The peer's backlog is full, or this user has too many descriptors in transit.
        let is_crowded = self.is_local && matches!(error.kind(), WouldBlock | TimedOut)
            || error.raw_os_error() == Some(libc::ETOOMANYREFS);
        if is_crowded {
            self.patience = Countdown::new(peer_timeout());
        } else if error.kind() == TimedOut && self.has_connected {
            // The node has been silent for the whole time-out already.
            self.patience = Countdown::new(Duration::ZERO);
        }
        // A listener hangs up on a caller that is slow to prove itself.
        self.turned_away |=
            is_crowded || matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe);
        if self.tried < self.targets.len() {
            self.due = Some(now);
        } else if self.turned_away {
            self.due = Some(now + if is_crowded { HEAD_START } else { PAUSE });
        } else if !others_under_way {
            if self.rounds == ROUNDS {
                return false;
            }
            self.rounds += 1;
            self.start_round(now);
        }
        true
    }

    /// To be asked at each [`Countdown::STEP`] while no call waits at the peer.
    pub fn is_hopeless(&mut self) -> bool {
        self.targets.is_empty() || self.patience.is_over()
    }

    pub fn explain(&self) -> String {
        if self.targets.is_empty() {
            return "its node has no network address; bring an interface up there".to_owned();
        }
        let silence = format!("no answer in {:?} (FERRULE_PEER_TIMEOUT)", peer_timeout());
        let silence = (self.failures.len() < self.tried.max(1)).then_some(silence);
        let causes = Vec::from_iter(self.failures.iter().cloned().chain(silence));
        format!("cannot connect: {}. It has exited, or a firewall is in the way", causes.join("; "))
    }
}

fn addresses(card: &Card, own: &Card) -> Vec<IpAddr> {
    if card.node == own.node {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    // An address that we have too, such as docker0's, most likely leads back here.
    let mut addresses = Vec::from_iter(card.addresses.into_iter().flatten());
    addresses.sort_by_key(|&address| own.addresses.contains(&Some(address)));
    addresses
}
