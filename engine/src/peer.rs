//! The one table of processes that we talk to, whatever their job.
//!
//! Invariant: an entry lives while it has a link, a dial, queued frames or a route to it.

use std::collections::{HashMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ferrule_base::ProcessId;
use ferrule_base::settings::engine::Transport;
use slab::Slab;

use crate::connect::Serial;
use crate::farewell::Farewell;
use crate::receive::Inbound;
use crate::rendezvous::Fetches;
use crate::send::Outgoing;
use crate::{Error, Job};

/// A peer's entry and its link share one index.
pub type PeerId = ferrule_transports::LinkId;

/// This process's own entry.
pub const MYSELF: PeerId = ferrule_transports::LinkId(0);

pub struct Link {
    pub transport: Transport,
    pub serial: Serial,
    pub farewell: Farewell,
    /// The peer has asked us to send nothing eagerly.
    pub throttled: bool,
    /// We have asked that of the peer.
    pub throttling: bool,
}

pub enum Connection {
    None,
    Dialing,
    Open(Link),
    Failed(Error),
}

pub struct Peer {
    /// The transport that a short message may go straight into, because nothing is ahead of it.
    pub direct: Option<Transport>,
    /// Bytes that may go that way before we must poll, to hear if the peer is swamped.
    pub until_poll: usize,
    pub id: ProcessId,
    /// Where its card is. Unknown for a peer that called us and that we have not sent to.
    pub job: Option<Arc<Job>>,
    pub host: Option<String>,
    pub connection: Connection,
    /// Refused by the transport, and so to be tried before any other.
    pub stalled: Option<Outgoing>,
    /// Answers, which may overtake messages so that two long transfers can cross.
    pub notices: VecDeque<Outgoing>,
    pub messages: VecDeque<Outgoing>,
    pub inbound: Option<Inbound>,
    /// Contexts that have this entry in their routes.
    pub routes: u32,
    /// Offers, made or received, that are not settled.
    pub offers: u32,
    pub fetches: Option<Box<Fetches>>,
    in_backlog: bool,
}

impl Peer {
    pub fn link(&mut self) -> Option<&mut Link> {
        if let Connection::Open(link) = &mut self.connection { Some(link) } else { None }
    }

    pub fn has_queued(&self) -> bool {
        self.stalled.is_some() || !self.notices.is_empty() || !self.messages.is_empty()
    }
}

pub struct Peers {
    entries: Slab<Peer>,
    by_process: HashMap<ProcessId, PeerId>,
    /// The peers that have something to send, or whose link may be about to close.
    pub backlog: Vec<PeerId>,
}

impl Peers {
    pub fn new(me: ProcessId) -> Self {
        let mut peers =
            Self { entries: Slab::new(), by_process: HashMap::new(), backlog: Vec::new() };
        let myself = peers.find_or_add(me);
        peers[myself].routes = 1;
        peers
    }

    pub fn find(&self, process: ProcessId) -> Option<PeerId> {
        self.by_process.get(&process).copied()
    }

    pub fn find_or_add(&mut self, id: ProcessId) -> PeerId {
        *self.by_process.entry(id).or_insert_with(|| {
            let index = self.entries.insert(Peer {
                direct: None,
                until_poll: 0,
                id,
                job: None,
                host: None,
                connection: Connection::None,
                stalled: None,
                notices: VecDeque::new(),
                messages: VecDeque::new(),
                inbound: None,
                routes: 0,
                offers: 0,
                fetches: None,
                in_backlog: false,
            });
            ferrule_transports::LinkId(index as u32)
        })
    }

    pub fn find_all(&self, wanted: impl Fn(&Peer) -> bool) -> Vec<PeerId> {
        let found = self.by_process.values().copied();
        found.filter(|&id| id != MYSELF && wanted(&self[id])).collect()
    }

    /// Has the next pass look at this peer, and until then keeps messages from jumping its queue.
    pub fn add_to_backlog(&mut self, id: PeerId) -> &mut Peer {
        let peer = &mut self.entries[id.index()];
        peer.direct = None;
        if !std::mem::replace(&mut peer.in_backlog, true) {
            self.backlog.push(id);
        }
        peer
    }

    /// The caller takes `id` out of `backlog`. The entry goes too, if nothing needs it.
    pub fn leave_backlog(&mut self, id: PeerId) {
        let peer = &mut self[id];
        peer.in_backlog = false;
        if peer.routes == 0 && matches!(peer.connection, Connection::None | Connection::Failed(_)) {
            self.by_process.remove(&self.entries.remove(id.index()).id);
        }
    }
}

impl Index<PeerId> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, id: PeerId) -> &Peer {
        &self.entries[id.index()]
    }
}

impl IndexMut<PeerId> for Peers {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.entries[id.index()]
    }
}
