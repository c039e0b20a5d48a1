//! Making, setting and calling error handlers.

use std::ffi::c_int;

use ferrule::errhandler::{ErrorHandler, Subject};
use ferrule::error::Result;
use ferrule::file::File;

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

/// That of `MPI_FILE_NULL` is the one that new files inherit.
fn file_handler(file: Option<&File>) -> ErrorHandler {
    file.map_or_else(File::default_error_handler, File::error_handler)
}

fn set_file_handler(file: Option<&File>, handler: ErrorHandler) -> Result<()> {
    match file {
        Some(file) => file.set_error_handler(handler),
        None => File::set_default_error_handler(handler),
    }
}
