//! Scattered data whose runs are long enough for an adapter to move them in place.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::Range;

use ferrule_datatype::Buffer;
use serde::{Deserialize, Serialize};

/// The gaps are pinned with the data, which may take this many times its length.
const WIDEST_SPREAD: usize = 4;

/// Data with short runs is recognised by about so many of its first.
const SAMPLED_RUNS: usize = 4;

/// The addresses of the runs, in packed order.
pub struct Runs(VecDeque<Range<usize>>);

/// Blocks of one length, the same distance apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stride {
    block: NonZeroU32,
    gap: u32,
    /// The bytes that the first block lacks at its start.
    skipped: u32,
}

impl Runs {
    /// Those of `range` in the host's memory, if they are close together and average `least` bytes.
    pub fn of(buffer: &Buffer, range: &Range<usize>, least: usize) -> Option<Self> {
        let list = |len: usize| {
            // The range may cut a run at either end.
            let (most, mut runs, mut count) = (len / least + 2, VecDeque::new(), 0);
            buffer.for_each_run(range.start, len, |first, len| {
                count += 1;
                if count <= most {
                    runs.push_back(first.expose_provenance()..first.addr() + len);
                }
            });
            (1..=most).contains(&count).then_some(Self(runs))
        };
        buffer.on_gpu().is_none().then(|| list(range.len().min(SAMPLED_RUNS * least)))??;
        list(range.len()).filter(|runs| runs.span().len() / WIDEST_SPREAD <= range.len())
    }

    /// From the lowest byte to the highest.
    pub fn span(&self) -> Range<usize> {
        let join = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        self.0.iter().cloned().reduce(join).unwrap_or_default()
    }

    /// `Some` if they ascend evenly. The first and the last may be cut.
    pub fn stride(&self) -> Option<Stride> {
        let (first, second) = (self.0.front()?, self.0.get(1)?);
        let block = self.0.iter().map(Range::len).max()?;
        let gap = second.start.checked_sub(first.end)?;
        let mut pairs = self.0.iter().zip(self.0.iter().skip(1));
        let is_even = pairs.all(|(run, next)| next.start == run.end + gap)
            && self.0.range(1..self.0.len() - 1).all(|run| run.len() == block);
        is_even.then_some(Stride {
            block: NonZeroU32::new(block.try_into().ok()?)?,
            gap: gap.try_into().ok()?,
            skipped: (block - first.len()) as u32,
        })
    }

    /// Removes the first `len` bytes, a run at a time.
    pub fn take(&mut self, mut len: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let run = self.0.front_mut().filter(|_| len > 0)?;
            let part = run.start..run.end.min(run.start + len);
            (run.start, len) = (part.end, len - part.len());
            self.0.pop_front_if(|run| run.start == run.end);
            Some(part)
        })
    }
}

impl Stride {
    /// How far packed byte `offset` is from the first, and how many bytes follow it with no gap.
    pub fn locate(self, offset: usize) -> (usize, usize) {
        let (block, position) = (self.block.get() as usize, offset + self.skipped as usize);
        (offset + position / block * self.gap as usize, block - position % block)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ferrule_datatype::{Layout, Plan};

    use super::*;

    /// Blocks as offsets and lengths. No byte is touched.
    fn buffer(blocks: impl IntoIterator<Item = (isize, usize)>) -> Buffer {
        let plan = Arc::new(Plan::new(&Layout::bytes(1).unwrap().indexed(blocks).unwrap()));
        // SAFETY: the tests only ask for addresses.
        unsafe { Buffer::typed(std::ptr::without_provenance_mut(4096), 1, &plan) }
    }

    #[test]
    fn a_stride_and_the_parts_that_are_taken_find_every_byte_of_any_range() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let block = rng.usize(8..40);
            let step = (block + rng.usize(1..block)) as isize;
            let data = buffer((0..9).map(|index| (index * step, block)));
            let range = rng.usize(..3 * block)..rng.usize(4 * block + 1..=9 * block);
            let mut expected = Vec::new();
            data.for_each_run(range.start, range.len(), |first, len| {
                expected.extend(first.addr()..first.addr() + len);
            });

            let mut runs = Runs::of(&data, &range, 8).unwrap();
            let (first, stride) = (runs.span().start, runs.stride().unwrap());
            for offset in 0..range.len() {
                let (distance, to_gap) = stride.locate(offset);
                let last = expected.len().min(offset + to_gap) - 1;
                assert_eq!(expected[offset], first + distance);
                assert_eq!(expected[last], first + distance + last - offset);
            }
            let mut taken = Vec::new();
            while taken.len() < range.len() {
                taken.extend(runs.take(rng.usize(1..100)).take(rng.usize(1..4)).flatten());
            }
            assert_eq!(taken, expected);
        }
    }

    #[test]
    fn short_or_far_runs_are_refused_and_uneven_ones_have_no_stride() {
        let runs = |data: Buffer| Runs::of(&data, &(0..data.len()), 10);
        let late_short_runs = (0..50).map(|index| (100 + 3 * index, 2));
        assert!(runs(buffer([(0, 60)].into_iter().chain(late_short_runs))).is_none());
        assert!(runs(buffer([(0, 10), (900, 10)])).is_none());
        for uneven in [
            [(0, 10), (20, 10), (41, 10)],
            [(0, 12), (20, 10), (38, 12)],
            [(40, 10), (20, 10), (0, 10)],
        ] {
            assert_eq!(runs(buffer(uneven)).unwrap().stride(), None);
        }
    }
}
