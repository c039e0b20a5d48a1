//! Groups.

use std::ffi::c_int;

use ferrule::bail;
use ferrule::error::Result;
use ferrule::group::{Group, RankRange};
use ferrule::object::Likeness;
use ferrule::request::Peer;

use crate::abi::Abi;
use crate::argument::slice;

entry_points!("group");

pub fn likeness<A: Abi>(likeness: Likeness) -> c_int {
    match likeness {
        Likeness::Identical => A::IDENT,
        Likeness::Congruent => A::CONGRUENT,
        Likeness::Similar => A::SIMILAR,
        Likeness::Unequal => A::UNEQUAL,
    }
}

fn translate<A: Abi>(from: &Group, ranks: &[Peer], to: &Group) -> Result<Vec<c_int>> {
    let translate = |peer: &Peer| match *peer {
        Peer::Rank(rank) => Ok(from.translate(rank, to)?.map_or(A::UNDEFINED, u32::cast_signed)),
        Peer::Null => Ok(A::PROC_NULL),
        Peer::Any => bail!(Rank, "ranks1 holds MPI_ANY_SOURCE, which is no process"),
    };
    ranks.iter().map(translate).collect()
}

fn expand(group: &Group, triplets: &[[c_int; 3]]) -> Result<Vec<u32>> {
    let ranges = triplets.iter().map(|&[first, last, stride]| RankRange { first, last, stride });
    group.expand(&Vec::from_iter(ranges))
}
