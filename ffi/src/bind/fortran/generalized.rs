//! Generalized requests whose callbacks are Fortran subroutines.

use std::ffi::c_int;

use ferrule::request::Request;

use crate::abi::Abi;
use crate::bind::request::InC;

/// The subroutines of a generalized request. It is the extra state of C functions that call them.
#[derive(Clone, Copy)]
pub struct Generalized {
    pub query: unsafe extern "C" fn(&mut isize, *mut c_int, &mut c_int),
    pub free: unsafe extern "C" fn(&mut isize, &mut c_int),
    pub cancel: unsafe extern "C" fn(&mut isize, &mut c_int, &mut c_int),
    pub extra_state: isize,
}

impl Generalized {
    pub fn start<A: Abi>(self) -> Request {
        Request::generalized(InC::<A> {
            query: Some(Self::query::<A>),
            free: Some(Self::free),
            cancel: Some(Self::cancel),
            extra_state: Box::into_raw(Box::new(self)).expose_provenance(),
        })
    }

    /// Returns the error code that `subroutine` stores.
    ///
    /// # Safety
    /// `state` is from [`Self::start`], and not yet freed.
    unsafe fn call(state: usize, subroutine: impl FnOnce(Self, &mut isize, &mut c_int)) -> c_int {
        let (this, mut code) = (std::ptr::with_exposed_provenance_mut::<Self>(state), 0);
        // SAFETY: the caller promised, and a request runs one callback at a time.
        unsafe { subroutine(*this, &mut (*this).extra_state, &mut code) };
        code
    }

    unsafe extern "C" fn query<A: Abi>(state: usize, status: *mut A::Status) -> c_int {
        // SAFETY: the request is alive, and a status is the same in both languages.
        unsafe { Self::call(state, |this, extra, code| (this.query)(extra, status.cast(), code)) }
    }

    unsafe extern "C" fn cancel(state: usize, mut complete: c_int) -> c_int {
        // SAFETY: the request is alive.
        unsafe { Self::call(state, |this, extra, code| (this.cancel)(extra, &mut complete, code)) }
    }

    unsafe extern "C" fn free(state: usize) -> c_int {
        // SAFETY: this is the request's last callback, and it runs once.
        unsafe {
            let code = Self::call(state, |this, extra, code| (this.free)(extra, code));
            drop(Box::from_raw(std::ptr::with_exposed_provenance_mut::<Self>(state)));
            code
        }
    }
}
