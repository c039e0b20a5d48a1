//! Statuses in the program's memory.

use std::ffi::c_int;
use std::ptr;

use ferrule::bail;
use ferrule::error::Result;
use ferrule::request::{Completion, Status};

use crate::abi::Abi;
use crate::argument::{self, number};

/// A status but for its error code, which most calls must leave alone.
#[derive(Clone, Copy)]
pub struct Fields {
    pub source: c_int,
    pub tag: c_int,
    /// Packed bytes.
    pub len: usize,
    pub cancelled: bool,
}

impl Fields {
    #[inline(always)]
    pub fn encode<A: Abi>(status: &Status) -> Self {
        let (source, tag) = (number::encode_peer::<A>(status.source), status.tag);
        Self {
            source,
            tag: tag.unwrap_or(A::ANY_TAG),
            len: status.len,
            cancelled: status.cancelled,
        }
    }
}

/// An ABI's `MPI_Status`.
pub trait Layout: Copy + Default + Send + Sync {
    fn get(&self) -> Fields;
    fn set(&mut self, fields: Fields);
    fn error(&self) -> c_int;
    fn set_error(&mut self, code: c_int);

    fn update(&mut self, change: impl FnOnce(&mut Fields)) {
        let mut fields = self.get();
        change(&mut fields);
        self.set(fields);
    }
}

/// A status that the call cannot do without.
///
/// # Safety
/// Unless it is null or `MPI_STATUS_IGNORE`, `pointer` is valid for `'a`.
pub unsafe fn given<'a, A: Abi>(name: &str, pointer: *mut A::Status) -> Result<&'a mut A::Status> {
    if pointer.addr() == A::STATUS_IGNORE {
        bail!(Arg, "{name} is MPI_STATUS_IGNORE, but this call needs a status");
    }
    // SAFETY: the caller promised.
    unsafe { argument::place(name, pointer) }
}

/// Where a status goes, if the program wants it.
#[derive(Clone, Copy)]
pub struct StatusOut<A: Abi>(*mut A::Status);

impl<A: Abi> StatusOut<A> {
    /// # Safety
    /// Unless it is null or `MPI_STATUS_IGNORE`, `pointer` is writable while the result is used.
    #[inline(always)]
    pub unsafe fn new(name: &str, pointer: *mut A::Status) -> Result<Self> {
        // SAFETY: the caller promised.
        unsafe { Self::of(pointer) }.ok_or_else(|| argument::null_pointer(name))
    }

    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn of(pointer: *mut A::Status) -> Option<Self> {
        if pointer.addr() == A::STATUS_IGNORE {
            return Some(Self(ptr::null_mut()));
        }
        (!pointer.is_null()).then_some(Self(pointer))
    }

    #[inline(always)]
    pub fn set(self, status: &Status) {
        self.write(|place| place.set(Fields::encode::<A>(status)));
    }

    /// Stores the status of an operation, and returns its error.
    #[inline(always)]
    pub fn report(self, completion: Completion) -> Result<()> {
        self.set(&completion.status);
        completion.error.map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub fn set_error(self, code: c_int) {
        self.write(|place| place.set_error(code));
    }

    /// Calls `change` unless the status is ignored.
    #[inline(always)]
    pub fn write(self, change: impl FnOnce(&mut A::Status)) {
        // SAFETY: the caller of `new` promised.
        if let Some(place) = unsafe { self.0.as_mut() } {
            change(place);
        }
    }
}

/// Where several statuses go, if the program wants them.
#[derive(Clone, Copy)]
pub struct Statuses<A: Abi> {
    first: *mut A::Status,
    /// Zero if they are ignored.
    len: usize,
}

impl<A: Abi> Statuses<A> {
    /// # Safety
    /// As for [`StatusOut::new`], for `len` statuses.
    #[inline(always)]
    pub unsafe fn new(name: &str, first: *mut A::Status, len: usize) -> Result<Self> {
        if len == 0 || first.addr() == A::STATUSES_IGNORE {
            return Ok(Self { first, len: 0 });
        }
        argument::check_pointer(name, first).map(|()| Self { first, len })
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> StatusOut<A> {
        StatusOut(if index < self.len { self.first.wrapping_add(index) } else { ptr::null_mut() })
    }
}
