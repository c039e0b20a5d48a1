//! Fortran's entry points, and the bodies of the rows that it does not share with C.

mod attribute;
mod datarep;
mod generalized;

use std::ffi::c_int;

use ferrule::comm::Comm;
use ferrule::datatype::Datatype;
use ferrule::errhandler::{ErrorHandler, Subject};
use ferrule::op::Op;
use ferrule::window::Window;

use self::attribute::{Word, create_keyval, get_attribute};
use self::datarep::Datarep;
use self::generalized::Generalized;
use super::info::checked;
use super::session::nth_set;
use crate::abi::Abi;
use crate::fortran::integer::*;
use crate::fortran::profiling::{Callee, FromFortran};
use crate::fortran::section::*;
use crate::fortran::special::{self, Fortran};
use crate::fortran::text::*;
use crate::handle::{Kind, from_integer, to_integer};
use crate::keyval;
use crate::status::given;

entry_points!("fortran");

fn error_handler<A: Abi>(
    subject: Subject,
    kind: Kind,
    function: unsafe extern "C" fn(&mut c_int, &mut c_int),
) -> ErrorHandler {
    // SAFETY: the program gave us a subroutine of this type.
    ErrorHandler::user(subject, move |bits, mut code| unsafe {
        function(&mut to_integer::<A>(kind, bits), &mut code);
    })
}

fn operation<A: Abi, Count: From<c_int> + 'static>(
    function: unsafe extern "C" fn(*const u8, *mut u8, &mut Count, &mut c_int),
    commutative: bool,
) -> Op {
    Op::user(commutative, move |input, inout, count, datatype| {
        let mut datatype = to_integer::<A>(Kind::Datatype, datatype);
        // SAFETY: both buffers hold `count` of the datatype that the program named in its call.
        unsafe { function(input, inout, &mut Count::from(count as c_int), &mut datatype) }
    })
}
