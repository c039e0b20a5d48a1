//! A program's memory, seen as a sequence of packed bytes.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use ferrule_base::checkers;

use crate::copy::Copier;
use crate::{Plan, memory};

/// Data between two scattered buffers passes through this much stack, which stays in cache.
const STAGE_BYTES: usize = 8192;

/// Where a buffer's bytes live, which decides how they can be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The CPU can read and write it.
    Host,
}

/// Memory to send from or receive into. Making one is the unsafe promise; using it is safe.
///
/// A contiguous buffer holds no plan, so cloning and dropping it touch no reference count.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Not a pointer: with `MPI_BOTTOM` it is 0, and the plan holds the addresses.
    address: usize,
    len: usize,
    plan: Option<Arc<Plan>>,
    /// The plan's packed bytes that come before the buffer's first. It is outside the option so
    /// that every word is always set, which lets the compiler keep a buffer in registers.
    skipped: usize,
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { address: 1, len: 0, plan: None, skipped: 0 };

    /// `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// Whenever this buffer or a clone is used, the memory must be valid, and writable if it is
    /// written. Nothing else may then write it, nor read what is being written.
    #[inline]
    pub unsafe fn contiguous(base: *mut u8, len: usize) -> Self {
        // Programs pass null for no data, and a slice may not be null even then.
        let address = base.expose_provenance().max(Self::EMPTY.address);
        Self { address, len, plan: None, skipped: 0 }
    }

    /// `count` copies of `plan` at `base`.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::contiguous`], for every byte that the copies cover.
    #[inline(always)]
    pub unsafe fn typed(base: *mut u8, count: usize, plan: &Arc<Plan>) -> Self {
        let len = count * plan.size();
        let address = base.expose_provenance();
        match plan.as_run(count) {
            _ if len == 0 => Self::EMPTY,
            Some(first) => {
                Self { address: address.wrapping_add_signed(first), len, plan: None, skipped: 0 }
            }
            None => Self { address, len, plan: Some(Arc::clone(plan)), skipped: 0 },
        }
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where its bytes live.
    #[inline(always)]
    pub fn memory_kind(&self) -> MemoryKind {
        MemoryKind::Host
    }

    /// The first byte, if the memory is the packed form already. It is never null.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.plan.is_none().then(|| self.pointer(0))
    }

    /// The bytes of a contiguous buffer.
    #[inline(always)]
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the maker vouched that these bytes are valid and that nothing writes them.
        self.as_contiguous().map(|first| unsafe { std::slice::from_raw_parts(first, self.len) })
    }

    /// The bytes of a contiguous buffer, to write them.
    #[inline(always)]
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the maker vouched that these bytes are valid and that nothing else uses them.
        self.as_contiguous().map(|first| unsafe { std::slice::from_raw_parts_mut(first, self.len) })
    }

    /// Its first `len` packed bytes, or all if it has fewer.
    #[inline]
    #[must_use]
    pub fn truncated(mut self, len: usize) -> Self {
        self.len = self.len.min(len);
        self
    }

    /// `len` of its packed bytes, from `offset` on. Panics if there are too few.
    #[inline]
    #[must_use]
    pub fn part(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.plan {
            None => {
                Self { address: self.address.wrapping_add(offset), len, plan: None, skipped: 0 }
            }
            Some(plan) => Self {
                address: self.address,
                len,
                plan: Some(plan.clone()),
                skipped: self.skipped + offset,
            },
        }
    }

    /// Fills `out` with the packed bytes from `offset` on. Panics if there are too few.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        self.check(offset, out.len());
        match &self.plan {
            // SAFETY: the range is within the buffer, whose maker vouched for it.
            None => unsafe { memory::copy(self.pointer(offset), out.as_mut_ptr(), out.len()) },
            Some(plan) => self.gather(plan, self.skipped + offset, out),
        }
    }

    /// Stores `bytes` as the packed bytes from `offset` on. Panics if there is too little room.
    #[inline]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        self.check(offset, bytes.len());
        match &self.plan {
            // SAFETY: the range is within the buffer, whose maker vouched for it.
            None => unsafe { memory::copy(bytes.as_ptr(), self.pointer(offset), bytes.len()) },
            Some(plan) => self.scatter(plan, self.skipped + offset, bytes),
        }
    }

    /// A copy of all the packed bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.pack(0, &mut bytes);
        bytes
    }

    /// Copies as many packed bytes as both buffers have.
    #[inline]
    pub fn copy_to(&self, target: &Buffer) {
        let len = self.len.min(target.len);
        match (self.as_contiguous(), target.as_contiguous()) {
            // SAFETY: both makers vouched for at least `len` bytes.
            (Some(from), Some(to)) => unsafe { memory::copy(from, to, len) },
            _ => self.copy_scattered(target, len),
        }
    }

    /// Calls `visit` with the address and length of each maximal run that holds the packed bytes
    /// `offset..offset + len`. Panics if there are too few.
    #[inline]
    pub fn for_each_run(&self, offset: usize, len: usize, mut visit: impl FnMut(*mut u8, usize)) {
        self.check(offset, len);
        match &self.plan {
            None if len == 0 => {}
            None => visit(self.pointer(offset), len),
            Some(plan) => {
                let offset = self.skipped + offset;
                plan.for_each_run(offset, len, |at, len| visit(self.pointer(at as usize), len));
            }
        }
    }

    /// Tells the tools that check memory of an access by the kernel, a neighbour or an adapter.
    pub fn expect_access(&self, range: &Range<usize>, is_write: bool) {
        if checkers::are_present() {
            self.for_each_run(range.start, range.len(), |start, len| {
                checkers::expect_access(start.addr()..start.addr() + len, is_write);
            });
        }
    }

    #[inline]
    fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address.wrapping_add(offset))
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "range outside the buffer");
    }

    fn gather(&self, plan: &Plan, offset: usize, out: &mut [u8]) {
        // SAFETY: the walk visits `out.len()` bytes of this buffer, and `out` is borrowed uniquely.
        let mut copier = unsafe { Copier::<true>::new(out.as_mut_ptr()) };
        plan.walk(self.address as isize, offset, out.len(), &mut copier);
    }

    fn scatter(&self, plan: &Plan, offset: usize, bytes: &[u8]) {
        // SAFETY: the walk visits `bytes.len()` bytes of this buffer, and only reads `bytes`.
        let mut copier = unsafe { Copier::<false>::new(bytes.as_ptr().cast_mut()) };
        plan.walk(self.address as isize, offset, bytes.len(), &mut copier);
    }

    fn copy_scattered(&self, target: &Buffer, len: usize) {
        if let Some(from) = self.as_contiguous() {
            // SAFETY: the maker vouched that these bytes are valid and that nothing writes them.
            target.unpack(0, unsafe { std::slice::from_raw_parts(from, len) });
        } else if let Some(to) = target.as_contiguous() {
            // SAFETY: the maker vouched that these bytes are valid and that nothing else uses them.
            self.pack(0, unsafe { std::slice::from_raw_parts_mut(to, len) });
        } else {
            let mut stage = [0; STAGE_BYTES];
            for offset in (0..len).step_by(STAGE_BYTES) {
                let stage = &mut stage[..STAGE_BYTES.min(len - offset)];
                self.pack(offset, stage);
                target.unpack(offset, stage);
            }
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::EMPTY
    }
}
