//! The types of the program's functions that we call. A `usize` is a `void *` that is the program's.

use std::ffi::c_int;

use ferrule::bail;
use ferrule::error::Result;

use crate::abi::Abi;

pub type Handle<A> = <A as Abi>::Handle;

pub type UserFunction<A, Count> =
    unsafe extern "C" fn(*mut u8, *mut u8, *mut Count, *mut Handle<A>);

pub type CopyFunction<A> =
    unsafe extern "C" fn(Handle<A>, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
pub type DeleteFunction<A> = unsafe extern "C" fn(Handle<A>, c_int, usize, usize) -> c_int;

/// `H` is the type of the object's handle.
pub type ErrhandlerFunction<H> = unsafe extern "C" fn(*mut H, *mut c_int, ...);

pub type GrequestQueryFunction<A> = unsafe extern "C" fn(usize, *mut <A as Abi>::Status) -> c_int;
pub type GrequestFreeFunction = unsafe extern "C" fn(usize) -> c_int;
pub type GrequestCancelFunction = unsafe extern "C" fn(usize, c_int) -> c_int;

/// `C` is the type of the count.
pub type DatarepConversionFunction<A, C> =
    unsafe extern "C" fn(*mut u8, Handle<A>, C, *mut u8, i64, usize) -> c_int;
pub type DatarepExtentFunction<A> = unsafe extern "C" fn(Handle<A>, *mut isize, usize) -> c_int;

/// # Safety
/// `F` is a function pointer type, and `address` is null or a function of that type.
pub unsafe fn decode<F>(name: &str, address: usize) -> Result<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    if address == 0 {
        bail!(Arg, "{name} is a null pointer");
    }
    // SAFETY: the caller promised.
    Ok(unsafe { std::mem::transmute_copy(&std::ptr::with_exposed_provenance::<u8>(address)) })
}

/// As [`decode`]. In the standard ABI, the `MPI_*_DUP_FN` are a number and no function.
///
/// # Safety
/// As for [`decode`].
pub unsafe fn decode_copy<A: Abi>(name: &str, address: usize) -> Result<CopyFunction<A>> {
    const STANDARD_DUP_FN: usize = 1;
    // SAFETY: the caller promised.
    if address == STANDARD_DUP_FN { Ok(duplicate::<A>) } else { unsafe { decode(name, address) } }
}

unsafe extern "C" fn duplicate<A: Abi>(
    _object: Handle<A>,
    _keyval: c_int,
    _extra_state: usize,
    value: usize,
    copy: *mut usize,
    flag: *mut c_int,
) -> c_int {
    // SAFETY: we call a copy function with pointers to variables of our own.
    unsafe { (*copy, *flag) = (value, 1) };
    A::SUCCESS
}
