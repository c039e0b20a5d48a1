//! Matching contexts, one for each communicator.
//!
//! Each process picks its own slot and tells the others, so nothing is negotiated. A slot is open
//! before it is announced, so no message arrives early.

use std::ops::{Index, IndexMut};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::core::{Chore, Protocol};
use crate::matching::Queues;
use crate::peer::{Connection, PeerId};
use crate::request::{Stage, Waiter};
use crate::{Error, Members, Waker};

const SLOT_BITS: u32 = 24;

/// The library's one tag whose messages between live peers outlast a loss. Survivors agree by it.
pub const AGREEMENT_TAG: i32 = -2;

/// A slot, and in the top bits how often it was reused, which keeps a message that was never
/// received from turning up in a later communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct ContextId(pub u32);

impl ContextId {
    #[inline]
    fn slot(self) -> usize {
        (self.0 & ((1 << SLOT_BITS) - 1)) as usize
    }
}

/// Each peer's id for a context.
#[derive(Clone, Debug)]
pub enum Slots {
    Same(ContextId),
    ByRank(Arc<[ContextId]>),
}

impl Slots {
    pub fn get(&self, rank: u32) -> ContextId {
        match self {
            Self::Same(id) => *id,
            Self::ByRank(ids) => ids[rank as usize],
        }
    }
}

impl FromIterator<ContextId> for Slots {
    fn from_iter<I: IntoIterator<Item = ContextId>>(ids: I) -> Self {
        match &Vec::from_iter(ids)[..] {
            [first, rest @ ..] if rest.iter().all(|id| id == first) => Self::Same(*first),
            ids => Self::ByRank(ids.into()),
        }
    }
}

/// Whom a context's ranks stand for.
#[derive(Clone, Debug)]
pub struct Binding {
    /// What receivers see as our messages' source.
    pub my_rank: u32,
    /// The group, or an intercommunicator's remote group.
    pub peers: Members,
    pub slots: Slots,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub peer: PeerId,
    pub context: ContextId,
}

pub struct Context {
    id: ContextId,
    pub my_rank: u32,
    /// By rank, found on first use.
    routes: Vec<Option<Route>>,
    pub queues: Queues,
    pub binding: Option<Binding>,
    /// Closed by its owner, and kept only for receives that are still posted.
    pub closed: bool,
    /// One of its members is lost.
    pub broken: Option<Box<Error>>,
    /// All its messages are the library's own, whatever their tags.
    pub is_internal: bool,
    /// It is internal, and a receive has failed in it. From then on it keeps no messages, since a
    /// later exchange could take those of the one that was given up.
    pub is_abandoned: bool,
    /// Breaks along with this one.
    pub twin: Option<ContextId>,
    pub on_arrival: Option<Waker>,
    pub name: Box<str>,
    /// Segments that neighbours have sent, by their numbers, and that are not received yet.
    pub segments: Vec<(PeerId, u64, OwnedFd)>,
}

impl Context {
    fn new(id: ContextId) -> Self {
        let (routes, queues) = Default::default();
        Self {
            id,
            my_rank: 0,
            routes,
            queues,
            binding: None,
            closed: false,
            broken: None,
            is_internal: false,
            is_abandoned: false,
            twin: None,
            on_arrival: None,
            name: Box::default(),
            segments: Vec::new(),
        }
    }

    /// The loss that fails the library's own messages. They are steps of a collective or the like,
    /// which a live peer may have given up.
    pub fn internal_loss(&self, tag: Option<i32>) -> Option<&Error> {
        let is_internal = || self.is_internal || tag.is_some_and(|tag| tag < 0);
        self.broken.as_deref().filter(|_| is_internal() && tag != Some(AGREEMENT_TAG))
    }

    #[inline]
    pub fn known_route(&self, rank: u32) -> Option<Route> {
        *self.routes.get(rank as usize)?
    }

    /// Whether our messages to `peer` go to that context of its own.
    pub fn leads_to(&self, peer: PeerId, context: ContextId) -> bool {
        self.routes.iter().flatten().any(|route| route.peer == peer && route.context == context)
    }
}

#[derive(Default)]
pub struct Contexts {
    slots: Vec<Context>,
    free: Vec<ContextId>,
}

impl Contexts {
    pub fn open(&mut self) -> ContextId {
        self.free.pop().unwrap_or_else(|| {
            let id = ContextId(self.slots.len() as u32);
            assert!(id.0 < 1 << SLOT_BITS, "more than 16 million communicators are alive");
            self.slots.push(Context::new(id));
            id
        })
    }

    /// For an id that came over the wire.
    #[inline]
    pub fn get(&mut self, id: ContextId) -> Option<&mut Context> {
        self.slots.get_mut(id.slot()).filter(|context| context.id == id)
    }

    fn free(&mut self, id: ContextId) -> Context {
        let next = ContextId(id.0.wrapping_add(1 << SLOT_BITS));
        self.free.push(next);
        std::mem::replace(&mut self[id], Context::new(next))
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContextId, &Context)> {
        self.slots.iter().map(|it| (it.id, it))
    }

    pub fn bound(&mut self) -> impl Iterator<Item = (ContextId, &mut Context)> {
        self.slots.iter_mut().filter(|it| it.binding.is_some()).map(|it| (it.id, it))
    }
}

impl Index<ContextId> for Contexts {
    type Output = Context;

    #[inline]
    fn index(&self, id: ContextId) -> &Context {
        &self.slots[id.slot()]
    }
}

impl IndexMut<ContextId> for Contexts {
    #[inline]
    fn index_mut(&mut self, id: ContextId) -> &mut Context {
        &mut self.slots[id.slot()]
    }
}

impl Protocol {
    pub fn bind_context(&mut self, id: ContextId, binding: Binding) {
        for (job, _) in binding.peers.jobs() {
            if let Some(loss) = self.start_using_job(job) {
                self.contexts[id].broken = Some(Box::new(loss));
            }
        }
        let context = &mut self.contexts[id];
        context.my_rank = binding.my_rank;
        context.binding = Some(binding);
    }

    /// Notes that this context has lost a member, in its twin too.
    pub fn break_context(&mut self, id: ContextId, loss: &Error) {
        for id in [Some(id), self.contexts[id].twin].into_iter().flatten() {
            if let Some(context) = self.contexts.get(id) {
                context.broken.get_or_insert(Box::new(loss.clone()));
                if let Some(waker) = context.on_arrival {
                    self.scheduler.wake(waker);
                }
            }
        }
    }

    pub fn abandon_context(&mut self, id: ContextId) {
        self.contexts[id].is_abandoned = true;
        while let Some(message) =
            self.matcher.take_message_where(&mut self.contexts[id].queues, |_| true)
        {
            self.discard(message);
        }
    }

    pub fn tie_contexts(&mut self, pair: [ContextId; 2]) {
        for (id, twin) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            self.contexts[id].twin = Some(twin);
            if let Some(loss) = self.contexts[id].broken.clone() {
                self.break_context(id, &loss);
            }
        }
    }

    #[inline]
    pub fn route(&mut self, id: ContextId, rank: u32) -> Route {
        self.contexts[id].known_route(rank).unwrap_or_else(|| self.find_route(id, rank))
    }

    #[cold]
    fn find_route(&mut self, id: ContextId, rank: u32) -> Route {
        let Context { binding, routes, .. } = &mut self.contexts[id];
        let binding = binding.as_ref().expect("a context is bound before it is used");
        let process = binding.peers.get(rank);
        let route =
            Route { peer: self.peers.find_or_add(process), context: binding.slots.get(rank) };
        let peer = &mut self.peers[route.peer];
        peer.routes += 1;
        peer.job = Some(binding.peers.locate(rank).0.clone());
        if let (Connection::None, Some(loss)) = (&peer.connection, self.jobs.loss(process.job)) {
            peer.connection = Connection::Failed(loss);
        }
        routes.resize(routes.len().max(rank as usize + 1), None);
        routes[rank as usize] = Some(route);
        route
    }

    pub fn close_context(&mut self, id: ContextId) {
        let Some(context) = self.contexts.get(id) else { return };
        context.closed = true;
        if context.queues.has_posted() {
            return;
        }
        let Context { mut queues, routes, binding, .. } = self.contexts.free(id);
        while let Some(message) = self.matcher.take_message_where(&mut queues, |_| true) {
            self.discard(message);
        }
        for route in routes.into_iter().flatten() {
            let peer = &mut self.peers[route.peer];
            peer.routes -= 1;
            if peer.routes == 0 {
                self.peers.add_to_backlog(route.peer);
            }
        }
        for (job, _) in binding.iter().flat_map(|binding| binding.peers.jobs()) {
            self.stop_using_job(job);
        }
    }

    /// It may count another context's operation, but only one that ends by itself.
    pub fn has_detached(&self, id: ContextId) -> bool {
        let routes = self.contexts[id].routes.iter().flatten();
        let belongs = |stage| match stage {
            Stage::Posted(context, _) => context == id,
            Stage::Offered(peer, context, _) => self.contexts[id].leads_to(peer, context),
            Stage::Eager(peer) => routes.clone().any(|route| route.peer == peer),
            Stage::Fetching(_) => true,
            Stage::Done => false,
        };
        !self.requests.find_all(|it| it.waiter == Waiter::Detached && belongs(it.stage)).is_empty()
    }

    /// A posted receive has left the context's queues.
    #[inline]
    pub fn unposted(&mut self, id: ContextId) {
        if self.contexts[id].closed {
            self.chores.push_back(Chore::CloseContext(id));
        }
    }
}
