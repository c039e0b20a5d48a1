//! Integers that differ between the languages, and the lengths of arrays that no argument gives.

use std::ffi::c_int;

use ferrule::comm::Comm;

use super::special::{self, Fortran};
use crate::abi::{Abi, Raw};
use crate::handle;

/// An array of Fortran's integers, copied into the type that C has for them.
pub struct Converted<C> {
    first: *mut c_int,
    items: Vec<C>,
}

impl<C> Converted<C> {
    /// # Safety
    /// `first` is valid for `len` integers for as long as the result is used.
    pub unsafe fn new(first: *mut c_int, len: usize, convert: impl Fn(c_int) -> C) -> Self {
        // SAFETY: the caller promised.
        let items = (0..len).map(|index| convert(unsafe { *first.add(index) })).collect();
        Self { first, items }
    }

    pub fn pointer(&mut self) -> *mut C {
        self.items.as_mut_ptr()
    }

    pub fn store(self, convert: impl Fn(C) -> c_int) {
        for (index, item) in self.items.into_iter().enumerate() {
            // SAFETY: the caller of `new` promised.
            unsafe { update(self.first.add(index), convert(item)) };
        }
    }
}

/// Writes only a change, because programs pass constants such as `MPI_REQUEST_NULL`.
///
/// # Safety
/// `variable` is valid.
#[inline(always)]
pub unsafe fn update(variable: *mut c_int, value: c_int) {
    // SAFETY: the caller promised.
    unsafe {
        if *variable != value {
            variable.write_volatile(value);
        }
    }
}

/// `ierror` is optional in `mpi_f08`.
///
/// # Safety
/// It is null or writable.
#[inline(always)]
pub unsafe fn report(ierror: *mut c_int, code: c_int) {
    if !ierror.is_null() {
        // SAFETY: the caller promised.
        unsafe { ierror.write(code) };
    }
}

/// Adjusts the indices that a call, which returned `code`, has stored.
///
/// # Safety
/// Unless the call failed, `first` is valid for `count` integers.
pub unsafe fn count_from_one<A: Abi>(code: c_int, first: *mut c_int, count: c_int) {
    let stored = if code == A::SUCCESS || code == A::ERR_IN_STATUS { count.max(0) } else { 0 };
    for offset in 0..stored as usize {
        // SAFETY: the caller promised.
        let index = unsafe { &mut *first.add(offset) };
        *index += c_int::from(*index != A::UNDEFINED);
    }
}

/// The length of an array that is significant only at `root`.
pub fn at_root<A: Abi>(root: c_int, comm: impl Raw, count: c_int) -> usize {
    let is_root =
        handle::get::<A, Comm>("", comm.bits()).is_ok_and(|it| it.rank() as c_int == root);
    if is_root { count.max(0) as usize } else { 0 }
}

/// The number of blocks, each with a datatype, in a `buffer` of an all-to-all.
pub fn blocks<A: Fortran>(
    buffer: *mut u8,
    comm: usize,
    to_neighbours: bool,
    outgoing: bool,
) -> usize {
    match handle::get::<A, Comm>("", comm) {
        _ if special::buffer::<A>(buffer).addr() == A::IN_PLACE => 0,
        Ok(comm) if to_neighbours => {
            let (sources, destinations) = comm.neighbours().unwrap_or_default();
            if outgoing { destinations.len() } else { sources.len() }
        }
        comm => comm.map_or(0, |comm| comm.peer_count() as usize),
    }
}
