//! Blocking collectives on slices.
//!
//! A root is a rank, so the rooted ones are for intracommunicators.

use ferrule_datatype::Buffer;

use super::{Call, Collective, Data, Root};
use crate::bail;
use crate::comm::Comm;
use crate::datatype::Equivalent;
use crate::error::Result;
use crate::op::Op;

impl Comm {
    /// Gives every rank the root's `values`.
    pub fn broadcast<T: Equivalent>(&self, root: u32, values: &mut [T]) -> Result<()> {
        self.run_on(self.rooted(Collective::Bcast, root)?, &[], values)
    }

    /// Combines the ranks' values, element by element. Only the root gets the result.
    pub fn reduce<T: Equivalent>(
        &self,
        root: u32,
        values: &[T],
        op: &Op,
    ) -> Result<Option<Vec<T>>> {
        let call = reducing::<T>(self.rooted(Collective::Reduce, root)?, op)?;
        let mut result = (self.rank() == root).then(|| values.to_vec());
        self.run_on(call, values, result.as_deref_mut().unwrap_or_default())?;
        Ok(result)
    }

    /// Replaces `values` by their combination over all ranks, element by element.
    pub fn allreduce<T: Equivalent>(&self, values: &mut [T], op: &Op) -> Result<()> {
        self.reduce_in_place(Collective::Allreduce, values, op)
    }

    /// Replaces `values` by their combination over the ranks up to this one.
    pub fn scan<T: Equivalent>(&self, values: &mut [T], op: &Op) -> Result<()> {
        self.reduce_in_place(Collective::Scan, values, op)
    }

    /// Replaces `values` by their combination over the ranks below this one. Rank 0 keeps its own.
    pub fn exclusive_scan<T: Equivalent>(&self, values: &mut [T], op: &Op) -> Result<()> {
        self.reduce_in_place(Collective::Exscan, values, op)
    }

    /// Gives the root every rank's `values`, in rank order. All must have as many.
    pub fn gather<T: Equivalent>(&self, root: u32, values: &[T]) -> Result<Option<Vec<T>>> {
        let call = self.rooted(Collective::Gather, root)?;
        let mut all = (self.rank() == root).then(|| values.repeat(self.size() as usize));
        self.run_on(call, values, all.as_deref_mut().unwrap_or_default())?;
        Ok(all)
    }

    /// Fills each rank's `share` from the root's `values`, in rank order.
    pub fn scatter<T: Equivalent>(&self, root: u32, values: &[T], share: &mut [T]) -> Result<()> {
        let call = self.rooted(Collective::Scatter, root)?;
        let needed = if self.rank() == root { share.len() * self.size() as usize } else { 0 };
        let Some(values) = values.get(..needed) else {
            bail!(Count, "the root has {} values, but the shares need {needed}", values.len());
        };
        self.run_on(call, values, share)
    }

    /// Every peer's `values`, in rank order. All must have as many.
    pub fn allgather<T: Equivalent>(&self, values: &[T]) -> Result<Vec<T>> {
        let mut all = values.repeat(self.peer_count() as usize);
        self.run_on(Call::new(Collective::Allgather), values, &mut all)?;
        Ok(all)
    }

    /// Sends each peer an equal block of `values`, and returns the blocks that they sent.
    pub fn alltoall<T: Equivalent>(&self, values: &[T]) -> Result<Vec<T>> {
        let (len, peers) = (values.len(), self.peer_count() as usize);
        if !len.is_multiple_of(peers) {
            bail!(Count, "{len} values cannot be divided evenly among {peers} ranks");
        }
        let mut received = values.to_vec();
        self.run_on(Call::new(Collective::Alltoall), values, &mut received)?;
        Ok(received)
    }

    fn rooted(&self, collective: Collective, root: u32) -> Result<Call> {
        if self.is_inter() {
            bail!(Comm, "a {collective} on an intercommunicator needs `run_collective`");
        }
        self.is_root(Root::Rank(root))?;
        Ok(Call { root: Root::Rank(root), ..Call::new(collective) })
    }

    fn reduce_in_place<T: Equivalent>(
        &self,
        collective: Collective,
        values: &mut [T],
        op: &Op,
    ) -> Result<()> {
        let in_place = !self.is_inter();
        let input = if in_place { Vec::new() } else { values.to_vec() };
        self.run_on(reducing::<T>(Call { in_place, ..Call::new(collective) }, op)?, &input, values)
    }

    fn run_on<T: Equivalent>(&self, call: Call, input: &[T], output: &mut [T]) -> Result<()> {
        self.run_on_blocks(call, input, output, |input, output| (input.into(), output.into()))
    }

    /// `divide` must not keep the buffers.
    pub(super) fn run_on_blocks<T: Equivalent>(
        &self,
        call: Call,
        input: &[T],
        output: &mut [T],
        divide: impl FnOnce(Buffer, Buffer) -> (Data, Data),
    ) -> Result<()> {
        // SAFETY: a blocking call is done with its buffers when it returns, and never writes its input.
        let (input, output) = unsafe { divide(T::source(input), T::target(output)) };
        self.run_collective(&Call { input, output, ..call })
    }
}

fn reducing<T: Equivalent>(call: Call, op: &Op) -> Result<Call> {
    Ok(Call { reducer: Some(op.reducer_for_slices::<T>()?), ..call })
}
