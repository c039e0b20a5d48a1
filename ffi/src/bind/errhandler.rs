//! Making, setting and calling error handlers.

use std::ffi::c_int;

use ferrule::errhandler::{ErrorHandler, Subject};

use crate::abi::{Abi, Raw};
use crate::callback::{ErrhandlerFunction, Handle};
use crate::failure;

entry_points!("errhandler");

fn create<H: Raw>(subject: Subject, function: ErrhandlerFunction<H>) -> ErrorHandler {
    ErrorHandler::user(subject, move |bits, mut code| {
        let mut handle = H::from_bits(bits);
        // SAFETY: the program gave us a function of this type. Handlers that were written for
        // Open MPI read a message and a null pointer after the standard's two arguments.
        unsafe { function(&raw mut handle, &raw mut code, c"".as_ptr(), std::ptr::null::<u8>()) };
    })
}

fn call<A: Abi>(handler: &ErrorHandler, handle: impl Raw, code: c_int) {
    failure::invoke::<A>(handler, handle.bits(), code, "the program called its error handler");
}
