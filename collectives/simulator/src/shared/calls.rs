//! The calls that the model makes, and the results that they must have.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::Error;
use ferrule_collectives::shared::{Arguments, Limits};

use super::model::Model;
use super::node::{Node, Place, Span, Symbol, combined, symbol};

#[derive(Clone, Copy, Debug)]
pub struct SharedCall {
    pub collective: Collective,
    /// It is the node's part of a call in two levels, whose leader is `root`.
    pub in_levels: bool,
    pub root: u32,
    pub in_place: bool,
    /// The bytes of one rank's block, a multiple of `unit`.
    pub len: usize,
    pub unit: usize,
}

impl SharedCall {
    /// A call is often repeated, because only a run of rooted calls lets a rank get far ahead.
    pub(super) fn sequence(rng: &mut Rng, ranks: u32, limits: Limits, count: usize) -> Vec<Self> {
        let mut calls = Vec::new();
        while calls.len() < count {
            let collective =
                [Barrier, Bcast, Reduce, Allreduce, Allgather, Alltoall][rng.usize(..6)];
            let (unit, most) =
                (rng.usize(1..=3), [3, limits.payload, 3 * limits.payload][rng.usize(..3)]);
            let call = Self {
                collective,
                in_levels: matches!(collective, Barrier | Bcast | Allreduce) && rng.bool(),
                root: rng.u32(..ranks),
                in_place: rng.bool(),
                len: if collective == Barrier { 0 } else { rng.usize(..=most) / unit * unit },
                unit,
            };
            let repeats = if rng.u8(..4) == 0 { limits.slots as usize + 2 } else { 1 };
            calls.extend(std::iter::repeat_n(call, repeats));
        }
        calls.truncate(count);
        calls
    }

    fn is_in_place(&self, rank: u32) -> bool {
        self.in_place && (self.collective != Reduce || rank == self.root)
    }

    /// What a rank contributes to call `number`.
    fn data(&self, ranks: u32, rank: u32, number: usize) -> Vec<Symbol> {
        let len = if self.collective == Alltoall { self.len * ranks as usize } else { self.len };
        (0..len).map(|offset| symbol((number, rank, offset))).collect()
    }

    fn expected(&self, ranks: u32, rank: u32, number: usize) -> Vec<Symbol> {
        let all = (0..ranks).map(|from| self.data(ranks, from, number));
        match self.collective {
            Reduce if rank != self.root => Vec::new(),
            Reduce | Allreduce => {
                let combine = |right: Vec<_>, left: Vec<_>| {
                    left.into_iter().zip(right).map(|(left, right)| combined(left, right)).collect()
                };
                all.rev().reduce(combine).unwrap_or_default()
            }
            Allgather => all.flatten().collect(),
            Alltoall => all
                .flat_map(|data| data.into_iter().skip(rank as usize * self.len).take(self.len))
                .collect(),
            _ => self.data(ranks, self.root, number),
        }
    }

    /// A rank's input and output before the call.
    fn buffers(&self, ranks: u32, rank: u32, number: usize) -> [Vec<Symbol>; 2] {
        let data = self.data(ranks, rank, number);
        let mut output = vec![symbol("not written"); self.expected(ranks, rank, number).len()];
        let start = match self.collective {
            Bcast if rank == self.root => 0,
            Bcast => return [Vec::new(), output],
            _ if !self.is_in_place(rank) => return [data, output],
            Allgather => rank as usize * self.len,
            _ => 0,
        };
        output[start..][..data.len()].copy_from_slice(&data);
        [Vec::new(), output]
    }

    /// Lets a rank go on with the call for at most `budget` events. Says whether the call is over.
    pub(super) fn attempt<'a>(
        &self,
        node: &RefCell<Node>,
        rank: u32,
        number: usize,
        budget: &mut usize,
        perform: impl FnOnce(&Arguments<Model<'a>>) -> Result<(), Error>,
    ) -> Result<bool> {
        let Self { collective, root, unit, .. } = *self;
        let ranks = node.borrow().size();
        let lens = node.borrow_mut().resume(rank, *budget, || self.buffers(ranks, rank, number));
        let (input, output) =
            (&Span::new(Place::Input, lens[0]), &Span::new(Place::Output, lens[1]));
        let (in_place, reducer) = (self.is_in_place(rank), &Some(unit));
        let result = perform(&Arguments { collective, root, in_place, input, output, reducer });

        let node = &mut *node.borrow_mut();
        let Some(output) = node.end_turn(rank, budget)? else { return Ok(false) };
        result?;
        let expected = self.expected(ranks, rank, number);
        let wrong = output.iter().zip(&expected).position(|(got, expected)| got != expected);
        ensure!(wrong.is_none(), "byte {} of the result is wrong", wrong.unwrap_or_default());
        let is_early = collective == Barrier && !node.knows_all_entered(rank, number);
        ensure!(!is_early, "it can leave the barrier before all ranks have entered");
        Ok(true)
    }
}
