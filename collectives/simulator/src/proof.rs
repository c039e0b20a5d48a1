//! The checker. Each byte of memory holds a symbol: which input byte, of which processes.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use ferrule_collectives::schedule::{Schedule, Space, Span, Step};
use ferrule_collectives::{Collective, Shape, Tuning};

use crate::Scenario;
use crate::execution::{End, Observer, execute};

/// Proves that the schedules cannot deadlock, that no step touches what an open transfer may
/// change, and that each output has each of its inputs exactly once: in rank order unless the
/// operation is commutative, and in an allreduce grouped alike on every rank. In a barrier, nobody
/// leaves before all have come.
pub fn check(scenario: &Scenario, tuning: &Tuning) -> Result<()> {
    check_schedules(scenario, |process| scenario.schedule(process, tuning))
}

/// As [`check`], for schedules from anywhere.
pub fn check_schedules(scenario: &Scenario, schedule: impl Fn(u32) -> Schedule) -> Result<()> {
    let result = if scenario.collective == Collective::Barrier {
        let mut knowledge = Knowledge { processes: scenario.processes(), ranks: Vec::new() };
        execute(scenario, schedule, &mut knowledge).and_then(|()| knowledge.verify())
    } else {
        let mut symbols = Symbols { scenario, memories: Vec::new(), sets: Sets::default() };
        execute(scenario, schedule, &mut symbols).and_then(|()| symbols.verify())
    };
    result.with_context(|| scenario.to_string())
}

/// `count` processes from `first` on, around the ring. With a count of 0, `first` names a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sources {
    first: u32,
    count: u32,
}

/// The sets of processes that are no run, each sorted.
#[derive(Default)]
struct Sets {
    sets: Vec<Vec<u32>>,
    /// Neighbouring bytes nearly always join the same two.
    last_union: Option<[Sources; 3]>,
}

impl Sets {
    fn members(&self, Sources { first, count }: Sources, n: u32) -> Vec<u32> {
        match count {
            0 => self.sets[first as usize].clone(),
            _ => (first..first + count).map(|process| process % n).collect(),
        }
    }

    fn union(&mut self, a: Sources, b: Sources, n: u32, commutative: bool) -> Result<Sources> {
        let count = a.count + b.count;
        let are_runs = a.count > 0 && b.count > 0 && count <= n;
        let run = |first| Sources { first: if count == n { 0 } else { first }, count };
        match self.last_union {
            _ if are_runs && a.first + a.count == b.first && !commutative => {
                return Ok(run(a.first));
            }
            _ if !commutative => bail!("{a:?} and then {b:?} are not in rank order"),
            _ if are_runs && (a.first + a.count) % n == b.first => return Ok(run(a.first)),
            _ if are_runs && (b.first + b.count) % n == a.first => return Ok(run(b.first)),
            Some([left, right, union]) if (left, right) == (a, b) => return Ok(union),
            _ => {}
        }
        let mut members = [self.members(a, n), self.members(b, n)].concat();
        members.sort();
        if let Some(twice) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!("the input of process {} is counted twice", twice[0]);
        }
        let (first, count) = (members[0], members.len() as u32);
        let union = if members.last() == Some(&(first + count - 1)) {
            Sources { first, count }
        } else {
            self.sets.push(members);
            Sources { first: self.sets.len() as u32 - 1, count: 0 }
        };
        self.last_union = Some([a, b, union]);
        Ok(union)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Symbol {
    offset: u32,
    sources: Sources,
    /// A hash of how the operands were ordered and grouped.
    grouping: u32,
}

impl Symbol {
    const UNDEFINED: Self = Self::input(0, u32::MAX as usize);

    const fn input(process: u32, offset: usize) -> Self {
        Self {
            offset: offset as u32,
            sources: Sources { first: process, count: 1 },
            grouping: process,
        }
    }
}

struct Memory {
    shape: Shape,
    output: Vec<Symbol>,
    scratch: Vec<Symbol>,
    /// Each open transfer's slot and data, and whether it writes.
    open: Vec<(u32, Span, bool)>,
}

struct Symbols<'a> {
    scenario: &'a Scenario,
    memories: Vec<Memory>,
    sets: Sets,
}

impl Symbols<'_> {
    fn read(&self, process: u32, span: Span, index: usize) -> Result<Symbol> {
        let (memory, at) = (&self.memories[process as usize], span.start + index);
        let symbol = match span.space {
            Space::Input => Symbol::input(process, at),
            Space::Output => memory.output[at],
            Space::Scratch => memory.scratch[at],
        };
        // The rest of a cell travels with its data.
        let has_cells = matches!(
            self.scenario.collective,
            Collective::Gatherv | Collective::Scatterv | Collective::Alltoallv
        );
        ensure!(
            symbol != Symbol::UNDEFINED || has_cells && span.space == Space::Scratch,
            "process {process} reads {span:?} before it is written"
        );
        Ok(symbol)
    }

    fn write(&mut self, process: u32, span: Span, index: usize, symbol: Symbol) {
        let Memory { output, scratch, .. } = &mut self.memories[process as usize];
        let space = if span.space == Space::Output { output } else { scratch };
        space[span.start + index] = symbol;
    }

    fn copy(&mut self, (source, from): (u32, Span), (target, to): (u32, Span)) -> Result<()> {
        for index in 0..from.len {
            self.write(target, to, index, self.read(source, from, index)?);
        }
        Ok(())
    }

    /// Whether the process may use the span now.
    fn admit(&self, process: u32, span: Span, writes: bool) -> Result<()> {
        let Memory { shape, scratch, open, .. } = &self.memories[process as usize];
        let (len, ends) = match span.space {
            Space::Input => (shape.input.len, &shape.input.ends[..]),
            Space::Output => (shape.output.len, &shape.output.ends[..]),
            Space::Scratch => (scratch.len(), &[][..]),
        };
        let Range { start, end } = span.range();
        let block_end = ends.get(ends.partition_point(|&end| end <= start)).unwrap_or(&len);
        let limit = if shape.collective == Collective::ReduceScatter { len } else { *block_end };
        ensure!(end <= limit, "{span:?} reaches past its buffer or block");
        let is_bcast_root = shape.collective == Collective::Bcast && process == self.scenario.root;
        ensure!(!writes || span.space != Space::Input && !is_bcast_root, "{span:?} is read-only");
        let conflict = open
            .iter()
            .find(|(_, data, is_written)| (writes || *is_written) && data.overlaps(span));
        ensure!(conflict.is_none(), "{span:?} is in use by a transfer");
        Ok(())
    }

    fn reduce(&mut self, process: u32, [left, right, into]: [Span; 3]) -> Result<()> {
        let fits =
            |operand: Span| operand.len == into.len && (operand == into || !operand.overlaps(into));
        ensure!(fits(left) && fits(right), "{left:?} and {right:?} do not fit {into:?}");
        let (n, commutative) = (self.scenario.processes(), self.scenario.commutative);
        for index in 0..into.len {
            let (a, b) = (self.read(process, left, index)?, self.read(process, right, index)?);
            ensure!(a.offset == b.offset, "bytes {} and {} are combined", a.offset, b.offset);
            let sources = self.sets.union(a.sources, b.sources, n, commutative)?;
            let grouping = (a.grouping.rotate_left(13) ^ !b.grouping).wrapping_mul(0x9e37_79b9);
            self.write(process, into, index, Symbol { offset: a.offset, sources, grouping });
        }
        Ok(())
    }

    fn verify(&self) -> Result<()> {
        let (scenario, n) = (self.scenario, self.scenario.processes());
        let inputs = Vec::from_iter((0..n).map(|process| scenario.input(process)));
        for (memory, process) in self.memories.iter().zip(0..) {
            let mut output = memory.output.iter().enumerate();
            for expected in scenario.expected(process, &inputs) {
                let sources =
                    Sources { first: expected.sources.start, count: expected.sources.len() as u32 };
                for (offset, (at, found)) in
                    (expected.offset..expected.offset + expected.len).zip(&mut output)
                {
                    ensure!(
                        (found.offset as usize, found.sources) == (offset, sources),
                        "byte {at} of process {process} is {found:?}, not byte {offset} of {sources:?}"
                    );
                }
            }
            if scenario.collective == Collective::Allreduce {
                let first =
                    if process < scenario.group.ranks() { 0 } else { scenario.group.ranks() };
                let same = memory.output == self.memories[first as usize].output;
                ensure!(same, "processes {first} and {process} may round differently");
            }
        }
        Ok(())
    }
}

impl Observer for Symbols<'_> {
    fn load(&mut self, process: u32, schedule: &Schedule) {
        let shape = self.scenario.shape(process);
        let mut output = vec![Symbol::UNDEFINED; shape.output.len];
        if let Some(start) = self.scenario.input_in_output(process) {
            for offset in 0..self.scenario.input(process).len {
                output[start + offset] = Symbol::input(process, offset);
            }
        }
        let scratch = vec![Symbol::UNDEFINED; schedule.scratch];
        self.memories.push(Memory { shape, output, scratch, open: Vec::new() });
    }

    fn step(&mut self, process: u32, step: Step) -> Result<()> {
        match step {
            Step::Send { data, slot, .. } | Step::Receive { data, slot, .. } => {
                let writes = matches!(step, Step::Receive { .. });
                self.admit(process, data, writes)?;
                self.memories[process as usize].open.push((slot, data, writes));
            }
            Step::Wait(slot) => self.memories[process as usize].open.retain(|open| open.0 != slot),
            Step::Wrap { .. } | Step::Unwrap { .. } => unreachable!("a scenario resolves them"),
            Step::Copy { from, to } => {
                ensure!(from.len == to.len, "{from:?} differs in length from {to:?}");
                self.admit(process, from, false).and(self.admit(process, to, true))?;
                self.copy((process, from), (process, to))?;
            }
            Step::Reduce { left, right, into } => {
                self.admit(process, left, false).and(self.admit(process, right, false))?;
                self.admit(process, into, true)?;
                self.reduce(process, [left, right, into])?;
            }
        }
        Ok(())
    }

    fn transfer(&mut self, send: End, receive: End) -> Result<()> {
        self.copy((send.process, send.data), (receive.process, receive.data))
    }
}

/// For a barrier: whose arrival each process has heard of, as a set of bits.
struct Knowledge {
    processes: u32,
    ranks: Vec<Informed>,
}

struct Informed {
    knows: Vec<u64>,
    /// What the message in each slot tells.
    slots: Vec<Vec<u64>>,
}

impl Knowledge {
    fn verify(&self) -> Result<()> {
        for (rank, process) in self.ranks.iter().zip(0..) {
            let heard: u32 = rank.knows.iter().map(|word| word.count_ones()).sum();
            ensure!(
                heard == self.processes,
                "process {process} can leave when only {heard} have come"
            );
        }
        Ok(())
    }
}

impl Observer for Knowledge {
    fn load(&mut self, process: u32, schedule: &Schedule) {
        let mut knows = vec![0; self.processes.div_ceil(u64::BITS) as usize];
        knows[(process / u64::BITS) as usize] = 1 << (process % u64::BITS);
        self.ranks.push(Informed { knows, slots: vec![Vec::new(); schedule.slots] });
    }

    fn step(&mut self, process: u32, step: Step) -> Result<()> {
        let Informed { knows, slots } = &mut self.ranks[process as usize];
        match step {
            Step::Send { slot, .. } => slots[slot as usize].clone_from(knows),
            Step::Wait(slot) => {
                knows.iter_mut().zip(&slots[slot as usize]).for_each(|(ours, told)| *ours |= told)
            }
            _ => {}
        }
        Ok(())
    }

    fn transfer(&mut self, send: End, receive: End) -> Result<()> {
        let told = std::mem::take(&mut self.ranks[send.process as usize].slots[send.slot as usize]);
        self.ranks[receive.process as usize].slots[receive.slot as usize] = told;
        Ok(())
    }
}
