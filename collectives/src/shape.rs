//! All that decides a rank's schedule: who takes part, and the sizes of the data. No addresses.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Placement;

/// A `v` form has blocks of any sizes and datatypes, and so covers MPI's `w` forms too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collective {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    NeighborAllgather,
    NeighborAlltoall,
}

impl Collective {
    /// Those that have a choice of algorithms.
    pub const SELECTABLE: [Self; 15] = [
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
        Self::Exscan,
        Self::Gather,
        Self::Gatherv,
        Self::Scatter,
        Self::Scatterv,
        Self::Allgather,
        Self::Allgatherv,
        Self::Alltoall,
        Self::Alltoallv,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Bcast => "bcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Scan => "scan",
            Self::Exscan => "exscan",
            Self::Gather => "gather",
            Self::Gatherv => "gatherv",
            Self::Scatter => "scatter",
            Self::Scatterv => "scatterv",
            Self::Allgather => "allgather",
            Self::Allgatherv => "allgatherv",
            Self::Alltoall => "alltoall",
            Self::Alltoallv => "alltoallv",
            Self::NeighborAllgather => "neighbor_allgather",
            Self::NeighborAlltoall => "neighbor_alltoall",
        }
    }

    pub fn is_rooted(self) -> bool {
        use Collective::*;
        matches!(self, Bcast | Reduce | Gather | Gatherv | Scatter | Scatterv)
    }

    pub fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Reduce | Allreduce | ReduceScatter | Scan | Exscan)
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// On an intercommunicator, a rank of the remote group.
    Rank(u32),
    /// This process, on an intercommunicator: `MPI_ROOT`.
    Here,
    /// Another process of this side of an intercommunicator: `MPI_PROC_NULL`.
    Beside,
}

/// The packed size of a call's input or output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub len: usize,
    /// Where each block ends. Empty if all blocks are alike.
    pub ends: Vec<usize>,
}

impl Sizes {
    pub fn even(len: usize) -> Self {
        Self { len, ends: Vec::new() }
    }

    pub fn of_blocks(lens: impl IntoIterator<Item = usize>) -> Self {
        let mut len = 0;
        let ends = Vec::from_iter(lens.into_iter().map(|block| {
            len += block;
            len
        }));
        Self { len, ends }
    }
}

/// One rank's call, without its buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub collective: Collective,
    pub root: Root,
    /// The input is within the output. At the root of a scatter, the reverse.
    pub in_place: bool,
    pub commutative: bool,
    /// The bytes that a reduction must not split.
    pub unit: usize,
    pub input: Sizes,
    /// Also the one buffer of a broadcast.
    pub output: Sizes,
}

/// A rank's edges in a topology. `None` is a block that is left alone.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
    /// They come in pairs, and what is sent downwards arrives from above.
    pub cartesian: bool,
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug)]
pub struct Seat<'a> {
    pub rank: u32,
    /// Of the local group.
    pub placement: &'a Placement,
    /// Only an intercommunicator has one.
    pub remote_size: Option<u32>,
    pub neighbours: Option<&'a Neighbours>,
}
