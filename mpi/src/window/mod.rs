//! One-sided communication.
//!
//! An access takes the first route that suits it: loads and stores if the target's memory is mapped
//! here, RDMA for a put or get (`rdma`), a copy from or to a neighbour (`unaided`), or an
//! `active_message` for the target's `server`.
//!
//! Invariant: only the CPUs of the target's node carry out its locks and accumulates. An adapter's
//! atomics would exclude neither theirs nor another adapter's.

mod access;
mod active_message;
mod control;
mod create;
mod dynamic;
mod epoch;
mod fast_path;
mod lock;
mod neighbours;
mod outstanding;
mod passive;
mod progress;
mod properties;
mod rdma;
mod region;
mod segment;
mod server;
mod slices;
mod unaided;
mod update;

use std::num::NonZero;
use std::sync::Arc;

use ferrule_datatype::Buffer;
use ferrule_engine::{Key, Lock, Registration};

pub use self::access::{Issued, Place};
use self::control::Control;
pub use self::control::LockKind;
use self::dynamic::Attached;
use self::epoch::Epochs;
use self::neighbours::NeighbourParts;
use self::outstanding::Outstanding;
pub use self::progress::serve_origins;
pub use self::properties::Part;
use self::properties::Properties;
use self::region::Region;
use self::segment::WindowSegment;
use self::server::Server;
use crate::attribute::Attributes;
use crate::comm::Comm;
use crate::error;
use crate::error::{Error, Result};
use crate::object::Alias;
use crate::runtime::engine;

/// Tags in a window's own communicator.
mod tags {
    pub const ACTIVE_MESSAGE: i32 = 0;
    /// The operand of an active message, if it is too long to travel with it.
    pub const OPERAND: i32 = 1;
    pub const REPLY: i32 = 2;
    /// These two are negative, so a wait for them fails when any rank is lost. The rank that should
    /// send them may have given up its epoch then.
    pub const POSTED: i32 = -3;
    pub const COMPLETED: i32 = -4;
}

/// Memory that a group of processes exposes to each other. Clones are the same window.
///
/// It goes on serving the others until [`free`](Self::free) is called, even if it is dropped.
#[derive(Clone)]
pub struct Window(Arc<Inner>);

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program.
    Create,
    /// The library.
    Allocate,
    /// The library, which promises that every rank can address all of it.
    Shared,
    /// The program, piece by piece.
    Dynamic,
}

struct Inner {
    comm: Comm,
    flavor: Flavor,
    targets: Vec<Target>,
    /// By rank, for the targets that RDMA may reach. It is empty if there are none.
    keys: Vec<Option<Key>>,
    /// The targets that are mapped. No active message ever arrives from them.
    mapped_ranks: Vec<u32>,
    epochs: Lock<Epochs>,
    outstanding: Lock<Outstanding>,
    server: Lock<Server>,
    attached: Lock<Attached>,
    properties: Lock<Properties>,
    attributes: Attributes<Window>,
    alias: Alias,
    /// Before the segment, so that the memory is deregistered before it is unmapped.
    _registration: Option<Registration>,
    segment: WindowSegment,
    _neighbour_parts: NeighbourParts,
}

/// One rank's part of a window, as this process reaches it.
struct Target {
    size: usize,
    unit: usize,
    data: Data,
    /// The address of its [`Control`], if it shares our segment.
    control: Option<NonZero<usize>>,
    /// How many of the bytes that are mapped are known to be the host's: all, or none.
    host_size: usize,
}

/// Where a target's displacements count from.
#[derive(Clone, Copy)]
enum Data {
    Mapped(usize),
    /// In the memory of a process that shares our segment, and not on its GPU.
    InNeighbour(usize),
    Elsewhere,
}

impl Target {
    #[inline(always)]
    fn mapped(&self) -> Option<usize> {
        if let Data::Mapped(address) = self.data { Some(address) } else { None }
    }

    /// The memory of a region that has been checked, if the target is mapped.
    #[inline]
    fn buffer(&self, region: &Region) -> Result<Option<Buffer>> {
        let Some(data) = self.mapped() else { return Ok(None) };
        // SAFETY: the region lies in the window, which outlives every access.
        Ok(Some(unsafe {
            if self.host_size > 0 { region.at(data) } else { region.anywhere_at(data)? }
        }))
    }

    #[inline(always)]
    fn control(&self) -> Option<&Control> {
        let address = self.control?.get();
        // SAFETY: it lies in the segment, which lives as long as the window's targets, and consists
        // of atomics.
        Some(unsafe { &*std::ptr::with_exposed_provenance(address) })
    }
}

impl Window {
    #[inline(always)]
    fn target(&self, rank: u32) -> Result<&Target> {
        self.0.targets.get(rank as usize).ok_or_else(|| self.bad_rank(rank))
    }

    #[inline(always)]
    fn myself(&self) -> &Target {
        &self.0.targets[self.0.comm.rank() as usize]
    }

    fn ranks(&self) -> std::ops::Range<u32> {
        0..self.0.comm.size()
    }

    /// The first death among the window's ranks that this process has heard of.
    fn loss(&self) -> Option<Error> {
        engine().loss(self.0.comm.context()).map(Error::from)
    }

    fn loss_of(&self, rank: u32) -> Option<Error> {
        engine().loss_of(self.0.comm.context(), rank).map(Error::from)
    }

    #[cold]
    fn bad_rank(&self, rank: u32) -> Error {
        error!(Rank, "the target rank is {rank}, but the window has {} ranks", self.0.comm.size())
    }
}
