//! Communicators: a group, or two, and a matching context of their own.
//!
//! Every constructor goes the same way. Each member opens a context, the members tell each other
//! its name, and each binds its context to the names of its peers.

mod channel;
mod context;
mod create;
mod hardware;
mod inter;
mod meet;
mod properties;
pub(crate) mod tags;

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use ferrule_engine::{Binding, ContextId, Engine, Members};
use parking_lot::Mutex;

pub(crate) use self::channel::Channel;
pub(crate) use self::context::{Context, Name, Names};
pub use self::hardware::{SplitType, resource_info};
pub(crate) use self::meet::open_lobby;
use self::properties::Properties;
use crate::attribute::{Attributed, Attributes};
use crate::error::Result;
use crate::group::Group;
use crate::object::{Alias, Likeness};
use crate::p2p::{Invitations, SendBuffer};
use crate::runtime::engine;
use crate::session::Session;
use crate::topology::Topology;
use crate::ulfm::Enrolment;

/// An intracommunicator or an intercommunicator. Clones are the same communicator.
#[derive(Clone)]
pub struct Comm(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    /// Before the context, which it must not outlive. An intercommunicator's own side has none.
    pub(crate) enrolment: OnceLock<Enrolment>,
    context: Context,
    rank: u32,
    size: u32,
    peer_count: u32,
    /// Whom ranks stand for in a send or a receive.
    peers: Members,
    /// An intercommunicator's own side.
    local: Option<Comm>,
    /// The peers' names for it, once it is bound.
    names: OnceLock<Names>,
    session: OnceLock<Session>,
    pub(crate) topology: OnceLock<Arc<Topology>>,
    pub(crate) collectives: OnceLock<Box<ferrule_collectives::Collectives>>,
    /// Counts the agreements that have begun.
    pub(crate) agreements: AtomicU32,
    /// A call that any thread may make can fail, and then needs the error handler.
    properties: Mutex<Properties>,
    attributes: Attributes<Comm>,
    alias: Alias,
    pub(crate) send_buffer: SendBuffer,
    pub(crate) invitations: Invitations,
}

impl Comm {
    /// Every process opens these in the same order at its start, so their slots agree.
    pub(crate) fn predefined(engine: &Engine, members: Members, rank: u32, name: &str) -> Self {
        let comm = Self::unbound(Context::open_in(engine), rank, members, None);
        comm.bind(engine, Names::all(comm.0.context.name()));
        comm.set_name_in(engine, name);
        comm
    }

    /// It can receive, but must be bound before it sends.
    fn unbound(context: Context, rank: u32, peers: Members, local: Option<Comm>) -> Self {
        Self(Arc::new(Inner {
            context,
            rank,
            size: local.as_ref().map_or(peers.len(), Comm::size),
            peer_count: peers.len(),
            peers,
            local,
            names: OnceLock::new(),
            enrolment: OnceLock::new(),
            session: OnceLock::new(),
            topology: OnceLock::new(),
            collectives: OnceLock::new(),
            agreements: AtomicU32::new(0),
            properties: Mutex::default(),
            attributes: Attributes::new(),
            alias: Alias::new(),
            send_buffer: SendBuffer::default(),
            invitations: Invitations::default(),
        }))
    }

    fn bind(&self, engine: &Engine, names: Names) {
        let slots = self.0.names.get_or_init(|| names).slots.clone();
        let binding = Binding { my_rank: self.rank(), peers: self.peers().clone(), slots };
        engine.bind_context(self.context(), binding);
        if self.is_inter() {
            engine.tie_contexts([self.context(), self.local().context()]);
        }
    }

    /// This process's place in its own group.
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

    /// `None` for an intracommunicator.
    pub fn remote_size(&self) -> Option<u32> {
        self.is_inter().then(|| self.peer_count())
    }

    /// Whether it joins two groups.
    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.0.local.is_some()
    }

    /// This process's own group.
    pub fn group(&self) -> Group {
        Group::new(self.members().clone(), self.session().cloned())
    }

    /// `None` for an intracommunicator.
    pub fn remote_group(&self) -> Option<Group> {
        self.is_inter().then(|| Group::new(self.peers().clone(), self.session().cloned()))
    }

    /// The session that it stems from; `None` in the world model.
    pub fn session(&self) -> Option<&Session> {
        self.0.session.get()
    }

    /// Intercommunicators are as alike as the less alike of their two sides.
    pub fn compare(&self, other: &Self) -> Likeness {
        let remote = match (self.remote_group(), other.remote_group()) {
            _ if self == other => return Likeness::Identical,
            (None, None) => Likeness::Identical,
            (Some(ours), Some(theirs)) => ours.compare(&theirs),
            _ => Likeness::Unequal,
        };
        self.group().compare(&other.group()).max(remote).max(Likeness::Congruent)
    }

    /// Deletes the attributes, and waits for buffered sends. The rest goes with the last clone.
    pub fn release(&self) -> Result<()> {
        self.delete_attributes()?;
        crate::dynamic::forget_parent(self);
        self.session().inspect(|session| session.keep_if_sending(self));
        self.0.send_buffer.detach().map(drop)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn context(&self) -> ContextId {
        self.0.context.name().slot
    }

    pub(crate) fn names(&self) -> &Names {
        self.0.names.get().expect("it is bound")
    }

    /// A peer's rank in this process's own world, if it is a peer and has one.
    #[doc(hidden)]
    #[inline]
    pub fn world_rank_of_peer(&self, rank: u32) -> Option<u32> {
        let peer = (rank < self.peer_count()).then(|| self.peers().get(rank))?;
        (peer.job == engine().id().job).then_some(peer.rank)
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
