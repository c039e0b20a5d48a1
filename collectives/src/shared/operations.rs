//! Each collective as a sequence of steps in an arena. Long data goes a tray at a time.
//!
//! Every reduction folds the ranks' operands from the last to the first, whoever computes it, so
//! the result's bits depend on neither the rank nor the size of the call.

use std::ops::Range;

use ferrule_datatype::Buffer;

use super::arena::{Arena, Step, TRAY_BYTES};
use crate::error::{Result, check_fits};
use crate::{Error, Reducer};

/// Readers start on a broadcast when this much of it has been written.
const BCAST_PIECE: usize = TRAY_BYTES / 2;

/// If a rank would have to read more than this of the others' data, they divide the work.
const SOLO_REDUCTION: usize = 8 << 10;

/// Cuts `len` bytes into pieces. Nothing is one empty piece, so that sizes are still compared.
#[inline(always)]
fn pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let next =
        move |last: &Range<usize>| (last.end < len).then(|| last.end..len.min(last.end + piece));
    std::iter::successors(Some(0..len.min(piece)), next)
}

/// What `buffer` has of `range`.
#[inline(always)]
fn cut(buffer: &Buffer, range: &Range<usize>) -> Buffer {
    let (start, end) = (range.start.min(buffer.len()), range.end.min(buffer.len()));
    buffer.part(start, end - start)
}

/// One rank's arguments to a reduction. The input is the output if it is in place.
pub struct Reduction<'a> {
    pub reducer: &'a Reducer,
    pub input: &'a Buffer,
    pub output: &'a Buffer,
    pub in_place: bool,
    /// `None` if every rank gets the result.
    pub root: Option<u32>,
}

impl Arena {
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        let step = self.next_step();
        self.post_copy(step, &Buffer::EMPTY, 0)?;
        self.others().try_for_each(|rank| self.await_note(rank, step).map(drop))?;
        self.finish_with_all(step);
        Ok(())
    }

    /// Half a barrier: only `root` waits.
    pub fn arrive(&mut self, root: u32) -> Result<()> {
        let step = self.next_step();
        if self.rank == root {
            self.others().try_for_each(|rank| self.await_note(rank, step).map(drop))
        } else {
            self.post_copy(step, &Buffer::EMPTY, 0).map(drop)
        }
    }

    /// The root's length decides the number of steps, so a wrong one is only an error.
    #[inline]
    pub fn bcast(&mut self, root: u32, data: &Buffer) -> Result<()> {
        if self.rank == root {
            return pieces(data.len(), BCAST_PIECE).try_for_each(|piece| {
                let step = self.next_step();
                self.post_copy(step, &cut(data, &piece), data.len())?;
                self.finish(step);
                Ok(())
            });
        }
        let mut step = self.next_step();
        let sent = self.await_note(root, step)?;
        for piece in pieces(sent, BCAST_PIECE) {
            if piece.start > 0 {
                step = self.next_step();
            }
            self.read(root, step, piece.len(), sent)?.copy_to(&cut(data, &piece));
            self.finish(step);
        }
        if sent == data.len() { Ok(()) } else { Err(Error::Size { sent, expected: data.len() }) }
    }

    #[inline]
    pub fn reduce(&mut self, reduction: &Reduction) -> Result<()> {
        let (len, unit) = (reduction.input.len(), reduction.reducer.unit());
        let piece = if len <= TRAY_BYTES { len } else { TRAY_BYTES / unit * unit };
        // With one writer and one reader, both cores are busy as it is.
        let is_relay = self.size == 2 && reduction.root.is_some();
        if is_relay || len * (self.size as usize - 1) <= SOLO_REDUCTION {
            pieces(len, piece).try_for_each(|piece| self.reduce_solo(reduction, &piece))
        } else {
            pieces(len, piece).try_for_each(|piece| self.reduce_divided(reduction, &piece))
        }
    }

    /// Whether a first partial result in the output would replace our operand before its turn.
    #[inline(always)]
    fn overwrites_operand(&self, reduction: &Reduction) -> bool {
        reduction.in_place && self.rank + 2 < self.size
    }

    /// Whoever wants the result computes all of it, straight from the others' notes.
    #[inline(always)]
    fn reduce_solo(&mut self, reduction: &Reduction, piece: &Range<usize>) -> Result<()> {
        let Reduction { input, output, root, .. } = *reduction;
        let (step, mut own) = (self.next_step(), cut(input, piece));
        let needs_copy = self.overwrites_operand(reduction);
        if root != Some(self.rank) || needs_copy {
            let copy = self.post_copy(step, &own, input.len())?;
            own = if needs_copy { copy } else { own };
        }
        if root.is_none_or(|root| root == self.rank) {
            self.fold(reduction, step, piece.len(), &(0..piece.len()), &own, &cut(output, piece))?;
            self.finish_with_all(step);
        } else {
            self.finish(step);
        }
        Ok(())
    }

    /// Each rank reduces one share of the piece, and posts that in a second step.
    fn reduce_divided(&mut self, reduction: &Reduction, piece: &Range<usize>) -> Result<()> {
        let (input, output) = (cut(reduction.input, piece), cut(reduction.output, piece));
        let (len, call_size, unit) = (piece.len(), reduction.input.len(), reduction.reducer.unit());
        let each = (len / unit).div_ceil(self.size as usize) * unit;
        let share =
            move |rank: u32| len.min(rank as usize * each)..len.min((rank as usize + 1) * each);
        let ours = share(self.rank);

        let operands = self.next_step();
        let tray = self.claim(operands, len)?;
        for theirs in [0..ours.start, ours.end..len] {
            self.store(&cut(&input, &theirs), cut(&tray, &theirs));
        }
        self.post(operands, call_size);

        let results = self.next_step();
        let (result, own) = (self.claim(results, ours.len())?, cut(&input, &ours));
        let wants_result = reduction.root.is_none_or(|root| root == self.rank);
        // A tray is slow to write piecemeal, but the output may be missing, or still be an operand.
        let is_direct = wants_result && !self.overwrites_operand(reduction);
        let into = if is_direct { cut(&output, &ours) } else { result.clone() };
        self.fold(reduction, operands, len, &ours, &own, &into)?;
        if is_direct {
            self.store(&into, result);
        }
        self.post(results, call_size);
        self.finish_with_all(operands);

        if wants_result {
            if !is_direct {
                into.copy_to(&cut(&output, &ours));
            }
            for rank in self.others() {
                let theirs = share(rank);
                self.read(rank, results, theirs.len(), call_size)?.copy_to(&cut(&output, &theirs));
            }
        }
        self.finish(results);
        Ok(())
    }

    /// Reduces `range` of the `len` bytes that each other rank posts, and `own`.
    #[inline(always)]
    fn fold(
        &self,
        reduction: &Reduction,
        step: Step,
        len: usize,
        range: &Range<usize>,
        own: &Buffer,
        into: &Buffer,
    ) -> Result<()> {
        let operand = |rank| match rank == self.rank {
            true => Ok(own.clone()),
            false => self.read(rank, step, len, reduction.input.len()).map(|all| cut(&all, range)),
        };
        let mut partial = operand(self.size - 1)?;
        for rank in (0..self.size - 1).rev() {
            reduction.reducer.combine(&operand(rank)?, &partial, into);
            partial = into.clone();
        }
        Ok(())
    }

    /// `mine` is `None` if it is in place.
    pub fn allgather(&mut self, mine: Option<&Buffer>, all: &Buffer) -> Result<()> {
        let len = all.len() / self.size as usize;
        let block = |rank: u32| all.part(rank as usize * len, len);
        let ours = block(self.rank);
        for piece in pieces(len, TRAY_BYTES) {
            let (step, going) = (self.next_step(), cut(mine.unwrap_or(&ours), &piece));
            let tray = self.claim(step, piece.len())?;
            self.store(&going, tray);
            self.post(step, len);
            if mine.is_some() {
                going.copy_to(&cut(&ours, &piece));
            }
            for rank in self.others() {
                self.read(rank, step, piece.len(), len)?.copy_to(&cut(&block(rank), &piece));
            }
            self.finish_with_all(step);
        }
        check_fits(mine.map_or(0, Buffer::len), len)
    }

    /// `inputs` is `None` if they are in place. A tray holds one piece for each other rank.
    pub fn alltoall(&mut self, inputs: Option<&Buffer>, outputs: &Buffer) -> Result<()> {
        let (me, size) = (self.rank, self.size as usize);
        let (len, sent) = (outputs.len() / size, inputs.unwrap_or(outputs).len() / size);
        let block = |all: &Buffer, len: usize, rank: u32| all.part(rank as usize * len, len);
        let going = |to| block(inputs.unwrap_or(outputs), sent, to);
        for piece in pieces(len, TRAY_BYTES / (size - 1)) {
            let (step, tray_len) = (self.next_step(), piece.len() * (size - 1));
            let place = |tray: &Buffer, from: u32, to: u32| {
                block(tray, piece.len(), to - u32::from(to > from))
            };
            let tray = self.claim(step, tray_len)?;
            self.others().for_each(|to| self.store(&cut(&going(to), &piece), place(&tray, me, to)));
            self.post(step, len);
            if inputs.is_some() {
                cut(&going(me), &piece).copy_to(&cut(&block(outputs, len, me), &piece));
            }
            for from in self.others() {
                let theirs = self.read(from, step, tray_len, len)?;
                place(&theirs, from, me).copy_to(&cut(&block(outputs, len, from), &piece));
            }
            self.finish_with_all(step);
        }
        check_fits(sent, len)
    }
}
