//! Which of a peer's addresses to try next, and when.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use socket2::SockAddr;

use super::endpoint::local_address;
use super::peer_timeout;
use crate::Card;

/// An address that has not answered by then is raced by the next.
const HEAD_START: Duration = Duration::from_millis(250);

const PAUSE: Duration = Duration::from_millis(20);

/// A busy listener may turn a caller away; one that always does is gone.
const ROUNDS: u32 = 4;

pub struct Dial {
    pub card: Card,
    /// False after verbs failed with this peer.
    pub try_verbs: bool,
    /// When to try the next address, unless one has answered.
    pub due: Option<Instant>,
    pub deadline: Instant,
    targets: Vec<SockAddr>,
    tried: usize,
    rounds: u32,
    failures: Vec<String>,
}

impl Dial {
    pub fn new(card: Card, own: &Card, shm_allowed: bool, now: Instant) -> Self {
        let targets = if card.node == own.node && shm_allowed {
            Vec::from_iter(local_address(&card))
        } else {
            let target = |address| SocketAddr::new(address, card.port).into();
            addresses(&card, own).into_iter().map(target).collect()
        };
        let (due, deadline, failures) = (Some(now), now + peer_timeout(), Vec::new());
        Self { card, try_verbs: true, due, deadline, targets, tried: 0, rounds: 1, failures }
    }

    pub fn next_target(&mut self, now: Instant) -> Option<SockAddr> {
        let target = self.targets.get(self.tried).cloned();
        self.tried += usize::from(target.is_some());
        self.due = target.as_ref().map(|_| now + HEAD_START);
        target
    }

    /// Starts over after a pause.
    pub fn again(&mut self, now: Instant) {
        (self.tried, self.due) = (0, Some(now + PAUSE));
        self.failures.clear();
    }

    /// Notes that an attempt failed. False if there is nothing left to try or wait for.
    pub fn failed(&mut self, failure: String, others_under_way: bool, now: Instant) -> bool {
        self.failures.push(failure);
        if self.tried < self.targets.len() {
            self.due = Some(now);
        } else if !others_under_way {
            if self.rounds == ROUNDS {
                return false;
            }
            self.rounds += 1;
            self.again(now);
        }
        true
    }

    pub fn is_hopeless(&self, now: Instant) -> bool {
        self.targets.is_empty() || now >= self.deadline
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
