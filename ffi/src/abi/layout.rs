//! `MPI_Status` in each ABI.

use std::ffi::c_int;

use crate::status::{Fields, Layout};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MpichStatus {
    len_low: u32,
    /// Above one bit for "cancelled".
    len_high: u32,
    source: c_int,
    tag: c_int,
    error: c_int,
}

impl Layout for MpichStatus {
    #[inline(always)]
    fn get(&self) -> Fields {
        let len = (self.len_high as usize >> 1) << u32::BITS | self.len_low as usize;
        Fields { source: self.source, tag: self.tag, len, cancelled: self.len_high & 1 != 0 }
    }

    #[inline(always)]
    fn set(&mut self, Fields { source, tag, len, cancelled }: Fields) {
        self.len_low = len as u32;
        self.len_high = ((len >> u32::BITS) as u32) << 1 | u32::from(cancelled);
        (self.source, self.tag) = (source, tag);
    }

    fn error(&self) -> c_int {
        self.error
    }

    #[inline(always)]
    fn set_error(&mut self, code: c_int) {
        self.error = code;
    }
}

/// The public fields, and `SPARE` unused integers after ours. It is packed because Fortran's
/// statuses, which have the same layout, are arrays of integers.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct PublicFirst<const SPARE: usize> {
    source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    len: usize,
    spare: [c_int; SPARE],
}

pub type StandardStatus = PublicFirst<2>;
pub type OpenMpiStatus = PublicFirst<0>;

impl<const SPARE: usize> Default for PublicFirst<SPARE> {
    fn default() -> Self {
        Self { source: 0, tag: 0, error: 0, cancelled: 0, len: 0, spare: [0; SPARE] }
    }
}

impl<const SPARE: usize> Layout for PublicFirst<SPARE> {
    #[inline(always)]
    fn get(&self) -> Fields {
        Fields { source: self.source, tag: self.tag, len: self.len, cancelled: self.cancelled != 0 }
    }

    #[inline(always)]
    fn set(&mut self, Fields { source, tag, len, cancelled }: Fields) {
        (self.source, self.tag, self.len, self.cancelled) = (source, tag, len, cancelled.into());
    }

    fn error(&self) -> c_int {
        self.error
    }

    #[inline(always)]
    fn set_error(&mut self, code: c_int) {
        self.error = code;
    }
}
