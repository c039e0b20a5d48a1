//! The wrappers that time calls for the profile, and what they need to know of the arguments.

use std::ffi::{CStr, c_char, c_int};

use ferrule::runtime::entry_points::{self, EntryPoints};
use ferrule::window::Window;
use ferrule::{Comm, Datatype};
use ferrule_profile::recorder::{self, Call};

use crate::abi::Abi;
use crate::handle;

include!(concat!(env!("OUT_DIR"), "/profile.rs"));

/// As in `ffi/abi/profile.c`.
#[repr(C)]
struct Function {
    name: *const c_char,
    plain: usize,
}

// The C part of each shared library has them.
unsafe extern "C" {
    static ferrule_functions: Function;
    safe static ferrule_function_count: usize;
    safe fn ferrule_start_timing();
}

/// It comes before each call that may start MPI.
pub fn declare_entry_points() {
    fn function(index: usize) -> &'static Function {
        assert!(index < ferrule_function_count);
        // SAFETY: the table is constant, and has that many entries.
        unsafe { &*(&raw const ferrule_functions).add(index) }
    }
    entry_points::declare(EntryPoints {
        count: ferrule_function_count,
        // SAFETY: it is a string literal.
        name: |index| unsafe { CStr::from_ptr(function(index).name) }.to_str().unwrap_or_default(),
        address: |index| function(index).plain,
        start_timing: || ferrule_start_timing(),
    });
}

/// It needs no look at the datatype, since no predefined one is large.
#[inline(always)]
fn is_short(count: c_int, datatype: usize) -> bool {
    count <= 64 && handle::may_be_predefined(datatype)
}

/// Zero for arguments that the call itself refuses.
#[inline(never)]
fn bytes<A: Abi>(count: i64, datatype: usize) -> usize {
    let size = || handle::get::<A, Datatype>("", datatype).map_or(0, Datatype::size);
    if count > 0 { size().saturating_mul(count as usize) } else { 0 }
}

#[inline(never)]
fn note_send<A: Abi>(call: &Call, comm: usize, dest: c_int, bytes: usize) {
    if let (Ok(comm), Ok(dest)) = (handle::get::<A, Comm>("", comm), dest.try_into()) {
        call.note_bytes(bytes);
        comm.world_rank_of_peer(dest).inspect(|&rank| call.note_transfer(rank, bytes, 0));
    }
}

#[inline(never)]
fn note_access<A: Abi>(call: &Call, window: usize, target: c_int, is_read: bool, bytes: usize) {
    if let (Ok(window), Ok(target)) = (handle::get::<A, Window>("", window), target.try_into()) {
        call.note_bytes(bytes);
        let (sent, fetched) = if is_read { (0, bytes) } else { (bytes, 0) };
        window.world_rank_of(target).inspect(|&rank| call.note_transfer(rank, sent, fetched));
    }
}
