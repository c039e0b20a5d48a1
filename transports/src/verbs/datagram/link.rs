//! One peer that is reached by datagrams, and when it counts as silent or busy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::port::Address;
use super::stream::{LONGEST_TIMEOUT, Stream};
use super::{Connection, OVERHEAD, Terms};
use crate::verbs::device::Device;
use crate::verbs::history::RouteId;

/// A link is busy if it sends so many packets within the period.
const BUSY_PACKETS: u32 = 128;
const BUSY_PERIOD: Duration = Duration::from_secs(1);

pub struct Link<D: Device> {
    pub stream: Stream,
    /// The index of its queue.
    pub queue: usize,
    pub address: Arc<Address<D>>,
    pub peer: Terms,
    pub token: u64,
    pub route: RouteId,
    pub rails: [usize; 2],
    pub has_failed: bool,
    /// Whether it is in the list of those that have timers, and of those that have packets to post.
    pub is_timed: bool,
    pub is_ready: bool,
    /// The frames that it had delivered at the last scan for silent links.
    pub delivered_at_scan: u32,
    /// The wait for an acknowledgement in which the peer was seen to run, and how often.
    sightings: Option<(Instant, u32)>,
    /// The start of the current period, and the packets that were sent in it.
    activity: (Instant, u32),
    /// How often it has asked for a reliable connection.
    requests: u32,
}

impl<D: Device> Link<D> {
    pub fn new(Connection { address, peer, ours }: Connection<D>, queue: usize) -> Self {
        let first_packets = [peer.token as u32, ours.token as u32];
        Self {
            stream: Stream::new(first_packets, usize::from(ours.path.mtu) - OVERHEAD),
            queue,
            address,
            peer,
            token: ours.token,
            route: ours.route,
            rails: ours.rails,
            has_failed: false,
            is_timed: false,
            is_ready: false,
            delivered_at_scan: u32::MAX,
            sightings: None,
            activity: (Instant::now(), 0),
            requests: 0,
        }
    }

    /// Counts a new packet. Whether to ask for a reliable connection now; after each refusal, it
    /// waits twice as long.
    pub fn has_become_busy(&mut self, now: Instant) -> bool {
        let (start, packets) = &mut self.activity;
        if now > *start + BUSY_PERIOD {
            (*start, *packets) = (now, 0);
        }
        *packets += u32::from(now >= *start);
        let is_busy = *packets == BUSY_PACKETS;
        if is_busy {
            self.activity = (now + BUSY_PERIOD * (1 << self.requests.min(10)), 0);
            self.requests += 1;
        }
        is_busy
    }

    /// The peer's process runs, and so would acknowledge what reached it. Returns for about how long
    /// it has been seen to run without doing so. Time in which it was stopped does not count.
    pub fn note_alive(&mut self) -> Duration {
        let Some(since) = self.stream.waiting_since() else { return Duration::ZERO };
        let count = self.sightings.filter(|it| it.0 == since).map_or(1, |it| it.1 + 1);
        self.sightings = Some((since, count));
        LONGEST_TIMEOUT * count
    }
}
