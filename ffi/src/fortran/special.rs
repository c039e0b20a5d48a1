//! Constants such as `MPI_IN_PLACE`, which in Fortran are variables that we know by address.
//!
//! Programs define them too, or copy them. The dynamic linker makes us all agree on one of each.

use std::ffi::c_int;
use std::ptr::{null, without_provenance_mut};

use crate::abi::{Abi, Mpich, OpenMpi};

/// Where a constant is for `mpif.h` and `use mpi`, and where for `use mpi_f08`.
type Places = [*const u8; 2];

pub struct Constants {
    bottom: Places,
    in_place: Places,
    automatic: Places,
    status_ignore: Places,
    statuses_ignore: Places,
    errcodes_ignore: Places,
    unweighted: Places,
    weights_empty: Places,
    argv_null: Places,
    argvs_null: Places,
}

/// An ABI that has Fortran bindings.
pub trait Fortran: Abi {
    fn constants() -> Constants;

    /// What C calls the attribute key that Fortran calls `keyval`.
    fn keyval(keyval: c_int) -> c_int {
        keyval
    }
}

/// The address of a symbol that the library's C part defines.
macro_rules! address {
    ($symbol:ident) => {{
        unsafe extern "C" {
            static $symbol: u8;
        }
        &raw const $symbol
    }};
}

impl Fortran for Mpich {
    #[inline(always)]
    fn constants() -> Constants {
        // The members of the common blocks are in `ffi/fortran/classic.h`.
        let (first, second, words) =
            (address!(mpipriv1_), address!(mpipriv2_), address!(mpiprivc_));
        let (integer, status) = (size_of::<c_int>(), size_of::<Self::Status>());
        Constants {
            bottom: [first, address!(MPIR_F08_MPI_BOTTOM)],
            in_place: [first.wrapping_add(integer), address!(MPIR_F08_MPI_IN_PLACE)],
            automatic: [
                address!(mpifcmba_),
                address!(__mpi_f08_link_constants_MOD_mpi_buffer_automatic),
            ],
            status_ignore: [
                first.wrapping_add(2 * integer),
                address!(MPIR_F08_MPI_STATUS_IGNORE_OBJ),
            ],
            statuses_ignore: [second, address!(MPIR_F08_MPI_STATUSES_IGNORE_OBJ)],
            errcodes_ignore: [
                second.wrapping_add(status),
                address!(__mpi_f08_link_constants_MOD_mpi_errcodes_ignore),
            ],
            unweighted: [
                address!(mpifcmb5_),
                address!(__mpi_f08_link_constants_MOD_mpi_unweighted),
            ],
            weights_empty: [
                address!(mpifcmb9_),
                address!(__mpi_f08_link_constants_MOD_mpi_weights_empty),
            ],
            argv_null: [
                words.wrapping_add(1),
                address!(__mpi_f08_link_constants_MOD_mpi_argv_null),
            ],
            argvs_null: [words, address!(__mpi_f08_link_constants_MOD_mpi_argvs_null)],
        }
    }

    /// The predefined keys are odd in C, and one more in Fortran.
    fn keyval(keyval: c_int) -> c_int {
        if keyval > <Self as crate::abi::Constants>::TAG_UB { (keyval - 1) | 1 } else { keyval }
    }
}

impl Fortran for OpenMpi {
    #[inline(always)]
    fn constants() -> Constants {
        Constants {
            bottom: [address!(mpi_fortran_bottom_); 2],
            in_place: [address!(mpi_fortran_in_place_); 2],
            automatic: [null(); 2],
            status_ignore: [address!(mpi_fortran_status_ignore_); 2],
            statuses_ignore: [address!(mpi_fortran_statuses_ignore_); 2],
            errcodes_ignore: [address!(mpi_fortran_errcodes_ignore_); 2],
            unweighted: [address!(mpi_fortran_unweighted_); 2],
            weights_empty: [address!(mpi_fortran_weights_empty_); 2],
            argv_null: [address!(mpi_fortran_argv_null_); 2],
            argvs_null: [address!(mpi_fortran_argvs_null_); 2],
        }
    }
}

/// C's constant if `given` is at one of its places, and otherwise `given`.
#[inline(always)]
fn translate<T, const N: usize>(given: *mut T, constants: [(Places, usize); N]) -> *mut T {
    let is_given = |(places, _): &(Places, _)| places.contains(&given.cast_const().cast());
    let found = constants.into_iter().find(is_given).filter(|_| !given.is_null());
    found.map_or(given, |(_, in_c)| without_provenance_mut(in_c))
}

#[inline(always)]
pub fn buffer<A: Fortran>(given: *mut u8) -> *mut u8 {
    let Constants { bottom, in_place, automatic, .. } = A::constants();
    translate(
        given,
        [(bottom, A::BOTTOM), (in_place, A::IN_PLACE), (automatic, A::BUFFER_AUTOMATIC)],
    )
}

#[inline(always)]
pub fn status<A: Fortran>(given: *mut c_int) -> *mut c_int {
    let Constants { status_ignore: one, statuses_ignore: many, .. } = A::constants();
    translate(given, [(one, A::STATUS_IGNORE), (many, A::STATUSES_IGNORE)])
}

pub fn integers<A: Fortran>(given: *mut c_int) -> *mut c_int {
    let Constants { errcodes_ignore: ignore, unweighted, weights_empty: empty, .. } =
        A::constants();
    translate(
        given,
        [(ignore, A::ERRCODES_IGNORE), (unweighted, A::UNWEIGHTED), (empty, A::WEIGHTS_EMPTY)],
    )
}

/// Whether `given` is `MPI_ARGV_NULL` or `MPI_ARGVS_NULL`.
pub fn is_no_arguments<A: Fortran>(given: *const u8) -> bool {
    let Constants { argv_null, argvs_null, .. } = A::constants();
    argv_null.contains(&given) || argvs_null.contains(&given)
}
