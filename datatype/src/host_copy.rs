//! A buffer's twin in the host's memory, for code that needs to see the bytes.

use std::ptr::with_exposed_provenance_mut;

use ferrule_cuda::Result;

use crate::{Bounds, Buffer};

/// The twin's bytes are as aligned as the original's, up to this.
const ALIGNMENT: usize = 64;

/// It has the layout of the original, which is on a GPU. The gaps' pages are never touched.
pub struct HostCopy {
    original: Buffer,
    twin: Buffer,
    shift: usize,
    _memory: Vec<u8>,
}

impl HostCopy {
    /// `Ok(None)` for a buffer that is the host's. The error is the bytes that cannot be had.
    pub fn of(original: &Buffer) -> std::result::Result<Option<Self>, usize> {
        let Some(data) = original.on_gpu() else { return Ok(None) };
        let end = data.skipped + data.len;
        let span = data
            .plan()
            .map_or(Bounds { lower: data.skipped as isize, upper: end as isize }, |plan| {
                plan.span_of_bytes(end)
            });
        let (mut memory, len) = (Vec::<u8>::new(), span.extent() as usize + ALIGNMENT);
        memory.try_reserve_exact(len).map_err(|_| len)?;
        let (lowest, start) =
            (data.address.wrapping_add_signed(span.lower), memory.as_mut_ptr().expose_provenance());
        let shift = (start + lowest.wrapping_sub(start) % ALIGNMENT).wrapping_sub(lowest);
        let base = with_exposed_provenance_mut(data.address.wrapping_add(shift));
        // SAFETY: the memory covers the span, and lives as long as `self`, which lends the twin out.
        let whole = unsafe {
            match data.plan() {
                None => Buffer::contiguous(base, end),
                Some(plan) => Buffer::typed(base, end.div_ceil(plan.size()), plan),
            }
        };
        let twin = whole.part(data.skipped, data.len);
        // So that no byte that can be read is uninitialised.
        // SAFETY: the runs are within the memory.
        twin.for_each_run(0, twin.len(), |first, len| unsafe { first.write_bytes(0, len) });
        Ok(Some(Self { original: original.clone(), twin, shift, _memory: memory }))
    }

    /// # Safety
    ///
    /// The buffer is not used after `self` is dropped.
    pub unsafe fn buffer(&self) -> Buffer {
        self.twin.clone()
    }

    /// The twin's address for one of the original's.
    pub fn translate(&self, address: usize) -> usize {
        address.wrapping_add(self.shift)
    }

    /// Fills the twin.
    pub fn load(&self) -> Result<()> {
        self.original.copy_to(&self.twin);
        self.original.check_gpu()
    }

    /// Copies the twin's first `len` packed bytes to the original.
    pub fn store(&self, len: usize) -> Result<()> {
        self.twin.clone().truncated(len).copy_to(&self.original);
        self.original.check_gpu()
    }
}
