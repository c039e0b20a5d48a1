//! Sentinels such as `MPI_IN_PLACE`, which in Fortran are variables that we know by address.
//!
//! Every program or library that uses one defines it too. The dynamic linker usually makes them all
//! agree with us on one definition, and [`copies`] finds the others.

use std::ffi::c_int;
use std::ptr::without_provenance_mut;

use super::copies;
use crate::abi::{Abi, Mpich, OpenMpi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sentinel {
    Bottom,
    InPlace,
    BufferAutomatic,
    StatusIgnore,
    StatusesIgnore,
    ErrcodesIgnore,
    Unweighted,
    WeightsEmpty,
    ArgvNull,
    ArgvsNull,
}

/// A sentinel's symbol, and its offset in that symbol's common block.
pub struct Place {
    pub sentinel: Sentinel,
    pub symbol: &'static str,
    pub offset: usize,
}

/// An ABI that has Fortran bindings.
pub trait Fortran: Abi {
    const PLACES: &[Place];

    /// Whether `address` is a definition of `sentinel` that this library is bound to.
    fn is_at(sentinel: Sentinel, address: usize) -> bool;

    /// What C calls the attribute key that Fortran calls `keyval`.
    fn keyval(keyval: c_int) -> c_int {
        keyval
    }
}

/// Defines `PLACES` and `is_at`. The library's C part defines the symbols.
macro_rules! places {
    ($($sentinel:ident: $symbol:ident $(+ $offset:expr)?,)*) => {
        const PLACES: &[Place] = &[$(Place {
            sentinel: Sentinel::$sentinel,
            symbol: stringify!($symbol),
            offset: 0 $(+ $offset)?,
        }),*];

        #[inline(always)]
        fn is_at(sentinel: Sentinel, address: usize) -> bool {
            $(sentinel == Sentinel::$sentinel && address == {
                unsafe extern "C" {
                    static $symbol: u8;
                }
                (&raw const $symbol).addr() $(+ $offset)?
            })||*
        }
    };
}

impl Fortran for Mpich {
    places! {
        // The common blocks of `ffi/fortran/classic.h`.
        Bottom: mpipriv1_,
        InPlace: mpipriv1_ + size_of::<c_int>(),
        StatusIgnore: mpipriv1_ + 2 * size_of::<c_int>(),
        StatusesIgnore: mpipriv2_,
        ErrcodesIgnore: mpipriv2_ + size_of::<Self::Status>(),
        ArgvsNull: mpiprivc_,
        ArgvNull: mpiprivc_ + 1,
        Unweighted: mpifcmb5_,
        WeightsEmpty: mpifcmb9_,
        BufferAutomatic: mpifcmba_,
        // The variables of `mpi_f08`.
        Bottom: MPIR_F08_MPI_BOTTOM,
        InPlace: MPIR_F08_MPI_IN_PLACE,
        StatusIgnore: MPIR_F08_MPI_STATUS_IGNORE_OBJ,
        StatusesIgnore: MPIR_F08_MPI_STATUSES_IGNORE_OBJ,
        ErrcodesIgnore: __mpi_f08_link_constants_MOD_mpi_errcodes_ignore,
        ArgvsNull: __mpi_f08_link_constants_MOD_mpi_argvs_null,
        ArgvNull: __mpi_f08_link_constants_MOD_mpi_argv_null,
        Unweighted: __mpi_f08_link_constants_MOD_mpi_unweighted,
        WeightsEmpty: __mpi_f08_link_constants_MOD_mpi_weights_empty,
        BufferAutomatic: __mpi_f08_link_constants_MOD_mpi_buffer_automatic,
    }

    /// The predefined keys are odd in C, and one more in Fortran.
    fn keyval(keyval: c_int) -> c_int {
        if keyval > <Self as crate::abi::Constants>::TAG_UB { (keyval - 1) | 1 } else { keyval }
    }
}

impl Fortran for OpenMpi {
    places! {
        Bottom: mpi_fortran_bottom_,
        InPlace: mpi_fortran_in_place_,
        StatusIgnore: mpi_fortran_status_ignore_,
        StatusesIgnore: mpi_fortran_statuses_ignore_,
        ErrcodesIgnore: mpi_fortran_errcodes_ignore_,
        ArgvsNull: mpi_fortran_argvs_null_,
        ArgvNull: mpi_fortran_argv_null_,
        Unweighted: mpi_fortran_unweighted_,
        WeightsEmpty: mpi_fortran_weights_empty_,
    }
}

/// What goes with the sentinel at `address`, if that is one of `choices`.
#[inline(always)]
fn choose<A: Fortran, T, const N: usize>(address: usize, choices: [(Sentinel, T); N]) -> Option<T> {
    let usual = choices.iter().map(|choice| choice.0).find(|&it| A::is_at(it, address));
    let sentinel = usual.or_else(|| copies::sentinel_at::<A>(address))?;
    choices.into_iter().find(|choice| choice.0 == sentinel).map(|choice| choice.1)
}

/// C's constant if `given` is one of these sentinels, and otherwise `given`.
#[inline(always)]
fn translate<A: Fortran, T, const N: usize>(given: *mut T, in_c: [(Sentinel, usize); N]) -> *mut T {
    choose::<A, _, N>(given.addr(), in_c).map_or(given, without_provenance_mut)
}

#[inline(always)]
pub fn buffer<A: Fortran>(given: *mut u8) -> *mut u8 {
    let in_c = [
        (Sentinel::Bottom, A::BOTTOM),
        (Sentinel::InPlace, A::IN_PLACE),
        (Sentinel::BufferAutomatic, A::BUFFER_AUTOMATIC),
    ];
    translate::<A, _, _>(given, in_c)
}

#[inline(always)]
pub fn status<A: Fortran>(given: *mut c_int) -> *mut c_int {
    let in_c = [
        (Sentinel::StatusIgnore, A::STATUS_IGNORE),
        (Sentinel::StatusesIgnore, A::STATUSES_IGNORE),
    ];
    translate::<A, _, _>(given, in_c)
}

pub fn integers<A: Fortran>(given: *mut c_int) -> *mut c_int {
    let in_c = [
        (Sentinel::ErrcodesIgnore, A::ERRCODES_IGNORE),
        (Sentinel::Unweighted, A::UNWEIGHTED),
        (Sentinel::WeightsEmpty, A::WEIGHTS_EMPTY),
    ];
    translate::<A, _, _>(given, in_c)
}

/// Whether `given` is `MPI_ARGV_NULL` or `MPI_ARGVS_NULL`.
pub fn is_no_arguments<A: Fortran>(given: *const u8) -> bool {
    choose::<A, _, _>(given.addr(), [(Sentinel::ArgvNull, ()), (Sentinel::ArgvsNull, ())]).is_some()
}
