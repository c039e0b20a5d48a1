//! Calls that all ranks of a communicator take part in.
//!
//! Methods of [`Comm`] such as [`Comm::allreduce`] work on slices. Underneath, a [`Call`]
//! describes any collective on any datatypes, and can be run at once, started, or made persistent.

mod slices;
mod values;

pub use ferrule_collectives::{Call, Collective, Data, Root};
use ferrule_collectives::{Collectives, Neighbours, Nonblocking, Placement, Site, Tuning};

use crate::bail;
use crate::comm::Comm;
use crate::error::{Class, Error, Result};
use crate::request::{Cause, Completion, Operation, Request, Status, Waker};
use crate::runtime::engine;
use crate::topology::Topology;

impl Comm {
    /// Returns once every rank has called it; on an intercommunicator, every remote rank.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.run_collective(&Call::new(Collective::Barrier))
    }

    /// The non-blocking form of [`Self::barrier`].
    pub fn start_barrier(&self) -> Result<Request> {
        self.start_collective(Call::new(Collective::Barrier))
    }

    /// Does a collective. The call's root must have passed [`Self::is_root`].
    #[inline]
    pub fn run_collective(&self, call: &Call) -> Result<()> {
        Ok(self.collectives_for(call)?.run(call)?)
    }

    /// The non-blocking form of [`Self::run_collective`].
    pub fn start_collective(&self, call: Call) -> Result<Request> {
        let mut operation = self.collectives_for(&call)?.start(call, self.0.clone())?;
        Ok(match operation.poll(None) {
            Some(Ok(())) => Request::DONE,
            Some(Err(error)) => Request::ready(Err(error.into())),
            None if operation.has_only_local_work() => Request::new(Requested(operation)),
            None => Request::new(Requested(operation)).spawned(),
        })
    }

    /// The persistent form of [`Self::run_collective`].
    pub fn prepare_collective(&self, call: Call) -> Result<Request> {
        let operation = self.collectives_for(&call)?.prepare(call, self.0.clone())?;
        Ok(Request::persistent(Requested(operation)).spawned())
    }

    /// Whether this process is `root`. Fails if that is no root on this communicator.
    #[inline]
    pub fn is_root(&self, root: Root) -> Result<bool> {
        match root {
            Root::Rank(rank) if rank < self.peer_count() => {
                Ok(!self.is_inter() && rank == self.rank())
            }
            Root::Rank(rank) => {
                bail!(
                    Root,
                    "root is {rank}, but the ranks of comm are 0 to {}",
                    self.peer_count() - 1
                )
            }
            _ if self.is_inter() => Ok(root == Root::Here),
            _ => bail!(Root, "root is MPI_ROOT or MPI_PROC_NULL, but comm is no intercommunicator"),
        }
    }

    /// How many blocks a neighbourhood collective receives, and how many it sends.
    pub fn degrees(&self) -> Result<(usize, usize)> {
        let known = self.collectives()?.neighbours();
        if known.get().is_none() {
            let (sources, destinations) = self.neighbours()?;
            let cartesian = matches!(self.topology(), Some(Topology::Cartesian(_)));
            known.get_or_init(|| Neighbours { sources, destinations, cartesian });
        }
        Ok(known.get().map_or((0, 0), |it| (it.sources.len(), it.destinations.len())))
    }

    #[inline]
    fn collectives_for(&self, call: &Call) -> Result<&Collectives> {
        use Collective::*;
        self.check_not_revoked()?;
        match call.collective {
            NeighborAllgather | NeighborAlltoall => drop(self.degrees()?),
            Scan | Exscan if self.is_inter() => {
                bail!(Comm, "comm is an intercommunicator, on which there is no scan")
            }
            _ if call.in_place && self.is_inter() => {
                bail!(Buffer, "a buffer is MPI_IN_PLACE, which an intercommunicator does not allow")
            }
            _ => {}
        }
        self.collectives()
    }

    #[inline]
    fn collectives(&self) -> Result<&Collectives> {
        self.0.collectives.get().map_or_else(|| self.set_up_collectives(), |known| Ok(known))
    }

    #[cold]
    fn set_up_collectives(&self) -> Result<&Collectives> {
        let nodes = (0..self.size()).map(|rank| self.members().node(rank));
        let site = Site {
            engine: engine(),
            rank: self.rank(),
            context: self.local().context(),
            placement: Placement::new(nodes.collect::<Result<Vec<_>, _>>()?),
            remote: self.remote_size().map(|size| (self.context(), size)),
            tuning: Tuning::get()?,
        };
        Ok(self.0.collectives.get_or_init(|| Box::new(Collectives::new(site))))
    }
}

/// A collective that ends as a request does.
struct Requested(Nonblocking);

impl Operation for Requested {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        Some(self.0.poll(waker)?.map(|()| Status::default()).map_err(Error::from).into())
    }

    fn abort(&mut self, cause: Cause) {
        self.0.abort(cause);
    }
}

impl From<ferrule_collectives::Error> for Error {
    #[cold]
    fn from(error: ferrule_collectives::Error) -> Self {
        use ferrule_collectives::Error::*;
        let class = match error {
            Engine(error) => return error.into(),
            Size { sent, expected } if sent > expected => Class::Truncate,
            Disagreement(_) => Class::NotSame,
            OutOfMemory(_) => Class::NoMem,
            Size { .. } | Concurrent | Gpu(_) | Tuning(_) => Class::Other,
        };
        Self::new(class, error)
    }
}
