//! Accesses to a neighbour whose part is not mapped with the window, made without its help.
//!
//! Memory from `MPI_Alloc_mem` that is attached to a dynamic window is mapped on demand. Any other
//! is copied by the kernel, which is slower than a message to a target that waits in MPI, but needs
//! none. An access that is declined here has changed nothing, and goes by message.

use ferrule_datatype::Buffer;

use super::epoch::Epoch;
use super::rdma::Direction;
use super::region::Region;
use super::update::Update;
use super::{Data, Flavor, Window};
use crate::runtime::engine;
use crate::staging::Staging;

/// Beyond this many short accesses in a row, messages cost less in all, even with the wait for them.
const SHORT_IN_A_ROW: u32 = 8;
const SHORT: usize = 32 << 10;

/// A longer accumulate would keep the others out for too long.
const LONGEST_UPDATE: usize = 64 << 10;

impl Window {
    /// Whether it has done a put or get.
    pub(super) fn copy_unaided(
        &self,
        rank: u32,
        region: &Region,
        direction: Direction,
        local: &Buffer,
    ) -> bool {
        let context = self.0.comm.context();
        local.as_contiguous().and_then(|_| self.unaided_address(rank, region)).is_some_and(
            |address| match direction {
                Direction::Put => engine().write_neighbour(context, rank, address, local),
                Direction::Get => engine().read_neighbour(context, rank, address, local),
            },
        )
    }

    /// `Some` if it has done an accumulate, with what was there before.
    pub(super) fn update_unaided(
        &self,
        rank: u32,
        region: &Region,
        update: Update,
        operand: &Buffer,
    ) -> Option<Staging> {
        let control = self.0.targets[rank as usize].control()?;
        let is_suitable = region.len <= LONGEST_UPDATE && operand.on_gpu().is_none();
        let address = is_suitable.then(|| self.unaided_address(rank, region))??;
        let (context, mut both) = (self.0.comm.context(), Staging::zeroed(2 * region.len).ok()?);
        // SAFETY: the buffers end with this call, and before `both` is read as a slice.
        let [old, new] = [0, region.len].map(|at| unsafe { both.buffer() }.part(at, region.len));
        self.guarded(control, || {
            engine().read_neighbour(context, rank, address, &old).then_some(())?;
            old.copy_to(&new);
            update.apply(operand, &new);
            // A fetch or a failed swap must not undo a store of the target's own.
            let is_unchanged = old.bytes() == new.bytes();
            (is_unchanged || engine().write_neighbour(context, rank, address, &new)).then_some(())
        })?;
        both.truncate(region.len);
        Some(both)
    }

    /// Where the region is in the target's process, if it is best reached without its help.
    fn unaided_address(&self, rank: u32, region: &Region) -> Option<usize> {
        let Data::InNeighbour(base) = self.0.targets[rank as usize].data else { return None };
        let span = region.span().filter(|_| region.is_one_run())?;
        let (context, is_dynamic) = (self.0.comm.context(), self.0.flavor == Flavor::Dynamic);
        let is_passive = matches!(self.0.epochs.lock().epoch, Epoch::Locked(_) | Epoch::LockedAll);
        let may_be_best = if is_dynamic { self.published(rank)?.covers(&span) } else { is_passive };
        // It must not overtake a message.
        if !may_be_best || !self.0.outstanding.lock().is_settled(rank) {
            return None;
        }
        engine().connect(context, rank).ok()?;
        let address = base + span.start;
        let is_among_few =
            || span.len() > SHORT || self.0.outstanding.lock().count_in_row() <= SHORT_IN_A_ROW;
        let is_best = is_dynamic && engine().maps(context, rank, address, span.len())
            || is_passive && is_among_few() && engine().is_away(context, rank);
        is_best.then_some(address)
    }
}
