//! Datatypes and packing.

mod contents;

use std::ffi::c_int;

use ferrule::attribute::Attributed;
use ferrule::bail;
use ferrule::datatype::Constructor::{self, *};
use ferrule::datatype::Representation::{self, Native};
use ferrule::datatype::{Bounds, Buffer, CountWidth, Datatype, Predefined, TypeClass};
use ferrule::datatype::{Distribution, Order, Share, Slice};
use ferrule::error::{Class, Result};

use self::contents::Contents;
use crate::abi::Abi;
use crate::argument::text::with_length;
use crate::argument::{Address, choose, number};
use crate::handle::Held;

entry_points!("datatype");

fn make(large: bool, constructor: Constructor) -> Result<Datatype> {
    Datatype::new(constructor, if large { CountWidth::Large } else { CountWidth::Int })
}

fn blocks(displacements: Vec<isize>, lengths: Vec<usize>) -> Vec<(isize, usize)> {
    displacements.into_iter().zip(lengths).collect()
}

fn structure(displacements: Vec<isize>, lengths: Vec<usize>, types: Vec<&Datatype>) -> Constructor {
    let fields = displacements.into_iter().zip(lengths).zip(types);
    Struct { fields: fields.map(|((at, len), item)| (at, len, item.clone())).collect() }
}

fn orders<A: Abi>() -> [(c_int, Order); 2] {
    [(A::ORDER_C, Order::C), (A::ORDER_FORTRAN, Order::Fortran)]
}

fn order_of<A: Abi>(order: c_int) -> Result<Order> {
    choose("order", order, Class::Arg, &orders::<A>())
}

fn subarray<A: Abi>(
    item: &Datatype,
    sizes: Vec<usize>,
    lengths: Vec<usize>,
    starts: Vec<usize>,
    order: c_int,
) -> Result<Constructor> {
    let slices = sizes.into_iter().zip(lengths).zip(starts);
    let slices = slices.map(|((size, len), start)| Slice { size, start, len }).collect();
    Ok(Subarray { item: item.clone(), slices, order: order_of::<A>(order)? })
}

fn shares<A: Abi>(
    sizes: Vec<usize>,
    distribs: Vec<c_int>,
    dargs: Vec<c_int>,
    processes: Vec<usize>,
) -> Result<Vec<Share>> {
    let share = |index: usize| {
        let block = match dargs[index] {
            darg if darg == A::DISTRIBUTE_DFLT_DARG => None,
            darg if distribs[index] == A::DISTRIBUTE_NONE => Some(darg as usize),
            darg => Some(number::natural(&format!("array_of_dargs[{index}]"), darg.into())?),
        };
        let choices = [
            (A::DISTRIBUTE_BLOCK, Distribution::Block(block)),
            (A::DISTRIBUTE_CYCLIC, Distribution::Cyclic(block)),
            (A::DISTRIBUTE_NONE, Distribution::Whole(block)),
        ];
        let name = format!("array_of_distribs[{index}]");
        let distribution = choose(&name, distribs[index], Class::Arg, &choices)?;
        Ok(Share { size: sizes[index], distribution, processes: processes[index] })
    };
    (0..sizes.len()).map(share).collect()
}

fn free<A: Abi>(held: &Held<A, Datatype>) -> Result<()> {
    let datatype = held.get_to_free()?;
    if datatype.is_permanent() {
        bail!(Type, "datatype is a Fortran kind, which counts as predefined and cannot be freed");
    }
    if held.is_last() {
        datatype.delete_attributes()?;
    }
    held.release();
    Ok(())
}

fn match_size<A: Abi>(typeclass: c_int, size: usize) -> Result<Datatype> {
    let classes = [
        (A::TYPECLASS_INTEGER, TypeClass::Integer),
        (A::TYPECLASS_REAL, TypeClass::Real),
        (A::TYPECLASS_COMPLEX, TypeClass::Complex),
    ];
    Ok(choose("typeclass", typeclass, Class::Arg, &classes)?.match_size(size)?.into())
}

fn pair_of(value: &Datatype, index: &Datatype) -> Option<Datatype> {
    Predefined::pair(value.as_predefined()?, index.as_predefined()?).map(Datatype::from)
}

fn start_and_extent(bounds: Bounds) -> (isize, isize) {
    (bounds.lower, bounds.extent())
}

fn external(datarep: &str) -> Result<Representation> {
    if !datarep.eq_ignore_ascii_case("external32") {
        bail!(UnsupportedDatarep, "datarep is {datarep:?}, but must be \"external32\"");
    }
    Ok(Representation::External32)
}

/// What follows `position` in a buffer of packed data. `name` is that of `size`.
fn rest(name: &str, packed: Address, size: usize, position: usize) -> Result<Buffer> {
    if position > size {
        bail!(Arg, "position is {position}, but {name} is only {size}");
    }
    Ok(packed.buffer(size, &Datatype::BYTE)?.part(position, size - position))
}
