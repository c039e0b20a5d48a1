//! The inner loops of packing and unpacking.
//!
//! Short runs are copied with moves of a fixed size, since a call to `memcpy` would cost more than
//! the copy. No loop writes a byte between the runs: another thread or message may own it.

use std::ptr;

use crate::plan::Visitor;

/// Copies between the runs that it visits and consecutive packed bytes: out of the runs if `PACK`,
/// else into them.
pub(crate) struct Copier<const PACK: bool> {
    packed: *mut u8,
}

impl<const PACK: bool> Copier<PACK> {
    /// # Safety
    ///
    /// The copier must visit only addresses of valid memory, and `packed` must be valid for as many
    /// bytes as it visits. The two must not overlap. Whichever is the target must be writable.
    #[inline]
    pub unsafe fn new(packed: *mut u8) -> Self {
        Self { packed }
    }

    /// Copies `N` bytes at `within` bytes into the current run, which is at `at`.
    #[inline(always)]
    fn fixed<const N: usize>(packed: *mut u8, at: isize, within: usize) {
        Self::any(packed.wrapping_add(within), at.wrapping_add_unsigned(within), N);
    }

    #[inline(always)]
    fn any(packed: *mut u8, at: isize, len: usize) {
        let run = ptr::with_exposed_provenance_mut::<u8>(at as usize);
        let (from, to) = if PACK { (run, packed) } else { (packed, run) };
        // SAFETY: every caller passes part of a visited run and the matching part of the packed
        // bytes, which the contract of `new` makes valid and disjoint.
        unsafe { ptr::copy_nonoverlapping(from, to, len) }
    }

    /// Copies `N..=2 * N` bytes with two moves, which may overlap.
    #[inline(always)]
    fn both_ends<const N: usize>(packed: *mut u8, at: isize, len: usize) {
        Self::fixed::<N>(packed, at, 0);
        Self::fixed::<N>(packed, at, len - N);
    }

    #[inline(always)]
    fn each(&mut self, runs: Runs, copy: impl Fn(*mut u8, isize)) {
        let Runs { mut at, len, count, stride } = runs;
        let mut packed = self.packed;
        for _ in 0..count {
            copy(packed, at);
            packed = packed.wrapping_add(len);
            at = at.wrapping_add(stride);
        }
        self.packed = packed;
    }

    /// Runs of exactly `N` bytes, four to a turn. Their packed side moves as one block, which the
    /// compiler keeps in vector registers.
    #[inline(always)]
    fn exact<const N: usize>(&mut self, runs: Runs) {
        let Runs { at, count, stride, .. } = runs;
        let fours = Runs { at, len: 4 * N, count: count / 4, stride: stride.wrapping_mul(4) };
        self.each(fours, |packed, at| {
            let mut block = [[0u8; N]; 4];
            let block_at = block.as_mut_ptr().cast::<u8>();
            if !PACK {
                // SAFETY: these are the packed bytes of four visited runs; see `new`.
                unsafe { ptr::copy_nonoverlapping(packed, block_at, 4 * N) };
            }
            for index in 0..4 {
                let run = at.wrapping_add(stride.wrapping_mul(index as isize));
                Self::any(block_at.wrapping_add(index * N), run, N);
            }
            if PACK {
                // SAFETY: as above.
                unsafe { ptr::copy_nonoverlapping(block_at, packed, 4 * N) };
            }
        });
        let at = at.wrapping_add(fours.stride.wrapping_mul(fours.count as isize));
        self.each(Runs { at, len: N, count: count % 4, stride }, |p, at| {
            Self::fixed::<N>(p, at, 0)
        });
    }
}

#[derive(Clone, Copy)]
struct Runs {
    at: isize,
    len: usize,
    count: usize,
    stride: isize,
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline(always)]
    fn run(&mut self, at: isize, len: usize) {
        let packed = self.packed;
        match len {
            8..=16 => Self::both_ends::<8>(packed, at, len),
            4..8 => Self::both_ends::<4>(packed, at, len),
            17..=32 => Self::both_ends::<16>(packed, at, len),
            2..4 => Self::both_ends::<2>(packed, at, len),
            1 => Self::fixed::<1>(packed, at, 0),
            _ => Self::any(packed, at, len),
        }
        self.packed = packed.wrapping_add(len);
    }

    fn strided(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        let runs = Runs { at, len, count, stride };
        match len {
            1 => self.exact::<1>(runs),
            2 => self.exact::<2>(runs),
            4 => self.exact::<4>(runs),
            8 => self.exact::<8>(runs),
            16 => self.exact::<16>(runs),
            3 => self.each(runs, |packed, at| Self::both_ends::<2>(packed, at, len)),
            5..8 => self.each(runs, |packed, at| Self::both_ends::<4>(packed, at, len)),
            9..16 => self.each(runs, |packed, at| Self::both_ends::<8>(packed, at, len)),
            17..=32 => self.each(runs, |packed, at| Self::both_ends::<16>(packed, at, len)),
            33..=64 => self.each(runs, |packed, at| Self::both_ends::<32>(packed, at, len)),
            65..=128 => self.each(runs, |packed, at| Self::both_ends::<64>(packed, at, len)),
            _ => self.each(runs, |packed, at| Self::any(packed, at, len)),
        }
    }
}
