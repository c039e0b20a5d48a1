//! Virtual topologies.

use std::ffi::c_int;
use std::iter::repeat_n;

use ferrule::bail;
use ferrule::comm::Comm;
use ferrule::error::{Class, Result};
use ferrule::request::Peer;
use ferrule::topology::{
    Adjacency, Cartesian, Dimension, Edge, Graph, Neighbour, Topology, balance_dims,
};

use crate::abi::Abi;
use crate::argument::number::{natural, not_negative};
use crate::argument::{array, fill};

entry_points!("topology");

fn kind<A: Abi>(topology: &Topology) -> c_int {
    match topology {
        Topology::Cartesian(_) => A::CART,
        Topology::Graph(_) => A::GRAPH,
        Topology::Distributed(_) => A::DIST_GRAPH,
    }
}

fn dimension_count(ndims: c_int) -> Result<usize> {
    not_negative(Class::Dims, "ndims", ndims.into())
}

fn sides(dims: &[c_int]) -> Result<Vec<u32>> {
    if let Some(index) = dims.iter().position(|&len| len < 0) {
        bail!(Dims, "dims[{index}] is {}, but must not be negative", dims[index]);
    }
    Ok(dims.iter().map(|len| len.cast_unsigned()).collect())
}

fn balance(size: usize, dims: &[c_int]) -> Result<Vec<u32>> {
    let mut sides = sides(dims)?;
    balance_dims(size as u32, &mut sides)?;
    Ok(sides)
}

fn grid(dims: &[c_int], periods: &[bool]) -> Result<Cartesian> {
    let dimensions = sides(dims)?.into_iter().zip(periods);
    Cartesian::new(dimensions.map(|(len, &periodic)| Dimension { len, periodic }).collect())
}

fn grid_within(comm: &Comm, maxdims: usize) -> Result<&Cartesian> {
    let grid = comm.cartesian()?;
    if maxdims < grid.dimensions().len() {
        bail!(Arg, "maxdims is {maxdims}, but the grid has {} dimensions", grid.dimensions().len());
    }
    Ok(grid)
}

fn describe(grid: &Cartesian, rank: u32) -> Result<(Vec<u32>, Vec<bool>, Vec<u32>)> {
    let (dims, periods) = grid.dimensions().iter().map(|it| (it.len, it.periodic)).unzip();
    Ok((dims, periods, grid.coordinates(rank)?))
}

fn or_nobody(rank: Option<u32>) -> Peer {
    rank.map_or(Peer::Null, Peer::Rank)
}

fn graph(ends: &[usize], edges: impl Fn(usize) -> Result<Vec<usize>>) -> Result<Graph> {
    let narrow = |numbers: &[usize]| numbers.iter().map(|&number| number as u32).collect();
    Graph::new(narrow(ends), narrow(&edges(ends.last().copied().unwrap_or(0))?))
}

/// An array of the program's, or one of the two constants that may stand in its place.
#[derive(Clone, Copy)]
struct Weights {
    name: &'static str,
    /// `None` for `MPI_UNWEIGHTED`, and null for `MPI_WEIGHTS_EMPTY`.
    first: Option<*mut c_int>,
}

impl Weights {
    /// # Safety
    /// Unless it is null or a constant, `first` is valid for as many edges as the call says.
    unsafe fn new<A: Abi>(name: &'static str, first: *mut c_int) -> Self {
        let first = if first.addr() == A::WEIGHTS_EMPTY { std::ptr::null_mut() } else { first };
        Self { name, first: (first.addr() != A::UNWEIGHTED).then_some(first) }
    }

    fn attach(self, ranks: &[u32]) -> Result<Vec<Neighbour>> {
        let decode = |weight: c_int| natural(self.name, weight.into());
        let weights = match self.first {
            // SAFETY: the caller of `new` promised.
            Some(first) => unsafe { array(self.name, first, ranks.len(), decode) }?,
            None => vec![1; ranks.len()],
        };
        let pairs = ranks.iter().zip(weights);
        Ok(pairs.map(|(&rank, weight)| Neighbour { rank, weight: weight as u32 }).collect())
    }

    fn write(self, room: usize, neighbours: &[Neighbour]) -> Result<()> {
        let Some(first) = self.first else { return Ok(()) };
        // SAFETY: the caller of `new` promised.
        unsafe { fill(self.name, first, room, neighbours, |other| Ok(other.weight.cast_signed())) }
    }
}

fn ranks(neighbours: &[Neighbour]) -> impl Iterator<Item = u32> {
    neighbours.iter().map(|neighbour| neighbour.rank)
}

fn adjacency(incoming: (&[u32], Weights), outgoing: (&[u32], Weights)) -> Result<Adjacency> {
    Ok(Adjacency {
        sources: incoming.1.attach(incoming.0)?,
        destinations: outgoing.1.attach(outgoing.0)?,
        weighted: incoming.1.first.or(outgoing.1.first).is_some(),
    })
}

fn distributed(
    comm: &Comm,
    sources: &[u32],
    degrees: &[usize],
    destinations: impl Fn(usize) -> Result<Vec<u32>>,
    weights: Weights,
) -> Result<Comm> {
    let ends = weights.attach(&destinations(degrees.iter().sum())?)?;
    let starts =
        sources.iter().zip(degrees).flat_map(|(&source, &degree)| repeat_n(source, degree));
    let edge = |(source, Neighbour { rank, weight })| Edge { source, destination: rank, weight };
    comm.create_distributed(&Vec::from_iter(starts.zip(ends).map(edge)), weights.first.is_some())
}
