//! A constructor's arguments, in the arrays and the order of `MPI_Type_get_contents`.

use std::ffi::c_int;

use ferrule::bail;
use ferrule::datatype::Constructor::*;
use ferrule::datatype::{CountWidth, Datatype, Distribution, TypeClass};
use ferrule::error::Result;

use super::orders;
use crate::abi::Abi;
use crate::argument::constant_of;

#[derive(Default)]
pub struct Contents {
    pub combiner: c_int,
    pub integers: Vec<isize>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<isize>,
    pub datatypes: Vec<Datatype>,
    is_large: bool,
    is_named: bool,
}

impl Contents {
    pub fn of<A: Abi>(datatype: &Datatype) -> Self {
        let mut contents = Self {
            datatypes: datatype.constructor().datatypes().cloned().collect(),
            is_large: datatype.count_width() == CountWidth::Large,
            is_named: datatype.as_predefined().is_some(),
            ..Self::default()
        };
        contents.combiner = contents.list::<A>(datatype);
        contents
    }

    /// For the functions that have no array of large counts.
    pub fn narrow<A: Abi>(datatype: &Datatype) -> Result<Self> {
        let contents = Self::of::<A>(datatype);
        if !contents.large_counts.is_empty() {
            bail!(Type, "datatype {datatype} has large counts; decode it with the _c function");
        }
        Ok(contents)
    }

    /// Fails unless there are contents, and arrays of these lengths can hold them.
    pub fn within(self, room: [usize; 4]) -> Result<Self> {
        if self.is_named {
            bail!(Type, "datatype is a named one, which has no contents");
        }
        let needs = [
            ("max_integers", self.integers.len()),
            ("max_addresses", self.addresses.len()),
            ("max_large_counts", self.large_counts.len()),
            ("max_datatypes", self.datatypes.len()),
        ];
        match needs.into_iter().zip(room).find(|&((_, need), room)| need > room) {
            Some(((name, need), room)) => {
                bail!(Arg, "{name} is {room}, but must be at least {need}")
            }
            None => Ok(self),
        }
    }

    /// Lists the numbers, and returns the combiner.
    fn list<A: Abi>(&mut self, datatype: &Datatype) -> c_int {
        match *datatype.constructor() {
            Named(_) => A::COMBINER_NAMED,
            Dup(_) => A::COMBINER_DUP,
            Contiguous { count, .. } => {
                self.counts([count]);
                A::COMBINER_CONTIGUOUS
            }
            Vector { count, block_len, stride, .. } => {
                self.counts([count, block_len]).steps([stride]);
                A::COMBINER_VECTOR
            }
            HVector { count, block_len, stride, .. } => {
                self.counts([count, block_len]).bytes([stride]);
                A::COMBINER_HVECTOR
            }
            Indexed { ref blocks, .. } => {
                self.counts([blocks.len()]).counts(blocks.iter().map(|block| block.1));
                self.steps(blocks.iter().map(|block| block.0));
                A::COMBINER_INDEXED
            }
            HIndexed { ref blocks, .. } => {
                self.counts([blocks.len()]).counts(blocks.iter().map(|block| block.1));
                self.bytes(blocks.iter().map(|block| block.0));
                A::COMBINER_HINDEXED
            }
            IndexedBlock { block_len, ref displacements, .. } => {
                self.counts([displacements.len(), block_len]).steps(displacements.iter().copied());
                A::COMBINER_INDEXED_BLOCK
            }
            HIndexedBlock { block_len, ref displacements, .. } => {
                self.counts([displacements.len(), block_len]).bytes(displacements.iter().copied());
                A::COMBINER_HINDEXED_BLOCK
            }
            Struct { ref fields } => {
                self.counts([fields.len()]).counts(fields.iter().map(|field| field.1));
                self.bytes(fields.iter().map(|field| field.0));
                A::COMBINER_STRUCT
            }
            Subarray { ref slices, order, .. } => {
                self.ints([slices.len() as c_int]).counts(slices.iter().map(|slice| slice.size));
                self.counts(slices.iter().map(|slice| slice.len));
                self.counts(slices.iter().map(|slice| slice.start));
                self.ints([constant_of(order, &orders::<A>())]);
                A::COMBINER_SUBARRAY
            }
            Darray { ref shares, processes, rank, order, .. } => {
                let dealt = shares.iter().map(|share| distrib_and_darg::<A>(share.distribution));
                self.ints([processes, rank, shares.len()].map(|number| number as c_int));
                self.counts(shares.iter().map(|share| share.size));
                self.ints(dealt.clone().map(|both| both.0)).ints(dealt.map(|both| both.1));
                self.ints(shares.iter().map(|share| share.processes as c_int));
                self.ints([constant_of(order, &orders::<A>())]);
                A::COMBINER_DARRAY
            }
            Resized { lower, extent, .. } => {
                self.bytes([lower, extent]);
                A::COMBINER_RESIZED
            }
            Fortran { class, precision, range } => {
                let [precision, range] = [precision, range].map(|it| it.unwrap_or(A::UNDEFINED));
                self.ints((class != TypeClass::Integer).then_some(precision)).ints([range]);
                match class {
                    TypeClass::Integer => A::COMBINER_F90_INTEGER,
                    TypeClass::Real => A::COMBINER_F90_REAL,
                    TypeClass::Complex => A::COMBINER_F90_COMPLEX,
                }
            }
        }
    }

    /// Arguments that are `int` in both forms.
    fn ints(&mut self, values: impl IntoIterator<Item = c_int>) -> &mut Self {
        self.integers.extend(values.into_iter().map(|value| value as isize));
        self
    }

    /// Arguments that are `int` or `MPI_Count`.
    fn steps(&mut self, values: impl IntoIterator<Item = isize>) -> &mut Self {
        if self.is_large { &mut self.large_counts } else { &mut self.integers }.extend(values);
        self
    }

    fn counts(&mut self, values: impl IntoIterator<Item = usize>) -> &mut Self {
        self.steps(values.into_iter().map(usize::cast_signed))
    }

    /// Arguments that are `MPI_Aint` or `MPI_Count`.
    fn bytes(&mut self, values: impl IntoIterator<Item = isize>) {
        if self.is_large { &mut self.large_counts } else { &mut self.addresses }.extend(values);
    }
}

fn distrib_and_darg<A: Abi>(distribution: Distribution) -> (c_int, c_int) {
    let (distrib, block) = match distribution {
        Distribution::Block(block) => (A::DISTRIBUTE_BLOCK, block),
        Distribution::Cyclic(block) => (A::DISTRIBUTE_CYCLIC, block),
        Distribution::Whole(ignored) => (A::DISTRIBUTE_NONE, ignored),
    };
    (distrib, block.map_or(A::DISTRIBUTE_DFLT_DARG, |block| block as c_int))
}
