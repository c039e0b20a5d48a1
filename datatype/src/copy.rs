//! The inner loops of packing and unpacking.
//!
//! Short runs are copied with moves of a fixed size, since a call to `memcpy` would cost more than
//! the copy. No loop writes a byte between the runs: another thread or message may own it.

use std::ptr;

use crate::plan::{Fields, Visitor};

/// An array of records is copied field by field, this many records at a time. They stay in cache.
const RECORD_BATCH: usize = 32;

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

    /// Calls `copy` for each run, whose packed bytes are `pitch` apart from `packed` on.
    #[inline(always)]
    fn each(mut packed: *mut u8, pitch: usize, runs: Runs, copy: impl Fn(*mut u8, isize)) {
        let mut at = runs.at;
        for _ in 0..runs.count {
            copy(packed, at);
            packed = packed.wrapping_add(pitch);
            at = at.wrapping_add(runs.stride);
        }
    }

    /// Runs of any one length. The kind of move is chosen once for all of them.
    fn column(packed: *mut u8, pitch: usize, runs: Runs) {
        let len = runs.len;
        match len {
            1 => Self::each(packed, pitch, runs, |p, at| Self::fixed::<1>(p, at, 0)),
            4 => Self::each(packed, pitch, runs, |p, at| Self::fixed::<4>(p, at, 0)),
            8 => Self::each(packed, pitch, runs, |p, at| Self::fixed::<8>(p, at, 0)),
            2..4 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<2>(p, at, len)),
            5..8 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<4>(p, at, len)),
            9..=16 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<8>(p, at, len)),
            17..=32 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<16>(p, at, len)),
            33..=64 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<32>(p, at, len)),
            65..=128 => Self::each(packed, pitch, runs, |p, at| Self::both_ends::<64>(p, at, len)),
            _ => Self::each(packed, pitch, runs, |p, at| Self::any(p, at, len)),
        }
    }

    /// Runs of exactly `N` bytes, four to a turn. Their packed side moves as one block, which the
    /// compiler keeps in vector registers.
    #[inline(always)]
    fn exact<const N: usize>(packed: *mut u8, runs: Runs) {
        let Runs { at, count, stride, .. } = runs;
        let fours = Runs { at, len: 4 * N, count: count / 4, stride: stride.wrapping_mul(4) };
        Self::each(packed, 4 * N, fours, |packed, at| {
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
        let rest = Runs { at, count: count % 4, ..runs };
        Self::each(packed.wrapping_add(4 * N * fours.count), N, rest, |packed, at| {
            Self::fixed::<N>(packed, at, 0);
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
        let (packed, runs) = (self.packed, Runs { at, len, count, stride });
        match len {
            1 => Self::exact::<1>(packed, runs),
            2 => Self::exact::<2>(packed, runs),
            4 => Self::exact::<4>(packed, runs),
            8 => Self::exact::<8>(packed, runs),
            16 => Self::exact::<16>(packed, runs),
            _ => Self::column(packed, len, runs),
        }
        self.packed = packed.wrapping_add(len * count);
    }

    fn records(&mut self, fields: impl Fields, size: usize, count: usize, stride: isize) {
        for first in (0..count).step_by(RECORD_BATCH) {
            let (count, shift) =
                (RECORD_BATCH.min(count - first), stride.wrapping_mul(first as isize));
            let mut packed = self.packed;
            for (at, len) in fields.clone() {
                Self::column(packed, size, Runs { at: at.wrapping_add(shift), len, count, stride });
                packed = packed.wrapping_add(len);
            }
            self.packed = self.packed.wrapping_add(size * count);
        }
    }
}
