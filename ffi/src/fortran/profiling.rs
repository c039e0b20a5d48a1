//! Lets a profiler see each of Fortran's calls once, whichever names it wraps.
//!
//! `mpi_send_` calls whatever `MPI_Send` is in this process, so C's wrappers see it. It goes straight
//! to our own code if `mpi_send_` is wrapped itself, and `pmpi_send_` always does.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The function that one Fortran name calls. It is looked up on first use, and not by the loader,
/// so that a program pays nothing at its start for the many names that it does not use.
pub struct Callee {
    fortran_name: &'static CStr,
    c_name: &'static CStr,
    found: AtomicPtr<()>,
}

impl Callee {
    pub const fn new(fortran_name: &'static CStr, c_name: &'static CStr) -> Self {
        Self { fortran_name, c_name, found: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// `procedure` is our definition of the Fortran name, and `direct` our own code for it.
    #[inline(always)]
    pub fn get(&self, procedure: *const (), direct: *const ()) -> *const () {
        match self.found.load(Relaxed) {
            found if found.is_null() => self.find(procedure, direct),
            found => found,
        }
    }

    #[cold]
    fn find(&self, procedure: *const (), direct: *const ()) -> *const () {
        let is_wrapped = look_up(self.fortran_name) != Some(procedure);
        let found = look_up(self.c_name).filter(|_| !is_wrapped).unwrap_or(direct);
        self.found.store(found.cast_mut(), Relaxed);
        found
    }
}

fn look_up(name: &CStr) -> Option<*const ()> {
    // SAFETY: the name is a C string. Reading the error keeps the program from finding it later.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        (!address.is_null()).then_some(address.cast_const().cast())
    }
}

/// A function's name, and the arguments that it takes by value.
type Call = (&'static str, [usize; 5]);

thread_local! {
    /// Fortran's call that has gone to C's wrapper, and has not yet come back to us.
    static UNDER_WAY: Cell<Option<Call>> = const { Cell::new(None) };
}

/// Marks a call whose meaning depends on the language, such as one that takes a callback, for as
/// long as this value lives.
pub struct FromFortran(Option<Call>);

impl FromFortran {
    pub fn mark(call: Call) -> Self {
        Self(UNDER_WAY.replace(Some(call)))
    }

    /// Whether a call of the C function is the marked one. A wrapper's own call has other arguments.
    pub fn recognise(call: Call) -> bool {
        let is_marked = UNDER_WAY.get() == Some(call);
        if is_marked {
            UNDER_WAY.set(None);
        }
        is_marked
    }
}

impl Drop for FromFortran {
    fn drop(&mut self) {
        UNDER_WAY.set(self.0);
    }
}
