//! Our one allocation in a context, which is lent out in blocks.
//!
//! Neighbours map it once, and taking or returning a block never calls the driver.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrule_base::settings::cuda::CUDA_STAGING;

use crate::driver::call;
use crate::{Allocation, Context};

/// That of `cuMemAlloc`.
const ALIGNMENT: usize = 256;

pub struct Arena {
    allocation: Allocation,
    free: FreeList,
}

/// From the start of each free range to its end. No two touch.
struct FreeList(BTreeMap<usize, usize>);

impl FreeList {
    fn take(&mut self, len: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.0.iter().find(|&(start, end)| end - start >= len)?;
        self.0.remove(&start);
        self.0.extend((start + len < end).then_some((start + len, end)));
        Some(start..start + len)
    }

    fn give_back(&mut self, Range { start, end }: Range<usize>) {
        let end = self.0.remove(&end).unwrap_or(end);
        let before = self.0.range(..start).next_back().filter(|&(_, &its_end)| its_end == start);
        self.0.insert(before.map_or(start, |(&its_start, _)| its_start), end);
    }
}

/// GPU memory of ours.
pub struct Block {
    allocation: Allocation,
    range: Range<usize>,
    is_in_arena: bool,
}

impl Context {
    /// The longest block that is worth asking for. Several such fit.
    pub fn longest_block() -> usize {
        (CUDA_STAGING.get().0 / 8 / ALIGNMENT * ALIGNMENT).max(ALIGNMENT)
    }

    /// `None` if there is no room now, and the data has to take another way.
    pub fn block(&'static self, len: usize) -> Option<Block> {
        let mut arena = self.arena.lock();
        if arena.is_none() {
            let allocation = self.allocate(CUDA_STAGING.get().0)?;
            let free = FreeList([(allocation.range.start, allocation.range.end)].into());
            *arena = Some(Arena { allocation, free });
        }
        let Arena { allocation, free } = arena.as_mut()?;
        let range = free.take(len.max(1).next_multiple_of(ALIGNMENT))?;
        Some(Block { allocation: allocation.clone(), range, is_in_arena: true })
    }

    pub(crate) fn is_arena(&self, allocation: &Allocation) -> bool {
        self.arena.lock().as_ref().is_some_and(|arena| arena.allocation.id == allocation.id)
    }

    /// Dropping it waits for all of the program's kernels.
    pub(crate) fn block_outside_arena(&'static self, len: usize) -> Option<Block> {
        let allocation = self.allocate(len)?;
        Some(Block { range: allocation.range.clone(), allocation, is_in_arena: false })
    }

    fn allocate(&'static self, len: usize) -> Option<Allocation> {
        let (_current, mut address) = (self.enter().ok()?, 0);
        // SAFETY: it stores one address.
        let allocated = unsafe { call!(cuMemAlloc_v2(&mut address, len)) };
        allocated.inspect_err(|failure| tracing::debug!(%failure, "no GPU buffer")).ok()?;
        Some(Allocation { range: address..address + len, ..Allocation::at(address).ok()?? })
    }
}

impl Block {
    pub fn address(&self) -> usize {
        self.range.start
    }

    pub fn allocation(&self) -> &Allocation {
        &self.allocation
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let context = self.allocation.context;
        if self.is_in_arena {
            context.arena.lock().iter_mut().for_each(|it| it.free.give_back(self.range.clone()));
        } else if let Some(_current) = context.enter_if_alive() {
            // SAFETY: it is ours, and no work uses it.
            _ = unsafe { call!(cuMemFree_v2(self.range.start)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_come_back_in_any_order_join_again() {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut free = FreeList([(100, 160)].into());
            let taken = [10, 20, 30].map(|len| free.take(len).unwrap());
            assert_eq!((&taken, free.take(1)), (&[100..110, 110..130, 130..160], None));
            order.into_iter().for_each(|index| free.give_back(taken[index].clone()));
            assert_eq!(free.take(60), Some(100..160));
        }
    }
}
