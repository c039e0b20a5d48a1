//! Communicators: a group, or two, and a matching context of their own.

pub(crate) mod tags;

use std::sync::Arc;

use ferrule_engine::{Binding, ContextId, Engine, Lock, Members, Slots};

use crate::group::Group;
use crate::runtime::engine;

/// An intracommunicator or an intercommunicator. Clones are the same communicator.
#[derive(Clone)]
pub struct Comm(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    context: ContextId,
    rank: u32,
    size: u32,
    peer_count: u32,
    /// Whom ranks stand for in a send or a receive.
    peers: Members,
    /// An intercommunicator's own side.
    local: Option<Comm>,
    name: Lock<String>,
}

impl Comm {
    /// Every process opens these in the same order at its start, so their slots agree.
    pub(crate) fn predefined(engine: &Engine, members: Members, rank: u32, name: &str) -> Self {
        let context = engine.open_context();
        let binding = Binding { my_rank: rank, peers: members, slots: Slots::Same(context) };
        let comm = Self::bind(engine, context, binding, None);
        *comm.0.name.lock() = name.to_owned();
        comm
    }

    /// Takes over an open context, whose slots the members have exchanged.
    pub(crate) fn bind(
        engine: &Engine,
        context: ContextId,
        binding: Binding,
        local: Option<Comm>,
    ) -> Self {
        let (rank, peers) = (binding.my_rank, binding.peers.clone());
        engine.bind_context(context, binding);
        let peer_count = peers.len();
        let size = local.as_ref().map_or(peer_count, Comm::size);
        let name = Lock::default();
        Self(Arc::new(Inner { context, rank, size, peer_count, peers, local, name }))
    }

    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    /// The size of this process's own group.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.0.size
    }

    /// How many ranks can be sent to: the size of the remote group, if there is one.
    #[inline(always)]
    pub fn peer_count(&self) -> u32 {
        self.0.peer_count
    }

    pub fn remote_size(&self) -> Option<u32> {
        self.is_inter().then(|| self.peer_count())
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.0.local.is_some()
    }

    pub fn group(&self) -> Group {
        Group(self.members().clone())
    }

    pub fn remote_group(&self) -> Option<Group> {
        self.is_inter().then(|| Group(self.peers().clone()))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn context(&self) -> ContextId {
        self.0.context
    }

    /// This process's own group as an intracommunicator, for the library's own traffic.
    pub(crate) fn local(&self) -> &Comm {
        self.0.local.as_ref().unwrap_or(self)
    }

    pub(crate) fn members(&self) -> &Members {
        self.local().peers()
    }

    pub(crate) fn peers(&self) -> &Members {
        &self.0.peers
    }
}

impl PartialEq for Comm {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Comm {}

impl Drop for Inner {
    fn drop(&mut self) {
        engine().close_context(self.context);
    }
}
