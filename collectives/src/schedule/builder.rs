//! What algorithms write their steps to.

use std::collections::VecDeque;

use super::{Blocks, NOT_IN_CELL, Peer, Schedule, Slot, Space, Span, Step};
use crate::{Algorithm, Collective, Placement, Query, Seat, Shape, Tuning};

/// Beyond this many open transfers, the oldest is waited for. That cannot deadlock an algorithm
/// that goes in rounds of at most this many.
const MOST_OPEN: usize = 32;

/// Suits vector loads, and any type that a user's operation may expect.
const SCRATCH_ALIGNMENT: usize = 64;

/// The ranks that an algorithm runs on. It knows them as 0 to `size - 1`.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    rank: u32,
    size: u32,
    nodes: u32,
    /// `None` for the whole group.
    members: Option<&'a [u32]>,
    /// A position, and the rank that takes it in place of the member.
    stand_in: Option<(u32, u32)>,
}

impl<'a> Team<'a> {
    /// The ranks on the node of `rank`.
    pub fn node(placement: &'a Placement, rank: u32) -> Self {
        let members = placement.residents(placement.node_of(rank));
        let (rank, size) = (placement.local_rank(rank), members.len() as u32);
        Self { rank, size, nodes: 1, members: Some(members), stand_in: None }
    }

    /// One rank of each node, `root` among them. `None` if `rank` is not.
    pub fn leaders(placement: &'a Placement, rank: u32, root: u32) -> Option<Self> {
        let team = Self {
            rank: placement.node_of(rank),
            size: placement.nodes(),
            nodes: placement.nodes(),
            members: Some(placement.leaders()),
            stand_in: Some((placement.node_of(root), root)),
        };
        (team.peer(team.rank) == rank).then_some(team)
    }

    fn peer(&self, rank: u32) -> Peer {
        match self.stand_in {
            Some((position, stand_in)) if position == rank => stand_in,
            _ => self.members.map_or(rank, |members| members[rank as usize]),
        }
    }
}

struct Transfer {
    slot: Slot,
    data: Span,
    writes: bool,
}

/// Transfers, copies and reductions of no bytes are left out.
pub struct Builder<'a> {
    pub seat: Seat<'a>,
    pub shape: &'a Shape,
    tuning: &'a Tuning,
    team: Team<'a>,
    schedule: Schedule,
    open: VecDeque<Transfer>,
    free_slots: Vec<Slot>,
    scratch_in_use: usize,
}

impl<'a> Builder<'a> {
    pub fn new(seat: Seat<'a>, shape: &'a Shape, tuning: &'a Tuning) -> Self {
        let (size, nodes) = (seat.placement.ranks(), seat.placement.nodes());
        let team = Team { rank: seat.rank, size, nodes, members: None, stand_in: None };
        let (schedule, open, free_slots) = Default::default();
        Self { seat, shape, tuning, team, schedule, open, free_slots, scratch_in_use: 0 }
    }

    pub fn finish(mut self) -> Schedule {
        self.wait_all();
        self.schedule
    }

    /// Our rank in the team, and its size.
    pub fn place(&self) -> (u32, u32) {
        (self.team.rank, self.team.size)
    }

    pub fn within(&mut self, team: Team<'a>, steps: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.team, team);
        steps(self);
        self.team = outer;
    }

    /// What the table has for the team.
    pub fn choose(&self, collective: Collective, bytes: usize) -> Algorithm {
        self.tuning.table.choose(&Query {
            collective,
            ranks: self.team.size,
            nodes: self.team.nodes,
            bytes,
            commutative: self.shape.commutative,
            consecutive: self.seat.placement.is_consecutive(),
            may_share: false,
        })
    }

    /// The most bytes that an algorithm should hold in one temporary, in whole units.
    pub fn segment(&self) -> usize {
        self.whole_units(self.tuning.segment)
    }

    /// The bytes in one stage of a pipeline, in whole units.
    pub fn stage(&self) -> usize {
        self.whole_units(self.tuning.segment / 8)
    }

    fn whole_units(&self, bytes: usize) -> usize {
        (bytes / self.shape.unit).max(1) * self.shape.unit
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let start = self.scratch_in_use.next_multiple_of(SCRATCH_ALIGNMENT);
        self.scratch_in_use = start + len;
        self.schedule.scratch = self.schedule.scratch.max(self.scratch_in_use);
        Span { space: Space::Scratch, start, len }
    }

    /// The length of a cell, if one for each rank is to take about a `fraction` of a segment.
    pub fn cell_len(&self, fraction: usize) -> usize {
        let (segment, ranks) = (self.tuning.segment, self.team.size as usize);
        1 + (segment / fraction / ranks).clamp(segment.min(8), usize::from(NOT_IN_CELL) - 1)
    }

    pub fn cells(&mut self, count: u32, len: usize) -> Blocks<'a> {
        Blocks::even(self.scratch(count as usize * len), count, 1)
    }

    /// If `data` does not fit, [`Self::send_unwrapped`] sends it.
    pub fn wrap(&mut self, data: Span, cell: Span) {
        self.settle(data, false);
        self.settle(cell, true);
        self.schedule.steps.push(Step::Wrap { data, cell });
    }

    pub fn send_unwrapped(&mut self, to: u32, data: Span, cell: Span) {
        if !data.fits_in(cell) {
            self.send(to, data);
        }
    }

    pub fn unwrap(&mut self, from: u32, cell: Span, data: Span) {
        self.settle(cell, false);
        self.settle(data, true);
        self.throttle(MOST_OPEN - 1);
        let (from, slot) = (self.team.peer(from), self.open_slot(data, true));
        self.schedule.steps.push(Step::Unwrap { cell, from, data, slot });
        // Only a sender with more data than we expect would have it received.
        if data.fits_in(cell) {
            self.wait(self.open.len() - 1);
        }
    }

    /// Later steps may reuse the scratch that `steps` takes.
    pub fn scoped(&mut self, steps: impl FnOnce(&mut Self)) {
        let in_use = self.scratch_in_use;
        steps(self);
        self.scratch_in_use = in_use;
    }

    /// Repeats `steps` for each `len` bytes of the input and the output, with the same scratch.
    pub fn in_segments(
        &mut self,
        len: usize,
        [input, output]: [Span; 2],
        mut steps: impl FnMut(&mut Self, Span, Span),
    ) {
        for piece in input.pieces(len) {
            self.scoped(|s| steps(s, piece, output.like(piece, input)));
        }
    }

    pub fn send(&mut self, to: u32, data: Span) {
        if data.len > 0 {
            self.transfer(to, data, false);
        }
    }

    pub fn receive(&mut self, from: u32, data: Span) {
        if data.len > 0 {
            self.transfer(from, data, true);
        }
    }

    /// Sends an empty message.
    pub fn signal(&mut self, to: u32) {
        self.transfer(to, Span::EMPTY, false);
    }

    /// Receives an empty message. Only [`Self::wait_all`] makes later steps depend on it.
    pub fn expect_signal(&mut self, from: u32) {
        self.transfer(from, Span::EMPTY, true);
    }

    /// Starts all the transfers before it waits for any. They must not overlap.
    pub fn all_at_once(
        &mut self,
        receives: impl Iterator<Item = (u32, Span)>,
        sends: impl Iterator<Item = (u32, Span)>,
    ) {
        self.wait_all();
        let all = receives.map(|one| (one, true)).chain(sends.map(|one| (one, false)));
        for ((rank, data), writes) in all.filter(|((_, data), _)| data.len > 0) {
            self.start(rank, data, writes);
        }
        self.wait_all();
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        if from.len > 0 && from != to {
            self.settle(from, false);
            self.settle(to, true);
            self.schedule.steps.push(Step::Copy { from, to });
        }
    }

    /// `left` comes from lower ranks than `right`, unless the operation is commutative.
    pub fn reduce(&mut self, left: Span, right: Span, into: Span) {
        if into.len > 0 {
            self.settle(left, false);
            self.settle(right, false);
            self.settle(into, true);
            self.schedule.steps.push(Step::Reduce { left, right, into });
        }
    }

    /// Waits for all but the latest `open` transfers.
    pub fn throttle(&mut self, open: usize) {
        while self.open.len() > open {
            self.wait(0);
        }
    }

    pub fn wait_all(&mut self) {
        self.throttle(0);
    }

    fn transfer(&mut self, rank: u32, data: Span, writes: bool) {
        self.settle(data, writes);
        self.throttle(MOST_OPEN - 1);
        self.start(rank, data, writes);
    }

    fn start(&mut self, rank: u32, data: Span, writes: bool) {
        let (peer, slot) = (self.team.peer(rank), self.open_slot(data, writes));
        self.schedule.steps.push(match writes {
            true => Step::Receive { from: peer, data, slot },
            false => Step::Send { to: peer, data, slot },
        });
    }

    fn open_slot(&mut self, data: Span, writes: bool) -> Slot {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.schedule.slots += 1;
            self.schedule.slots as Slot - 1
        });
        self.open.push_back(Transfer { slot, data, writes });
        slot
    }

    /// Waits for the transfers that stand in the way of reading or writing `data`.
    fn settle(&mut self, data: Span, writes: bool) {
        let conflicts = |open: &Transfer| (writes || open.writes) && open.data.overlaps(data);
        while let Some(index) = self.open.iter().position(conflicts) {
            self.wait(index);
        }
    }

    fn wait(&mut self, index: usize) {
        let Transfer { slot, .. } = self.open.remove(index).expect("the transfer is open");
        self.schedule.steps.push(Step::Wait(slot));
        self.free_slots.push(slot);
    }
}
