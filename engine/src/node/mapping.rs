//! A segment at an address of any alignment.

use std::num::NonZero;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};

use ferrule_transports::Segment;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub(super) struct Mapping {
    segment: Segment,
    base: usize,
    /// Where the segment's own address is not aligned, these addresses hold a second mapping.
    reserved: Option<Range<usize>>,
}

impl Mapping {
    pub fn new(segment: Segment, alignment: usize) -> nix::Result<Self> {
        let base = segment.as_ptr().expose_provenance();
        if base.is_multiple_of(alignment) {
            return Ok(Self { segment, base, reserved: None });
        }
        let len = NonZero::new(segment.len().saturating_add(alignment)).expect("it is a sum");
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks addresses that are not in use.
        let start = unsafe { mmap_anonymous(None, len, ProtFlags::PROT_NONE, flags) }?;
        let start = start.as_ptr().expose_provenance();
        let (base, reserved) = (start.next_multiple_of(alignment), Some(start..start + len.get()));
        let mapping = Self { segment, base, reserved };
        let descriptor = mapping.segment.descriptor().expect("a new segment has its descriptor");
        let len = NonZero::new(mapping.segment.len()).expect("it is mapped");
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        // SAFETY: the mapping replaces only reserved pages.
        unsafe { mmap(NonZero::new(base), len, access, flags, descriptor, 0) }?;
        Ok(mapping)
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    pub fn close_descriptor(&mut self) {
        self.segment.close_descriptor();
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let Some(reserved) = &self.reserved else { return };
        let start =
            NonNull::new(with_exposed_provenance_mut(reserved.start)).expect("it is mapped");
        // SAFETY: the range is ours, and its addresses are valid only while the mapping lives.
        _ = unsafe { munmap(start, reserved.len()) };
    }
}
