//! One call by all ranks, and what the standard says that it does.
//!
//! *Processes* are numbered through both groups of an intercommunicator.

use std::fmt;
use std::ops::Range;

use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::schedule::{Peer, Schedule, Span, Step};
use ferrule_collectives::{Placement, Root, Seat, Shape, Sizes, Tuning, schedule};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub collective: Collective,
    /// The group that has the root.
    pub group: Placement,
    /// The other group of an intercommunicator.
    pub remote: Option<Placement>,
    pub root: u32,
    /// Of one block, where there are blocks.
    pub bytes: usize,
    /// The blocks of a `v` form have 0 to 2 times as many.
    pub varies: bool,
    pub in_place: bool,
    pub commutative: bool,
}

/// Consecutive bytes: the reduction over `sources` of their inputs from `offset` on.
pub struct Expected {
    pub len: usize,
    pub sources: Range<u32>,
    pub offset: usize,
}

impl Scenario {
    pub fn new(collective: Collective, group: Placement, bytes: usize) -> Self {
        Self {
            collective,
            group,
            remote: None,
            root: 0,
            bytes,
            varies: true,
            in_place: false,
            commutative: true,
        }
    }

    pub fn processes(&self) -> u32 {
        self.group.ranks() + self.remote.as_ref().map_or(0, Placement::ranks)
    }

    /// A process's own group, and the one whose data it gets.
    fn sides(&self, process: u32) -> [Range<u32>; 2] {
        let (first, second) = (0..self.group.ranks(), self.group.ranks()..self.processes());
        match self.remote {
            None => [first.clone(), first],
            Some(_) if first.contains(&process) => [first, second],
            Some(_) => [second, first],
        }
    }

    /// The process that a step of `process` means, if there is one.
    pub(crate) fn resolve(&self, process: u32, peer: Peer) -> Option<u32> {
        (peer < self.processes()).then(|| (self.sides(process)[0].start + peer) % self.processes())
    }

    pub fn schedule(&self, process: u32, tuning: &Tuning) -> Schedule {
        let [own, other] = self.sides(process);
        let placement = self.remote.as_ref().filter(|_| own.start > 0).unwrap_or(&self.group);
        let remote_size = self.remote.as_ref().map(|_| other.len() as u32);
        let seat = Seat { rank: process - own.start, placement, remote_size, neighbours: None };
        without_cells(schedule(seat, &self.shape(process), tuning))
    }

    /// The bytes that go from one process to another.
    fn block(&self, from: u32, to: u32) -> usize {
        let times = match self.collective {
            _ if !self.varies => 1,
            Gatherv | Allgatherv => (from + 1) % 3,
            Scatterv => (to + 1) % 3,
            Alltoallv => (from + to + 1) % 3,
            // Both groups must reduce as much.
            ReduceScatter if self.remote.is_some() => self.sides(to)[1].len() as u32,
            ReduceScatter => (to + 1) % 3,
            _ => 1,
        };
        self.bytes * times as usize
    }

    fn sizes(&self, blocks: impl Iterator<Item = usize>) -> Sizes {
        match self.collective {
            Gatherv | Scatterv | Allgatherv | Alltoallv | ReduceScatter => Sizes::of_blocks(blocks),
            _ => Sizes::even(blocks.sum()),
        }
    }

    /// Whether a process is among those that a root deals with.
    fn faces_root(&self, process: u32) -> bool {
        self.sides(process)[1].contains(&self.root)
    }

    /// What a process gives, even if that is in place.
    pub(crate) fn input(&self, me: u32) -> Sizes {
        let ([own, other], is_root) = (self.sides(me), me == self.root);
        match self.collective {
            Bcast if is_root => Sizes::even(self.bytes),
            Reduce | Gather | Gatherv if !self.faces_root(me) => Sizes::default(),
            Reduce | Allreduce | Scan | Exscan | Gather | Gatherv | Allgather | Allgatherv => {
                Sizes::even(self.block(me, me))
            }
            ReduceScatter => self.sizes(own.map(|to| self.block(me, to))),
            Scatter | Scatterv if !is_root => Sizes::default(),
            Scatter | Scatterv | Alltoall | Alltoallv => {
                self.sizes(other.map(|to| self.block(me, to)))
            }
            _ => Sizes::default(),
        }
    }

    fn output(&self, me: u32) -> Sizes {
        match self.collective {
            Bcast if me == self.root || self.faces_root(me) => Sizes::even(self.bytes),
            Reduce | Gather | Gatherv if me != self.root => Sizes::default(),
            Scatter | Scatterv if !self.faces_root(me) => Sizes::default(),
            Reduce | Allreduce | Scan | Exscan | ReduceScatter | Scatter | Scatterv => {
                Sizes::even(self.block(me, me))
            }
            Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv => {
                self.sizes(self.sides(me)[1].clone().map(|from| self.block(from, me)))
            }
            _ => Sizes::default(),
        }
    }

    pub(crate) fn shape(&self, me: u32) -> Shape {
        let Self { collective, commutative, .. } = *self;
        let root = match self.remote {
            _ if !collective.is_rooted() => Root::Rank(0),
            Some(_) if me == self.root => Root::Here,
            Some(_) if !self.faces_root(me) => Root::Beside,
            _ => Root::Rank(self.root),
        };
        let in_place =
            self.in_place && collective != Bcast && (me == self.root || !collective.is_rooted());
        let (input, output) = match collective {
            Bcast => (Sizes::default(), self.output(me)),
            _ if !in_place => (self.input(me), self.output(me)),
            Scatter | Scatterv => (self.input(me), Sizes::default()),
            ReduceScatter => (Sizes::default(), self.input(me)),
            _ => (Sizes::default(), self.output(me)),
        };
        Shape { collective, root, in_place, commutative, unit: 1, input, output }
    }

    /// Where a process's input starts in its output, if it is there.
    pub(crate) fn input_in_output(&self, me: u32) -> Option<usize> {
        match self.collective {
            Bcast => (me == self.root).then_some(0),
            Scatter | Scatterv => None,
            _ if !self.shape(me).in_place => None,
            Gather | Gatherv | Allgather | Allgatherv => {
                Some((0..me).map(|from| self.block(from, me)).sum())
            }
            _ => Some(0),
        }
    }

    /// What a process's output must start with. `inputs` has every process's [`Self::input`].
    pub(crate) fn expected(&self, me: u32, inputs: &[Sizes]) -> Vec<Expected> {
        let ([own, other], rank) = (self.sides(me), me - self.sides(me)[0].start);
        let len = self.output(me).len;
        let start_of_our_block = |from: u32| match (&inputs[from as usize].ends[..], rank as usize)
        {
            ([], rank) => rank * self.bytes,
            (_, 0) => 0,
            (ends, rank) => ends[rank - 1],
        };
        let from_each = |offset: &dyn Fn(u32) -> usize| {
            let block = |from| Expected {
                len: self.block(from, me),
                sources: from..from + 1,
                offset: offset(from),
            };
            other.clone().map(block).collect()
        };
        let one = |sources, offset| vec![Expected { len, sources, offset }];
        let root = self.root..self.root + 1;
        match self.collective {
            _ if len == 0 => Vec::new(),
            Bcast => one(root, 0),
            Reduce | Allreduce => one(other.clone(), 0),
            ReduceScatter => one(other.clone(), start_of_our_block(own.start)),
            Scan => one(0..me + 1, 0),
            Exscan if me > 0 => one(0..me, 0),
            Scatter | Scatterv if !self.shape(me).in_place => {
                one(root, start_of_our_block(self.root))
            }
            Gather | Gatherv | Allgather | Allgatherv => from_each(&|_| 0),
            Alltoall | Alltoallv => from_each(&start_of_our_block),
            _ => Vec::new(),
        }
    }
}

/// Here both ends of a block agree on its length, so it is known what each step on a cell does.
fn without_cells(mut schedule: Schedule) -> Schedule {
    let inside = |cell: Span, data: Span| cell.part(1, data.len);
    let mut unused = None;
    let resolve = |step| match step {
        Step::Wrap { data, cell } => {
            data.fits_in(cell).then(|| Step::Copy { from: data, to: inside(cell, data) })
        }
        Step::Unwrap { cell, data, slot, .. } if data.fits_in(cell) => {
            unused = Some(slot);
            Some(Step::Copy { from: inside(cell, data), to: data })
        }
        Step::Unwrap { from, data, slot, .. } => Some(Step::Receive { from, data, slot }),
        Step::Wait(slot) if unused.take() == Some(slot) => None,
        other => Some(other),
    };
    schedule.steps = schedule.steps.into_iter().filter_map(resolve).collect();
    schedule
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, group, root, bytes, in_place, commutative, .. } = self;
        write!(f, "{collective} of {bytes} bytes on {} ranks", group.ranks())?;
        if let Some(remote) = &self.remote {
            write!(f, " facing {}", remote.ranks())?;
        }
        write!(
            f,
            ", {} nodes, root {root}, in place: {in_place}, commutative: {commutative}",
            group.nodes()
        )
    }
}
