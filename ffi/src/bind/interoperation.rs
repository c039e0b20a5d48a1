//! Handles and statuses in other languages, and what a program can ask about the ABI.
//!
//! Fortran's types are gfortran's. A Fortran layer may announce them, but cannot change them.

use ferrule::bail;
use ferrule::datatype::{Datatype, Predefined};
use ferrule::error::Result;
use ferrule::info::Info;

use crate::abi::Abi;
use crate::argument::Address;
use crate::handle::{Kind, from_integer, to_integer};
use crate::status::given;

entry_points!("interoperation");

/// The sized types of Fortran that the standard lets an implementation leave out.
const OPTIONAL_TYPES: [(&str, &[usize]); 4] = [
    ("logical", &[1, 2, 4, 8, 16]),
    ("integer", &[1, 2, 4, 8, 16]),
    ("real", &[2, 4, 8, 16]),
    ("complex", &[4, 8, 16, 32]),
];

fn sizes(types: &[Predefined]) -> Info {
    let info = Info::new();
    for named in types {
        info.set(&format!("{}_size", named.name().to_lowercase()), named.size());
    }
    info
}

fn c_sizes() -> Info {
    sizes(&[Predefined::Aint, Predefined::Count, Predefined::Offset])
}

fn fortran_types<A: Abi>() -> Info {
    use Predefined::{DoublePrecision, Integer, Logical, Real};
    let info = sizes(&[Logical, Integer, Real, DoublePrecision]);
    let sized = OPTIONAL_TYPES
        .iter()
        .flat_map(|(class, sizes)| sizes.iter().map(move |size| format!("mpi_{class}{size}")));
    for name in sized.chain(["mpi_double_complex".to_owned()]) {
        let has_it = A::named(Kind::Datatype).iter().any(|n| n.name.eq_ignore_ascii_case(&name));
        info.set(&format!("{name}_supported"), has_it);
    }
    info
}

fn check_fortran_types<A: Abi>(announced: &Info) -> Result<()> {
    let ours = fortran_types::<A>().entries();
    for (key, size) in ours.iter().filter(|(key, _)| key.ends_with("_size")) {
        if let Some(theirs) = announced.get(key).filter(|theirs| theirs.trim() != size) {
            bail!(Abi, "info has {key}={theirs}, but in Ferrule it is {size} and cannot change");
        }
    }
    Ok(())
}

/// The bytes of `.false.` and `.true.`.
fn booleans(size: usize) -> Result<[Vec<u8>; 2]> {
    if !size.is_power_of_two() || size > size_of::<u128>() {
        bail!(Arg, "logical_size is {size}, but must be 1, 2, 4, 8 or 16");
    }
    let mut truth = vec![0; size];
    truth[if cfg!(target_endian = "little") { 0 } else { size - 1 }] = 1;
    Ok([vec![0; size], truth])
}

fn get_booleans(size: usize, places: [Address; 2]) -> Result<bool> {
    for (place, bytes) in places.into_iter().zip(booleans(size)?) {
        place.buffer(size, &Datatype::BYTE)?.unpack(0, &bytes);
    }
    Ok(true)
}

fn check_booleans(size: usize, places: [Address; 2]) -> Result<()> {
    for (place, bytes) in places.into_iter().zip(booleans(size)?) {
        if place.buffer(size, &Datatype::BYTE)?.to_vec() != bytes {
            bail!(Abi, "in Ferrule .false. is 0 and .true. is 1, and they cannot change");
        }
    }
    Ok(())
}
