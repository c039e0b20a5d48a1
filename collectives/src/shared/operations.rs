//! Each collective as a sequence of steps. Long data goes one payload at a time.
//!
//! Every reduction folds the ranks' operands from the last to the first, whoever computes it, so
//! the result's bits depend on neither the rank nor the size of the call.

use std::ops::Range;

use super::memory::{Extent, Memory};
use super::steps::{Step, Steps};
use crate::error::{Result, check_fits};
use crate::{Collective, Error};

/// An alltoall pushes payloads above this fraction of the longest. A short one shares a line with its post.
const PUSHED_FROM: usize = 64;

/// Cuts `len` bytes into pieces. No bytes make one empty piece, so that sizes are still compared.
#[inline(always)]
fn pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let next =
        move |last: &Range<usize>| (last.end < len).then(|| last.end..len.min(last.end + piece));
    std::iter::successors(Some(0..len.min(piece)), next)
}

/// What `buffer` has of `range`.
#[inline(always)]
fn cut<B: Extent>(buffer: &B, range: &Range<usize>) -> B {
    let (start, end) = (range.start.min(buffer.len()), range.end.min(buffer.len()));
    buffer.part(start, end - start)
}

/// One rank's arguments to a collective.
pub struct Arguments<'a, M: Memory> {
    pub collective: Collective,
    pub root: u32,
    pub in_place: bool,
    pub input: &'a M::Buffer,
    pub output: &'a M::Buffer,
    pub reducer: &'a Option<M::Reducer>,
}

/// One rank's arguments to a reduction. The input is the output if it is in place.
struct Reduction<'a, M: Memory> {
    reducer: &'a M::Reducer,
    input: &'a M::Buffer,
    output: &'a M::Buffer,
    in_place: bool,
    /// `None` if every rank gets the result.
    root: Option<u32>,
}

impl<'a, M: Memory> Arguments<'a, M> {
    #[inline(always)]
    fn reduction(&self, root: Option<u32>) -> Reduction<'a, M> {
        let Self { in_place, input, output, .. } = *self;
        let reducer = self.reducer.as_ref().expect("a call that reduces has an operation");
        Reduction { reducer, input: if in_place { output } else { input }, output, in_place, root }
    }
}

impl<M: Memory> Steps<M> {
    /// A call on a communicator that is all on this node.
    #[inline(always)]
    pub fn perform(&mut self, call: &Arguments<M>) -> Result<()> {
        let Arguments { collective, root, output, .. } = *call;
        let input = (!call.in_place).then_some(call.input);
        let result = match collective {
            Collective::Barrier => self.barrier(),
            Collective::Bcast => self.bcast(root, output),
            Collective::Reduce | Collective::Allreduce => {
                self.reduce(&call.reduction(collective.is_rooted().then_some(root)))
            }
            Collective::Allgather => self.allgather(input, output),
            Collective::Alltoall => self.alltoall(input, output),
            other => unreachable!("no table has `shared` for {other}"),
        };
        self.end_call();
        result
    }

    /// This node's part in a barrier, broadcast or allreduce in two levels. The root of `call` is the
    /// node's leader, and `between` runs the level of the leaders.
    #[inline(always)]
    pub fn perform_in_levels(
        &mut self,
        call: &Arguments<M>,
        between: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let inwards = match call.collective {
            Collective::Barrier => self.arrive(call.root),
            Collective::Allreduce => self.reduce(&call.reduction(Some(call.root))),
            _ => Ok(()),
        };
        self.end_call();
        let across = between();
        let outwards = self.bcast(call.root, call.output);
        self.end_call();
        inwards.and(across).and(outwards)
    }

    #[inline(always)]
    fn max_payload(&self) -> usize {
        self.memory().limits().payload
    }

    /// Readers start on a broadcast when this much of it has been written.
    #[inline(always)]
    fn bcast_piece(&self) -> usize {
        self.max_payload() / 2
    }

    #[inline(always)]
    fn copy(&self, from: &M::Buffer, to: &M::Buffer) {
        self.memory().copy(from, to);
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        if self.memory().limits().has_central_barrier {
            return self.arrive(0).and_then(|()| self.bcast(0, &M::Buffer::EMPTY));
        }
        let step = self.next_step();
        self.post_copy(step, &M::Buffer::EMPTY, 0)?;
        self.others().try_for_each(|rank| self.await_post(rank, step).map(drop))?;
        self.finish_with_all(step);
        Ok(())
    }

    /// A barrier that says whether every rank has passed true.
    pub fn vote(&mut self, ours: bool) -> Result<bool> {
        let step = self.next_step();
        let all = self.post_copy(step, &M::Buffer::EMPTY, ours.into()).and_then(|_| {
            self.others().try_fold(ours, |all, rank| Ok(all & (self.await_post(rank, step)? == 1)))
        });
        self.end_call();
        all
    }

    /// Half a barrier: only `root` waits.
    fn arrive(&mut self, root: u32) -> Result<()> {
        let step = self.next_step();
        if self.rank() == root {
            self.others().try_for_each(|rank| self.await_post(rank, step).map(drop))
        } else {
            self.post_copy(step, &M::Buffer::EMPTY, 0).map(drop)
        }
    }

    /// The root's length decides the number of steps, so a wrong one is only an error.
    #[inline]
    fn bcast(&mut self, root: u32, data: &M::Buffer) -> Result<()> {
        if self.rank() == root {
            return pieces(data.len(), self.bcast_piece()).try_for_each(|piece| {
                let step = self.next_step();
                self.post_copy(step, &cut(data, &piece), data.len())?;
                self.finish(step);
                Ok(())
            });
        }
        let mut step = self.next_step();
        let sent = self.await_post(root, step)?;
        for piece in pieces(sent, self.bcast_piece()) {
            if piece.start > 0 {
                step = self.next_step();
            }
            self.copy(&self.read(root, step, piece.len(), sent)?, &cut(data, &piece));
            self.finish(step);
        }
        if sent == data.len() { Ok(()) } else { Err(Error::Size { sent, expected: data.len() }) }
    }

    #[inline]
    fn reduce(&mut self, reduction: &Reduction<M>) -> Result<()> {
        let (len, unit) = (reduction.input.len(), M::unit(reduction.reducer));
        let piece = if len <= self.max_payload() { len } else { self.max_payload() / unit * unit };
        // With one writer and one reader, both cores are busy without dividing the work.
        let is_relay = self.size() == 2 && reduction.root.is_some();
        if is_relay || len * (self.size() as usize - 1) <= self.memory().limits().solo_reduction {
            pieces(len, piece).try_for_each(|piece| self.reduce_solo(reduction, &piece))
        } else {
            // A payload lacks its poster's share.
            let share = self.max_payload() / unit / (self.size() as usize - 1) * unit;
            let piece = piece.max(share * self.size() as usize);
            pieces(len, piece).try_for_each(|piece| self.reduce_divided(reduction, &piece))
        }
    }

    /// Whoever wants the result computes all of it, straight from the others' slots.
    #[inline(always)]
    fn reduce_solo(&mut self, reduction: &Reduction<M>, piece: &Range<usize>) -> Result<()> {
        let Reduction { input, output, root, .. } = *reduction;
        let (step, mut own) = (self.next_step(), cut(input, piece));
        // A first partial result in the output would replace our operand before its turn.
        let needs_copy = reduction.in_place && self.rank() + 2 < self.size();
        if root != Some(self.rank()) || needs_copy {
            let copy = self.post_copy(step, &own, input.len())?;
            own = if needs_copy { copy } else { own };
        }
        if root.is_none_or(|root| root == self.rank()) {
            let theirs = |rank| self.read(rank, step, piece.len(), input.len());
            self.fold(reduction, &own, theirs, &cut(output, piece))?;
            self.finish_with_all(step);
        } else {
            self.finish(step);
        }
        Ok(())
    }

    /// Each rank posts the others' shares of the piece, and reduces its own. The result replaces an
    /// operand, whose lines are in the reducer's cache by then, and a second step announces it.
    fn reduce_divided(&mut self, reduction: &Reduction<M>, piece: &Range<usize>) -> Result<()> {
        let (input, output) = (cut(reduction.input, piece), cut(reduction.output, piece));
        let (me, last, len) = (self.rank(), self.size() - 1, piece.len());
        let (call_size, unit) = (reduction.input.len(), M::unit(reduction.reducer));
        let each = (len / unit).div_ceil(self.size() as usize) * unit;
        let share =
            move |rank: u32| len.min(rank as usize * each)..len.min((rank as usize + 1) * each);
        let ours = share(me);

        let operands = self.next_step();
        let payload = self.reserve(operands, len - ours.len())?;
        self.store(&cut(&input, &(0..ours.start)), cut(&payload, &(0..ours.start)));
        self.store(&cut(&input, &(ours.end..len)), cut(&payload, &(ours.start..len)));
        self.post(operands, call_size);

        let results = self.next_step();
        self.reserve(results, 0)?;
        let place = |poster: u32, reducer: u32| {
            let (lacked, wanted) = (share(poster).len(), share(reducer));
            let all = self.read(poster, operands, len - lacked, call_size)?;
            Ok(all.part(wanted.start - if reducer > poster { lacked } else { 0 }, wanted.len()))
        };
        // Its operand is one of the first two to be folded.
        let result_of = |rank: u32| place(if rank == last { last - 1 } else { last }, rank);
        let result = result_of(me)?;
        self.fold(reduction, &cut(&input, &ours), |rank| place(rank, me), &result)?;
        let wants_result = reduction.root.is_none_or(|root| root == me);
        if wants_result {
            self.copy(&result, &cut(&output, &ours));
        }
        self.post(results, call_size);
        if wants_result {
            for rank in self.others() {
                self.read(rank, results, 0, call_size)?;
                self.copy(&result_of(rank)?, &cut(&output, &share(rank)));
            }
        }
        self.finish_with_all(operands);
        self.finish(results);
        Ok(())
    }

    /// Reduces `own` and every other rank's operand. `into` may be either of the last two.
    #[inline(always)]
    fn fold(
        &self,
        reduction: &Reduction<M>,
        own: &M::Buffer,
        theirs: impl Fn(u32) -> Result<M::Buffer>,
        into: &M::Buffer,
    ) -> Result<()> {
        let operand = |rank| if rank == self.rank() { Ok(own.clone()) } else { theirs(rank) };
        let mut partial = operand(self.size() - 1)?;
        for rank in (0..self.size() - 1).rev() {
            self.memory().combine(reduction.reducer, &operand(rank)?, &partial, into);
            partial = into.clone();
        }
        Ok(())
    }

    /// `mine` is `None` if it is in place.
    fn allgather(&mut self, mine: Option<&M::Buffer>, all: &M::Buffer) -> Result<()> {
        let len = all.len() / self.size() as usize;
        let block = |rank: u32| all.part(rank as usize * len, len);
        let ours = block(self.rank());
        for piece in pieces(len, self.max_payload()) {
            let (step, going) = (self.next_step(), cut(mine.unwrap_or(&ours), &piece));
            let payload = self.reserve(step, piece.len())?;
            self.store(&going, payload);
            self.post(step, len);
            if mine.is_some() {
                self.copy(&going, &cut(&ours, &piece));
            }
            for rank in self.others() {
                self.copy(&self.read(rank, step, piece.len(), len)?, &cut(&block(rank), &piece));
            }
            self.finish_with_all(step);
        }
        check_fits(mine.map_or(0, M::Buffer::len), len)
    }

    /// `inputs` is `None` if they are in place. A payload holds one piece for each other rank.
    ///
    /// In every other lap a piece is *pushed* into its receiver's payload. So each rank writes where
    /// it has last read, and need not take those lines back from another core.
    fn alltoall(&mut self, inputs: Option<&M::Buffer>, outputs: &M::Buffer) -> Result<()> {
        let (me, size) = (self.rank(), self.size() as usize);
        let (len, sent) = (outputs.len() / size, inputs.unwrap_or(outputs).len() / size);
        let block = |all: &M::Buffer, len: usize, rank: u32| all.part(rank as usize * len, len);
        let going = |to| block(inputs.unwrap_or(outputs), sent, to);
        let place = |steps: &Self, step: Step, len: usize, [from, to]: [u32; 2]| {
            let payload_len = len * (size - 1);
            let is_pushed =
                payload_len > steps.max_payload() / PUSHED_FROM && steps.is_in_odd_lap(step);
            let (owner, other) = if is_pushed { (to, from) } else { (from, to) };
            block(&steps.payload(owner, step, payload_len), len, other - u32::from(other > owner))
        };
        let longest = self.max_payload() / (size - 1);
        // Batch after batch would lose more in the cache than it saves in turns.
        let is_one_batch = len <= longest * self.memory().limits().batch;
        for batch in pieces(len, if is_one_batch { len } else { longest }) {
            let first = self.coming_step();
            let parts = || {
                pieces(batch.len(), longest).map(|it| batch.start + it.start..batch.start + it.end)
            };
            for piece in parts() {
                let step = self.next_step();
                self.reserve(step, 0)?;
                for to in self.others() {
                    self.store(&cut(&going(to), &piece), place(self, step, piece.len(), [me, to]));
                }
                self.post(step, len);
            }
            if inputs.is_some() {
                self.copy(&cut(&going(me), &batch), &cut(&block(outputs, len, me), &batch));
            }
            for (piece, step) in parts().zip(first.onwards()) {
                for from in self.others() {
                    self.read(from, step, 0, len)?;
                    let theirs = place(self, step, piece.len(), [from, me]);
                    self.copy(&theirs, &cut(&block(outputs, len, from), &piece));
                }
                // Only a batch's first post shows how far its writer has read.
                if step == first { self.finish_with_all(step) } else { self.finish(step) }
            }
        }
        check_fits(sent, len)
    }
}
