//! Allocates the offsets of a segment before it exists. Every member makes the same calls.

use super::wait::WaitTable;

pub fn page_size() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A segment begins with its wait table. A length that overflows stays at `usize::MAX`, which
/// cannot be mapped.
pub struct Layout {
    members: u32,
    bytes: usize,
    alignment: usize,
}

impl Layout {
    pub fn new(members: u32) -> Self {
        Self { members, bytes: WaitTable::bytes_for(members), alignment: page_size() }
    }

    /// Returns the offset of `len` more bytes, whose address is a multiple of `alignment`, which
    /// is a power of two.
    pub fn allocate(&mut self, len: usize, alignment: usize) -> usize {
        let offset = self.bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        self.bytes = offset.saturating_add(len);
        self.alignment = self.alignment.max(alignment);
        offset
    }

    /// As [`Self::allocate`], on a new page. A page lives on the NUMA node of whoever touches it
    /// first, so this is for the memory that one member mostly uses.
    pub fn allocate_pages(&mut self, len: usize, alignment: usize) -> usize {
        self.allocate(len, alignment.max(page_size()))
    }

    pub fn allocate_array<T>(&mut self, count: usize) -> usize {
        self.allocate(count.saturating_mul(size_of::<T>()), align_of::<T>())
    }

    pub(super) fn members(&self) -> u32 {
        self.members
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// What the segment's address must be a multiple of.
    pub(super) fn alignment(&self) -> usize {
        self.alignment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_are_aligned_and_follow_each_other() {
        let (mut layout, page) = (Layout::new(3), page_size());
        assert!(layout.allocate_array::<u64>(2) >= WaitTable::bytes_for(3));
        assert_eq!(layout.allocate_pages(5, 8), page);
        assert_eq!(layout.allocate(1, 1), page + 5);
        assert_eq!(layout.allocate_pages(1, 4 * page), 4 * page);
        assert_eq!((layout.bytes(), layout.alignment()), (4 * page + 1, 4 * page));
        layout.allocate(usize::MAX - 9, 1);
        layout.allocate_pages(1, 1);
        assert_eq!(layout.bytes(), usize::MAX);
    }
}
