//! What the C++ bindings in `ffi/cxx` need beyond C's interface: callbacks that have a context.
//!
//! A handle that is not predefined has the same bits in every ABI, so these serve all.

use std::ffi::c_int;

use ferrule::errhandler::ErrorHandler;
use ferrule::op::Op;

use crate::failure::Owner;
use crate::handle::Object;

/// The handle of an error handler that suits any kind of object, or 0 if there are too many.
#[unsafe(no_mangle)]
extern "C" fn ferrule_cxx_errhandler(
    adapter: extern "C" fn(object: usize, code: c_int, context: usize),
    context: usize,
) -> usize {
    let handler = ErrorHandler::user(None, move |object, code| adapter(object, code, context));
    ErrorHandler::table().insert(handler, Owner::NOBODY).unwrap_or_default()
}

/// Gives another function to an operation.
///
/// # Safety
/// `MPI_Op_create` has just returned `op`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_cxx_set_op(
    op: usize,
    is_commutative: bool,
    adapter: extern "C" fn(*const u8, *mut u8, c_int, datatype: usize, context: usize),
    context: usize,
) {
    let function = move |input, inout, count, datatype| {
        adapter(input, inout, count as c_int, datatype, context);
    };
    // SAFETY: no call has been given the operation yet.
    unsafe { Op::table().replace(op, Op::user(is_commutative, function)) };
}
