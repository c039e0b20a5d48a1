//! Finds the place in the program from which MPI was called.

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};

unsafe extern "C" {
    /// From the unwinder that Rust links. It stops when `visit` returns anything but zero.
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

#[derive(Default)]
pub struct Callers {
    /// For each return address seen so far, whether it is the program's. The loader is slow to say.
    known: HashMap<usize, bool>,
    found: Option<usize>,
}

impl Callers {
    /// The innermost return address of this thread that is neither in this library nor in a
    /// wrapper of an MPI function, such as a profiling tool's.
    pub fn find(&mut self) -> Option<usize> {
        extern "C" fn visit(context: *mut c_void, callers: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a valid context, and the argument that `find` gave it.
            let (address, callers) =
                unsafe { (_Unwind_GetIP(context), &mut *callers.cast::<Callers>()) };
            let is_programs = *callers.known.entry(address).or_insert_with(|| is_programs(address));
            callers.found = Some(address).filter(|&address| is_programs && address != 0);
            is_programs.into()
        }
        // SAFETY: `self` outlives the call, and only `visit` uses it meanwhile.
        unsafe { _Unwind_Backtrace(visit, std::ptr::from_mut(self).cast()) };
        self.found.take()
    }
}

fn is_programs(return_address: usize) -> bool {
    let look_up = |address: usize| {
        // SAFETY: `dladdr` takes any address, and `Dl_info` is plain data.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address as _, &mut found) != 0).then_some(found)
        }
    };
    let ours = look_up((is_programs as *const ()).addr());
    let (Some(found), Some(ours)) = (look_up(return_address.wrapping_sub(1)), ours) else {
        return true;
    };
    // SAFETY: the name lives as long as its code, which is on our stack.
    let name = (!found.dli_sname.is_null()).then(|| unsafe { CStr::from_ptr(found.dli_sname) });
    let name = name.unwrap_or_default().to_bytes().to_ascii_lowercase();
    found.dli_fbase != ours.dli_fbase
        && ![&b"mpi_"[..], b"pmpi_", b"mpix_"].iter().any(|it| name.starts_with(it))
}
