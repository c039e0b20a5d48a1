//! Data representations whose callbacks are Fortran subroutines.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::with_exposed_provenance;

use ferrule::error::Result;

use crate::abi::Abi;
use crate::bind::file::register;
use crate::callback::DatarepConversionFunction;
use crate::handle::{Kind, to_integer};

/// `MPI_CONVERSION_FN_NULL`, which in Fortran is a subroutine that is never called.
const NO_CONVERSION: [&CStr; 3] = [
    c"mpi_conversion_fn_null_",
    c"__mpi_f08_callbacks_MOD_mpi_conversion_fn_null",
    c"__mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c",
];

/// It goes by the name at the address, since a plug-in's subroutine may be out of our scope.
fn is_no_conversion(subroutine: *const c_void) -> bool {
    // SAFETY: the structure is plain data, and the name that `dladdr` gives is null or a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(subroutine, &raw mut found) != 0
            && !found.dli_sname.is_null()
            && found.dli_saddr.cast_const() == subroutine
            && NO_CONVERSION.contains(&CStr::from_ptr(found.dli_sname))
    }
}

type Conversion<Count> = unsafe extern "C" fn(
    *mut u8,
    &mut c_int,
    &mut Count,
    *mut u8,
    &mut i64,
    &mut isize,
    &mut c_int,
);

/// The subroutines of a representation. It is the extra state of C functions that call them.
pub struct Datarep<Count> {
    /// For reading, and for writing.
    pub conversions: [Conversion<Count>; 2],
    pub extent: unsafe extern "C" fn(&mut c_int, &mut isize, &mut isize, &mut c_int),
    pub extra_state: isize,
}

impl<Count: TryFrom<usize> + 'static> Datarep<Count> {
    pub fn register<A: Abi>(self, name: &str) -> Result<()> {
        let exists = |index: usize, in_c: DatarepConversionFunction<A, Count>| {
            (!is_no_conversion(self.conversions[index] as *const c_void)).then_some(in_c)
        };
        let (read, write) = (exists(0, Self::convert::<A, 0>), exists(1, Self::convert::<A, 1>));
        // A representation lasts as long as the process.
        let state = Box::into_raw(Box::new(self)).expose_provenance();
        register::<A, Count>(name, read, write, Self::measure::<A>, state)
    }

    unsafe extern "C" fn convert<A: Abi, const INDEX: usize>(
        data: *mut u8,
        datatype: A::Handle,
        mut count: Count,
        bytes: *mut u8,
        mut position: i64,
        state: usize,
    ) -> c_int {
        let (mut datatype, mut code) = (to_integer::<A>(Kind::Datatype, datatype), 0);
        // SAFETY: `state` is from `register`, and the program gave us a subroutine of this type.
        unsafe {
            let this = &*with_exposed_provenance::<Self>(state);
            let (convert, mut extra) = (this.conversions[INDEX], this.extra_state);
            convert(data, &mut datatype, &mut count, bytes, &mut position, &mut extra, &mut code);
        }
        code
    }

    unsafe extern "C" fn measure<A: Abi>(
        datatype: A::Handle,
        extent: *mut isize,
        state: usize,
    ) -> c_int {
        let (mut datatype, mut code) = (to_integer::<A>(Kind::Datatype, datatype), 0);
        // SAFETY: as above, and we call this with a variable of our own for the extent.
        unsafe {
            let this = &*with_exposed_provenance::<Self>(state);
            (this.extent)(&mut datatype, &mut *extent, &mut { this.extra_state }, &mut code);
        }
        code
    }
}
