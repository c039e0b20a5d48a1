//! InfiniBand and RoCE, by reliable connections.
//!
//! A *rail* is one of our ports, and a link has a queue pair on each rail that reaches its peer.
//! Frames take the first of them; reads and writes are spread over all. Buffers belong to the rail,
//! so a further peer costs only its queue pairs and a few counters.
//!
//! Nothing here knows `libibverbs`, except `adapter`, which is behind the seam in [`device`].

mod adapter;
mod cache;
mod connect;
mod device;
pub mod diagnostics;
mod error;
mod events;
mod grants;
mod history;
mod interface;
mod memlock;
mod neighbours;
mod packet;
mod pairing;
mod pinned;
mod ports;
mod proof;
mod queue_pair;
mod rail;
mod receive;
mod ring;
mod rma;
mod route;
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
use std::sync::atomic::Ordering::Relaxed;

pub use self::adapter::{Adapter, installed_ports};
use self::cache::Cache;
pub use self::connect::{Connection, Connector, Options, Pending};
use self::device::{Device, Queue, RemoteAddress};
pub use self::error::Error;
use self::grants::{Grant, Streak};
pub use self::interface::MAX_PAYLOAD;
use self::packet::Signal;
use self::queue_pair::{QueuePair, Scratch};
use self::rail::Rail;
use self::transfer::Transfers;
use crate::LinkId;
use crate::frame::Traffic;
use crate::link_map::LinkMap;
use crate::path::MAX_RAILS;

/// Why registrations cannot be cached in this process, if so.
pub fn can_watch_memory() -> io::Result<()> {
    cache::can_watch(adapter::hides_pinned_pages())
}

struct Link<D: Device> {
    qps: Box<[QueuePair<D>]>,
    /// The sequence numbers of the next packet out and in.
    sent: u16,
    received: u16,
    writer: Option<ring::Writer>,
    streak: Streak,
    peer_credits: RemoteAddress,
    /// Those with fragments left to post, oldest first.
    transfers: VecDeque<usize>,
    failed: bool,
}

#[derive(Default)]
struct Counts {
    /// Bytes that passed through our buffers, and bytes that did not.
    frames: Traffic,
    direct: Traffic,
    ring_packets: u64,
}

pub struct Verbs<D: Device = Adapter> {
    /// First, so that queue pairs are dropped before the memory that they use.
    links: LinkMap<Link<D>>,
    /// Empty until the first link is attached.
    rails: Vec<Rail<D>>,
    grants: Vec<Grant<D>>,
    /// Answers about rings for which there has been no room yet.
    answers: Vec<(LinkId, Signal)>,
    transfers: Transfers,
    cache: Cache<D>,
    connector: Connector<D>,
    scratch: Scratch,
    polls_to_events: u32,
    sleeps: u32,
    /// Busy peers that found no ring free.
    refusals: u32,
    counts: Counts,
}

impl<D: Device> Verbs<D> {
    pub fn new(connector: Connector<D>) -> Self {
        Self {
            links: LinkMap::new(),
            rails: Vec::new(),
            grants: Vec::new(),
            answers: Vec::new(),
            transfers: Transfers::default(),
            cache: Cache::new(*connector.options()),
            connector,
            scratch: Scratch::default(),
            polls_to_events: events::EVENT_PERIOD,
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
        let Connection { ends: Pending { qps, interfaces, peer_ports, .. }, peer_credits, .. } =
            connection;
        if self.rails.is_empty() {
            self.rails = interfaces.into_iter().map(Rail::new).collect();
        }
        let qps = qps.into_iter().zip(0..).map(|(qp, index)| {
            let ports = qp.route.map(|end| end.port);
            let rail = &mut self.rails[ports[0]];
            rail.owners.insert(qp.queue.number(), (id, index));
            let most =
                rail.interface.device.port().max_message.min(peer_ports[ports[1]].max_message);
            QueuePair::new(qp.queue, id, ports, most as usize, rail).with_posted(qp.posted)
        });
        let link = Link {
            qps: qps.collect(),
            sent: 0,
            received: 0,
            writer: None,
            streak: Streak::default(),
            peer_credits,
            transfers: VecDeque::new(),
            failed: false,
        };
        self.links.insert(id, link);
    }

    /// From now on, the link's transfers touch no memory.
    pub fn detach(&mut self, id: LinkId) {
        let qps = self.links.remove(id).qps;
        let home = qps[0].rail;
        for qp in qps {
            let rail = &mut self.rails[qp.rail];
            qp.close(rail);
            rail.faults.retain(|&(link, _)| link != id);
        }
        if let Some(credit) = self.rails[home].interface.credit(id) {
            credit.store(ring::NO_CREDIT, Relaxed);
        }
        self.grants.retain(|grant| grant.link != id);
        self.answers.retain(|&(link, _)| link != id);
        self.transfers.forget(id, &mut self.cache);
        // Before a new queue pair can get one of the old numbers.
        self.reap_all();
    }
}
