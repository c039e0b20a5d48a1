//! Matching contexts, one for each communicator.
//!
//! Each process picks its own slot and tells the others, so nothing is negotiated. A slot is open
//! before it is announced, so no message arrives early.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ferrule_base::ProcessId;

use crate::endpoint::Endpoints;
use crate::ids::{ContextId, EndpointId};
use crate::matching::Queues;
use crate::members::Members;
use crate::operation::Waker;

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

/// Where the messages to one rank go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub endpoint: EndpointId,
    /// The peer's own.
    pub context: ContextId,
}

pub struct Context {
    id: ContextId,
    my_rank: u32,
    /// By rank, found on first use.
    routes: Vec<Option<Route>>,
    /// They move here once nothing may go the direct way, which then needs no check for that.
    indirect_routes: Option<Vec<Option<Route>>>,
    queues: Queues,
    binding: Option<Binding>,
    /// Closed by its owner, and kept only for receives that are still posted.
    is_closed: bool,
    /// It keeps no unexpected messages.
    is_abandoned: bool,
    /// Woken by each unexpected message.
    waker: Option<Waker>,
    name: Box<str>,
}

impl Context {
    fn new(id: ContextId) -> Self {
        let (my_rank, routes, queues, binding, is_closed, is_abandoned, waker, name) =
            Default::default();
        let indirect_routes = None;
        Self {
            id,
            my_rank,
            routes,
            indirect_routes,
            queues,
            binding,
            is_closed,
            is_abandoned,
            waker,
            name,
        }
    }

    pub fn id(&self) -> ContextId {
        self.id
    }

    pub fn bind(&mut self, binding: Binding) {
        self.my_rank = binding.my_rank;
        self.binding = Some(binding);
    }

    #[inline(always)]
    pub fn my_rank(&self) -> u32 {
        self.my_rank
    }

    /// `None` until it is bound.
    pub fn peers(&self) -> Option<&Members> {
        self.binding.as_ref().map(|binding| &binding.peers)
    }

    /// `None` if it is not bound, or has no such rank.
    pub fn member(&self, rank: u32) -> Option<ProcessId> {
        self.peers().filter(|peers| rank < peers.len()).map(|peers| peers.get(rank))
    }

    #[inline(always)]
    pub fn known_route(&self, rank: u32) -> Option<Route> {
        *self.routes.get(rank as usize)?
    }

    #[inline]
    pub fn route(&mut self, rank: u32, endpoints: &mut Endpoints) -> Route {
        self.known_route(rank).unwrap_or_else(|| self.find_route(rank, endpoints))
    }

    #[cold]
    fn find_route(&mut self, rank: u32, endpoints: &mut Endpoints) -> Route {
        let routes = self.indirect_routes.as_mut().unwrap_or(&mut self.routes);
        if let Some(&Some(route)) = routes.get(rank as usize) {
            return route;
        }
        let Binding { peers, slots, .. } = self.binding.as_ref().expect("it is bound before use");
        let endpoint = endpoints.find_or_add(peers.get(rank));
        endpoints[endpoint].add_route();
        endpoints[endpoint].set_job(peers.locate(rank).0.clone());
        routes.resize(routes.len().max(rank as usize + 1), None);
        *routes[rank as usize].insert(Route { endpoint, context: slots.get(rank) })
    }

    /// From now on it has no [`Self::known_route`].
    pub fn stop_direct(&mut self) {
        self.indirect_routes.get_or_insert_with(|| std::mem::take(&mut self.routes));
    }

    /// Those that have been used.
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.indirect_routes.as_ref().unwrap_or(&self.routes).iter().flatten().copied()
    }

    #[inline(always)]
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    #[inline(always)]
    pub fn queues_mut(&mut self) -> &mut Queues {
        &mut self.queues
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub fn waker(&self) -> Option<Waker> {
        self.waker
    }

    pub fn set_waker(&mut self, waker: Option<Waker>) {
        self.waker = waker;
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn set_name(&mut self, name: &str) {
        self.name = name.into();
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
            let id = ContextId::first_in(self.slots.len());
            self.slots.push(Context::new(id));
            id
        })
    }

    /// For an id that came over the wire, or may have been freed.
    #[inline]
    pub fn get(&mut self, id: ContextId) -> Option<&mut Context> {
        self.slots.get_mut(id.slot()).filter(|context| context.id == id)
    }

    pub fn free(&mut self, id: ContextId) -> Context {
        self.free.push(id.successor());
        std::mem::replace(&mut self[id], Context::new(id.successor()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Context> {
        self.slots.iter()
    }

    /// The context that sends along `route`.
    pub fn with_route(&self, route: Route) -> Option<&Context> {
        self.iter().find(|context| context.routes().any(|it| it == route))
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
