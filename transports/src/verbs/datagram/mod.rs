//! Links over unreliable datagrams, for the peers that the budget of queue pairs does not cover.
//!
//! All of a port's links share one queue pair, so a further peer costs only a `stream`. The device
//! neither acknowledges nor resends. Both happen in polls, which the engine keeps making while the
//! program computes. There is no RDMA, so long messages and one-sided calls go by frames.

mod connection;
mod link;
mod port;
mod queue;
pub(super) mod stream;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::host_name;

pub use self::connection::{Connection, Pending, Terms};
use self::link::Link;
pub use self::port::DatagramPort;
use self::queue::Queue;
use self::stream::{LONGEST_TIMEOUT, Prefix};
use super::Connector;
use super::device::{DatagramQueue, Device};
use super::events::PROBES_PER_SCAN;
use crate::frame::Traffic;
use crate::link_map::LinkMap;
use crate::{Armed, Concern, Header, LinkId, Retry, Sink, Unfinished};

/// The receiver's token, and the stream's prefix.
const OVERHEAD: usize = size_of::<u64>() + Prefix::SIZE;

/// With so many packets held for all links together, each link gets to hold only one frame.
const MOST_HELD: usize = 2048;

/// A peer may send as soon as its end is attached. So many packets wait for ours.
const MOST_UNCLAIMED: usize = 256;

/// A poll takes about one receive queue's worth at most.
const MOST_BATCHES: usize = 64;

pub struct Datagrams<D: Device> {
    links: LinkMap<Link<D>>,
    by_token: HashMap<u64, LinkId>,
    queues: Vec<Queue<D>>,
    connector: Connector<D>,
    /// The links that may have packets to post.
    ready: VecDeque<LinkId>,
    /// The links that may have deadlines, none of which is before `next_deadline`.
    timed: Vec<LinkId>,
    next_deadline: Option<Instant>,
    held: usize,
    unclaimed: VecDeque<(u64, Box<[u8]>)>,
    /// What the next poll has to do or tell.
    claimed: Vec<Box<[u8]>>,
    concerns: Vec<(LinkId, Concern)>,
    faults: Vec<(LinkId, String)>,
    /// The index of the link at which the next scan starts to probe.
    next_to_probe: usize,
    traffic: Traffic,
    /// Packets with data, and those of them that went out again.
    sent: u64,
    resent: u64,
}

/// The life of links.
impl<D: Device> Datagrams<D> {
    pub fn new(connector: Connector<D>) -> Self {
        Self {
            links: LinkMap::new(),
            by_token: HashMap::new(),
            queues: Vec::new(),
            connector,
            ready: VecDeque::new(),
            timed: Vec::new(),
            next_deadline: None,
            held: 0,
            unclaimed: VecDeque::new(),
            claimed: Vec::new(),
            concerns: Vec::new(),
            faults: Vec::new(),
            next_to_probe: 0,
            traffic: Traffic::default(),
            sent: 0,
            resent: 0,
        }
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn has(&self, id: LinkId) -> bool {
        self.links.get(id).is_some()
    }

    pub fn rails(&self, id: LinkId) -> [usize; 2] {
        self.links[id].rails
    }

    pub fn attach(&mut self, id: LinkId, connection: Connection<D>) {
        let Pending { port, token, open, rails, .. } = &connection.ours;
        let queue = self.queues.iter().position(|queue| Arc::ptr_eq(&queue.port, port));
        let queue = queue.unwrap_or_else(|| {
            self.queues.push(Queue::new(port.clone(), open.interfaces[rails[0]].clone()));
            self.queues.len() - 1
        });
        if self.queues[queue].has_failed() {
            self.faults.push((id, "its queue pair for datagrams has failed".to_owned()));
        }
        self.by_token.insert(*token, id);
        let ours = self.unclaimed.iter().filter(|(of, _)| of == token);
        self.claimed.extend(ours.map(|(_, packet)| packet.clone()));
        self.unclaimed.retain(|(of, _)| of != token);
        self.links.insert(id, Link::new(connection, queue));
    }

    /// Stops a link, delivers what has arrived, and detaches it.
    pub fn suspend(&mut self, id: LinkId, sink: &mut impl Sink) -> Unfinished {
        self.drain(sink);
        let stream = &self.links[id].stream;
        let ([sent, received], frames) = (stream.counts(), stream.unfinished().collect());
        self.detach(id);
        Unfinished { received, sent, frames, transfers: Vec::new(), may_have_lost_writes: false }
    }

    pub fn detach(&mut self, id: LinkId) {
        self.acknowledge_now(id);
        let link = self.links.remove(id);
        if link.has_failed {
            // A failure that the successor's handshake has confirmed stays.
            self.connector.forget_failure(link.route);
        }
        self.held -= link.stream.held();
        self.by_token.remove(&link.token);
        self.ready.retain(|&other| other != id);
        self.timed.retain(|&other| other != id);
        self.concerns.retain(|&(other, _)| other != id);
        self.faults.retain(|&(other, _)| other != id);
    }

    pub fn note_alive(&mut self, id: LinkId) {
        let unanswered = self.links[id].note_alive();
        if self.connector.options().datagram_patience.is_some_and(|most| unanswered > most) {
            self.faults.push((id, format!("no datagram was acknowledged in {unanswered:?}")));
        }
    }

    pub fn count(&self, counters: &mut Counters) {
        counters[Counter::VerbsSent] += self.traffic.sent;
        counters[Counter::VerbsReceived] += self.traffic.received;
        counters[Counter::VerbsCopied] += 2 * self.traffic.sent + self.traffic.received;
        counters[Counter::VerbsDatagrams] += self.sent;
        counters[Counter::VerbsRetransmissions] += self.resent;
    }
}

/// Sending.
impl<D: Device> Datagrams<D> {
    pub fn send(
        &mut self,
        id: LinkId,
        header: Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let Link { stream, has_failed, .. } = &mut self.links[id];
        if *has_failed || !stream.has_room() || self.held >= MOST_HELD && !stream.is_flushed() {
            return Err(Retry);
        }
        let before = stream.held();
        stream.push(header, fill);
        self.held += stream.held() - before;
        self.traffic.sent += header.payload_len() as u64;
        self.transmit(id, Instant::now());
        Ok(())
    }

    pub fn is_flushed(&mut self, id: LinkId) -> bool {
        self.acknowledge_now(id);
        !self.links[id].has_failed && self.links[id].stream.is_flushed()
    }

    /// For a link that is about to end, so that the peer need not wait.
    fn acknowledge_now(&mut self, id: LinkId) {
        let now = Instant::now();
        self.links[id].stream.hasten_ack(now);
        self.transmit(id, now);
    }

    /// Posts what is due on a link, and sees to it that the rest will be.
    fn transmit(&mut self, id: LinkId, now: Instant) {
        let link = &mut self.links[id];
        let queue = &mut self.queues[link.queue];
        if link.has_failed || queue.has_failed() {
            return;
        }
        while link.stream.has_transmission(now) {
            if !queue.has_room() {
                self.ready.extend((!std::mem::replace(&mut link.is_ready, true)).then_some(id));
                break;
            }
            let packet = link.stream.transmit(now);
            queue.post((&link.address, link.peer), &packet);
            let (has_data, is_resent) = (!packet.body.is_empty(), packet.is_resent);
            self.sent += u64::from(has_data);
            self.resent += u64::from(has_data && is_resent);
            if has_data && !is_resent && link.has_become_busy(now) && self.connector.may_promote() {
                self.concerns.push((id, Concern::Busy));
            }
        }
        if let Some(deadline) = link.stream.deadline() {
            self.timed.extend((!std::mem::replace(&mut link.is_timed, true)).then_some(id));
            self.next_deadline = Some(self.next_deadline.map_or(deadline, |it| it.min(deadline)));
        }
    }

    /// Asks for an answer on links from which nothing has come since the last scan.
    pub fn probe_silent_links(&mut self, now: Instant) {
        let (first, mut probed) = (std::mem::take(&mut self.next_to_probe), Vec::new());
        for (id, link) in self.links.iter_mut() {
            link.stream.shrink();
            let [_, delivered] = link.stream.counts();
            let is_silent = std::mem::replace(&mut link.delivered_at_scan, delivered) == delivered;
            let has_turn = id.index() >= first && probed.len() < PROBES_PER_SCAN;
            if is_silent && has_turn && link.stream.probe() {
                probed.push(id);
                self.next_to_probe =
                    if probed.len() == PROBES_PER_SCAN { id.index() + 1 } else { 0 };
            }
        }
        self.held += probed.len();
        probed.into_iter().for_each(|id| self.transmit(id, now));
    }
}

/// Polling.
impl<D: Device> Datagrams<D> {
    /// Whether anything moved.
    #[inline(never)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = self.drain(sink);
        self.queues.iter_mut().for_each(Queue::reap);
        if self.next_deadline.is_some() || !self.ready.is_empty() {
            self.advance(Instant::now());
        }
        for (index, queue) in self.queues.iter_mut().enumerate() {
            if let Some(cause) = queue.failure.take() {
                let links = self.links.iter_mut().filter(|(_, link)| link.queue == index);
                self.faults.extend(links.map(|(id, _)| (id, cause.clone())));
            }
        }
        self.concerns.drain(..).for_each(|(id, concern)| sink.concern(id, concern));
        for (id, cause) in self.faults.drain(..) {
            let link = &mut self.links[id];
            if !std::mem::replace(&mut link.has_failed, true) {
                let port = &self.queues[link.queue].interface.device.port().name;
                let message = format!("RDMA failed on {port} of {}: {cause}", host_name());
                self.connector.note_failure(link.route, &message);
                sink.failed(id, io::Error::other(message));
                moved = true;
            }
        }
        moved
    }

    /// Posts what has waited for a buffer or for its time.
    pub(super) fn advance(&mut self, now: Instant) {
        for _ in 0..self.ready.len() {
            let Some(id) = self.ready.pop_front() else { break };
            self.links[id].is_ready = false;
            self.transmit(id, now);
        }
        if self.next_deadline.take_if(|deadline| *deadline <= now).is_none() {
            return;
        }
        for id in std::mem::take(&mut self.timed) {
            let link = &mut self.links[id];
            link.is_timed = false;
            if !link.has_failed && link.stream.expire(now) >= Some(LONGEST_TIMEOUT) {
                self.concerns.push((id, Concern::Silent));
            }
            self.transmit(id, now);
        }
    }

    /// Delivers what has arrived. Whether any data has moved.
    pub fn drain(&mut self, sink: &mut impl Sink) -> bool {
        let (mut moved, mut now) = (false, None);
        let (mut queues, claimed) =
            (std::mem::take(&mut self.queues), std::mem::take(&mut self.claimed));
        let mut take = |packet: &[u8]| {
            moved |= self.take(packet, *now.get_or_insert_with(Instant::now), sink);
        };
        claimed.iter().for_each(|packet| take(packet));
        for queue in &mut queues {
            (0..MOST_BATCHES).all(|_| queue.receive(&mut take));
        }
        self.queues = queues;
        moved
    }

    fn take(&mut self, packet: &[u8], now: Instant, sink: &mut impl Sink) -> bool {
        let Some((&token, rest)) = packet.split_first_chunk() else { return false };
        let token = u64::from_le_bytes(token);
        let Some(&id) = self.by_token.get(&token) else {
            if self.unclaimed.len() == MOST_UNCLAIMED {
                self.unclaimed.pop_front();
            }
            self.unclaimed.push_back((token, packet.into()));
            return false;
        };
        let link = &mut self.links[id];
        let (before, may_hold) = (link.stream.held(), self.held < MOST_HELD);
        let deliver = |header, payload: &[u8]| {
            self.traffic.received += payload.len() as u64;
            // The batch has left the completion queue, so there is no stopping early.
            _ = sink.frame(id, header, payload);
        };
        let moved =
            Prefix::read(rest).and_then(|it| link.stream.receive(it, may_hold, now, deliver));
        self.held = self.held + link.stream.held() - before;
        self.ready.extend((!std::mem::replace(&mut link.is_ready, true)).then_some(id));
        self.faults.extend(moved.is_none().then(|| (id, "a datagram is garbled".to_owned())));
        moved.unwrap_or(false)
    }

    /// False if there is work already.
    pub fn arm(&mut self, armed: &mut Armed) -> bool {
        for queue in &mut self.queues {
            if let Err(error) = queue.port.queue.arm() {
                queue.fail(format!("cannot ask for a wake-up: {error}"));
            }
        }
        armed.wake_by(self.next_deadline);
        self.faults.is_empty() && self.queues.iter().all(|queue| queue.failure.is_none())
    }
}

/// The default for [`Options::datagram_patience`](super::Options::datagram_patience), given how long
/// a reliable connection may retry at most.
pub fn patience(longest_retrying: Option<Duration>) -> Option<Duration> {
    // That time allows for timers that run four times as long as they are set for.
    longest_retrying.map(|longest| (longest / 4).max(2 * LONGEST_TIMEOUT))
}
