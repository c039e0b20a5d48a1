//! What differs between the ABIs: the type of a handle, the layout of a status, and constants.

mod layout;

use std::ffi::c_int;

pub use self::constants::Constants;
use crate::handle::Kind;
use crate::status::Layout;

mod constants {
    use super::{Kind, Mpich, Named, OpenMpi, Standard};

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub trait Abi: Constants + Copy + Send + Sync + 'static {
    /// Of every kind of object but files, whose handles are always as wide as a pointer.
    type Handle: Raw;
    type Status: Layout;

    /// The version of the standard ABI, if this is that.
    const ABI_VERSION: Option<(c_int, c_int)> = None;

    /// Its programs may pass a collective one buffer as both input and output, and mean in place.
    const TOLERATES_ALIASES: bool = false;

    #[inline(always)]
    fn null(kind: Kind) -> usize {
        Self::named(kind)[0].bits()
    }
}

/// Shared by MPICH, Intel MPI and MVAPICH. Handles are integers.
#[derive(Clone, Copy)]
pub struct Mpich;

/// That of MPI 5.0. Handles are pointers, and the predefined ones are small numbers.
#[derive(Clone, Copy)]
pub struct Standard;

/// That of Open MPI 4.1 and 5. Predefined handles are the addresses of exported objects.
#[derive(Clone, Copy)]
pub struct OpenMpi;

impl Abi for Mpich {
    type Handle = c_int;
    type Status = layout::MpichStatus;
}

impl Abi for Standard {
    type Handle = usize;
    type Status = layout::StandardStatus;

    const ABI_VERSION: Option<(c_int, c_int)> = Some((1, 0));
}

impl Abi for OpenMpi {
    type Handle = usize;
    type Status = layout::OpenMpiStatus;

    const TOLERATES_ALIASES: bool = true;
}

/// A predefined handle.
pub struct Named {
    pub name: &'static str,
    handle: *const u8,
    pub fortran: c_int,
}

impl Named {
    #[inline(always)]
    pub fn bits(&self) -> usize {
        self.handle.addr()
    }
}

/// A handle as C has it. Its *bits* are its value, sign-extended.
pub trait Raw: Copy + Send + Sync + 'static {
    fn bits(self) -> usize;
    fn from_bits(bits: usize) -> Self;
}

impl Raw for c_int {
    #[inline(always)]
    fn bits(self) -> usize {
        self as usize
    }

    #[inline(always)]
    fn from_bits(bits: usize) -> Self {
        bits as Self
    }
}

impl Raw for usize {
    #[inline(always)]
    fn bits(self) -> usize {
        self
    }

    #[inline(always)]
    fn from_bits(bits: usize) -> Self {
        bits
    }
}
