//! InfiniBand and RoCE: by reliable connections as far as the `budget` goes, and else by `datagram`s.
//!
//! A *rail* is one of our ports, and a link has a queue pair on each rail that reaches its peer.
//! Frames take the first of them; reads and writes are spread over all. Buffers belong to the rail,
//! so a further peer costs only its queue pairs and a few counters.
//!
//! Nothing here knows `libibverbs`, except `adapter`, which is behind the seam in [`device`].

mod adapter;
mod budget;
mod cache;
mod connect;
mod connection;
mod credits;
mod datagram;
mod device;
pub mod diagnostics;
mod end;
mod error;
mod events;
mod grants;
mod history;
mod interface;
mod kept;
mod memlock;
mod neighbours;
mod packet;
mod pairing;
mod pinned;
mod pool;
mod ports;
mod proof;
mod queue_pair;
mod rail;
mod receive;
mod ring;
mod rma;
mod route;
mod routing;
mod send;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod site;
#[cfg(test)]
pub mod tests;
mod transfer;
mod transport;

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

pub use self::adapter::{Adapter, installed_ports};
use self::budget::Hold;
use self::cache::Cache;
pub use self::connect::{Connector, Options};
use self::credits::{Control, Inbound, Outbound};
use self::datagram::Datagrams;
use self::device::{Device, Queue, RemoteAddress};
use self::end::Service;
pub use self::end::{Connection, Pending};
pub use self::error::Error;
use self::grants::{Grant, Streak};
use self::history::RouteId;
use self::interface::Account;
use self::kept::Kept;
pub use self::packet::MAX_PAYLOAD;
use self::queue_pair::{QueuePair, Scratch};
use self::rail::Rail;
use self::transfer::Transfers;
use crate::frame::Traffic;
use crate::link_map::LinkMap;
use crate::path::MAX_RAILS;
use crate::{LinkId, Sink, Unfinished};

/// Why registrations cannot be cached in this process, if so.
pub fn can_watch_memory() -> io::Result<()> {
    cache::can_watch(adapter::hides_pinned_pages())
}

struct Link<D: Device> {
    qps: Box<[QueuePair<D>]>,
    /// After the queue pairs, so that it is dropped after them.
    account: Account<D>,
    _hold: Hold,
    kept: Kept,
    outbound: Outbound,
    inbound: Inbound,
    writer: Option<ring::Writer>,
    streak: Streak,
    /// The peer's credit word for this link.
    peer_credit: RemoteAddress,
    /// The frames that had been delivered and sent at the last scan for silent links.
    counts_at_scan: [u32; 2],
    /// The send queue's progress at the last scan, and for how many scans it has stood there.
    standstill: (u32, u32),
    /// Those with fragments left to post, oldest first.
    transfers: VecDeque<usize>,
    failed: bool,
    /// Those of the queue pairs. Once the link has failed, only those that are blamed for it.
    routes: Vec<RouteId>,
}

#[derive(Default)]
struct Counts {
    /// Bytes that passed through our buffers, and bytes that did not.
    frames: Traffic,
    direct: Traffic,
    ring_packets: u64,
    queue_pairs: u64,
}

pub struct Verbs<D: Device = Adapter> {
    /// First, so that queue pairs are dropped before the memory that they use.
    links: LinkMap<Link<D>>,
    /// The links that are not among those.
    datagrams: Datagrams<D>,
    /// Empty until the first link is attached.
    rails: Vec<Rail<D>>,
    grants: Vec<Grant<D>>,
    /// Credits and signals for which there has been no room yet.
    unposted: Vec<(LinkId, Control)>,
    transfers: Transfers,
    cache: Cache<D>,
    connector: Connector<D>,
    scratch: Scratch,
    polls_to_events: u32,
    next_scan: Instant,
    /// The index of the link at which the next scan starts to probe.
    next_to_probe: usize,
    sleeps: u32,
    /// Busy peers that found no ring free.
    refusals: u32,
    counts: Counts,
}

impl<D: Device> Verbs<D> {
    pub fn new(connector: Connector<D>) -> Self {
        Self {
            links: LinkMap::new(),
            datagrams: Datagrams::new(connector.clone()),
            rails: Vec::new(),
            grants: Vec::new(),
            unposted: Vec::new(),
            transfers: Transfers::default(),
            cache: Cache::new(*connector.options()),
            connector,
            scratch: Scratch::default(),
            polls_to_events: events::EVENT_PERIOD,
            next_scan: Instant::now(),
            next_to_probe: 0,
            sleeps: 0,
            refusals: 0,
            counts: Counts::default(),
        }
    }

    /// Whether there is anything to poll.
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.rails.is_empty()
    }

    #[cfg(test)]
    pub fn connector(&self) -> &Connector<D> {
        &self.connector
    }

    /// The connection must come from this transport's connector, or a clone of it.
    pub fn attach(&mut self, id: LinkId, connection: Connection<D>) {
        if self.rails.is_empty() {
            let interfaces = self.connector.interfaces().expect("the connection has opened them");
            self.rails = interfaces.iter().cloned().map(Rail::new).collect();
        }
        let connection::Connection { ends, peer_credit, window, .. } = match connection {
            Service::Reliable(connection) => connection,
            Service::Datagrams(connection) => return self.datagrams.attach(id, connection),
        };
        let connection::Pending { qps, account, hold, peer_ports, .. } = ends;
        let routes = qps.iter().map(|qp| qp.id).collect();
        self.counts.queue_pairs += qps.len() as u64;
        let qps = qps.into_iter().zip(0..).map(|(qp, index)| {
            let ports = qp.route.map(|end| end.port);
            let rail = &mut self.rails[ports[0]];
            rail.owners.insert(qp.queue.number(), (id, index));
            let most =
                rail.interface.device.port().max_message.min(peer_ports[ports[1]].max_message);
            QueuePair::new(qp.queue, (id, index), ports, most as usize, rail).with_posted(qp.posted)
        });
        let link = Link {
            qps: qps.collect(),
            _hold: hold,
            standstill: (0, 0),
            kept: Kept::default(),
            outbound: Outbound::new(window),
            inbound: Inbound::new(account.share.window()),
            account,
            writer: None,
            streak: Streak::default(),
            peer_credit,
            counts_at_scan: [u32::MAX; 2],
            transfers: VecDeque::new(),
            failed: false,
            routes,
        };
        self.links.insert(id, link);
    }

    /// Stops a link, delivers what has arrived, and detaches it.
    pub fn suspend(&mut self, id: LinkId, sink: &mut impl Sink) -> Unfinished {
        let Some(link) = self.links.get_mut(id) else { return self.datagrams.suspend(id, sink) };
        link.failed = true;
        link.qps.iter_mut().for_each(QueuePair::halt);
        self.handle_events();
        self.drain(id, sink);
        let link = &mut self.links[id];
        let home = link.qps[0].rail;
        link.take_credit(&mut self.rails[home]);
        let unfinished = Unfinished {
            received: link.inbound.delivered(),
            sent: link.kept.sent(),
            frames: link.kept.frames(&self.rails[home]),
            transfers: self.transfers.unfinished(id),
            may_have_lost_writes: link.qps.iter().any(|qp| self.rails[qp.rail].is_broken),
        };
        self.detach(id);
        unfinished
    }

    /// From now on, the link's transfers touch no memory.
    pub fn detach(&mut self, id: LinkId) {
        if self.datagrams.has(id) {
            return self.datagrams.detach(id);
        }
        let Link { qps, account, kept, failed, routes, .. } = *self.links.remove(id);
        // Work also fails because the peer has left, or has moved to the successor. A failure that
        // the successor's handshake has confirmed stays.
        routes.into_iter().filter(|_| failed).for_each(|it| self.connector.forget_failure(it));
        kept.close(&mut self.rails[qps[0].rail]);
        for qp in qps {
            let rail = &mut self.rails[qp.rail];
            qp.close(rail);
            rail.faults.retain(|&(link, _)| link != id);
        }
        drop(account);
        self.grants.retain(|grant| grant.link != id);
        self.unposted.retain(|&(link, _)| link != id);
        self.transfers.forget(id, &mut self.cache);
        // Before a new queue pair can get one of the old numbers.
        self.reap_all();
    }
}
