//! The state of the modelled node: bytes, flags, vector clocks, and who sleeps.
//!
//! The steps are ordinary code, which cannot be suspended. So when a rank's turn ends, its remaining
//! events do nothing. In its next turn the call runs again from its start, and the events that have
//! happened already only return what they returned before.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use fastrand::Rng;
use ferrule_collectives::shared::{Extent, Limits};

/// Stands for a byte. It is a digest of where the byte came from, and of how it was combined.
pub type Symbol = u64;

pub fn symbol(origin: impl Hash) -> Symbol {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(origin)
}

/// It neither commutes nor associates.
pub fn combined(left: Symbol, right: Symbol) -> Symbol {
    symbol([left, right])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// These two are the acting rank's own.
    Input,
    Output,
    Payload {
        rank: u32,
        slot: usize,
    },
    CallSize {
        rank: u32,
        slot: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Span {
    place: Place,
    start: usize,
    len: usize,
}

impl Span {
    pub fn new(place: Place, len: usize) -> Self {
        Self { place, start: 0, len }
    }
}

impl Extent for Span {
    const EMPTY: Self = Self { place: Place::Input, start: 0, len: 0 };

    fn len(&self) -> usize {
        self.len
    }

    fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len, "a part reaches outside its buffer");
        Self { start: self.start + offset, len, ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flag {
    Posted(usize),
    Finished,
}

/// For each rank, its last event that is known to have happened.
type Clock = Vec<u32>;

/// A byte of shared memory.
#[derive(Default)]
struct Byte {
    value: Symbol,
    /// Who wrote it, and that rank's time then, or zero.
    writer: u32,
    written: u32,
    /// The readers since, and their times.
    reads: Vec<(u32, u32)>,
}

#[derive(Default)]
struct Rank {
    clock: Clock,
    /// Every value that a flag has had, with the clock at its store.
    flags: HashMap<Flag, Vec<(u64, Clock)>>,
    /// The rank and flag that it sleeps for, and how many stores that flag had by then.
    awaits: Option<(u32, Flag, usize)>,
    /// Its time at the start of each call.
    entered: Vec<u32>,
    /// The input and output, while it is in a call.
    buffers: Option<[Vec<Symbol>; 2]>,
    /// What the events of that call have returned.
    log: Vec<u64>,
}

#[derive(Default)]
struct Turn {
    /// How many events of the call have been run or replayed.
    position: usize,
    budget: usize,
    is_over: bool,
    fault: Option<String>,
}

pub struct Node {
    limits: Limits,
    ranks: Vec<Rank>,
    bytes: HashMap<(Place, usize), Byte>,
    turn: Turn,
    rng: Rng,
}

impl Node {
    pub fn new(ranks: u32, limits: Limits, seed: u64) -> Self {
        let rank = |_| Rank { clock: vec![0; ranks as usize], ..Rank::default() };
        let (ranks, rng) = ((0..ranks).map(rank).collect(), Rng::with_seed(!seed));
        Self { limits, ranks, bytes: HashMap::new(), turn: Turn::default(), rng }
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn is_awake(&self, rank: u32) -> bool {
        self.ranks[rank as usize].awaits.is_none()
    }

    pub fn describe_wait(&self, rank: u32) -> String {
        let Rank { awaits, entered, .. } = &self.ranks[rank as usize];
        let (other, flag, _) = awaits.expect("the rank sleeps");
        format!("rank {rank} sleeps in call {} for {flag:?} of rank {other}", entered.len() - 1)
    }

    /// Starts a turn, and with `buffers` a call if the rank is in none. Returns their lengths.
    pub fn resume(
        &mut self,
        rank: u32,
        budget: usize,
        buffers: impl FnOnce() -> [Vec<Symbol>; 2],
    ) -> [usize; 2] {
        self.turn = Turn { budget, ..Turn::default() };
        let us = &mut self.ranks[rank as usize];
        let buffers = us.buffers.get_or_insert_with(|| {
            us.entered.push(us.clock[rank as usize] + 1);
            buffers()
        });
        buffers.each_ref().map(Vec::len)
    }

    /// Returns the output if the call is over.
    pub fn end_turn(&mut self, rank: u32, budget: &mut usize) -> Result<Option<Vec<Symbol>>> {
        *budget = self.turn.budget;
        if let Some(fault) = self.turn.fault.take() {
            bail!(fault);
        }
        if self.turn.is_over {
            return Ok(None);
        }
        let us = &mut self.ranks[rank as usize];
        us.log.clear();
        Ok(us.buffers.take().map(|[_, output]| output))
    }

    /// Runs or replays an event. `None`, from `event` too, means that the turn is over.
    pub fn event(
        &mut self,
        rank: u32,
        event: impl FnOnce(&mut Self) -> Option<u64>,
    ) -> Option<u64> {
        let us = &mut self.ranks[rank as usize];
        self.turn.position += 1;
        if let Some(&result) = us.log.get(self.turn.position - 1) {
            return Some(result);
        }
        let mut result = None;
        if !self.turn.is_over && self.turn.budget > 0 {
            self.turn.budget -= 1;
            us.clock[rank as usize] += 1;
            result = event(self);
        }
        self.ranks[rank as usize].log.extend(result);
        self.turn.is_over = result.is_none();
        result
    }

    pub fn knows_all_entered(&self, rank: u32, call: usize) -> bool {
        let mut ranks = self.ranks.iter().zip(&self.ranks[rank as usize].clock);
        ranks.all(|(other, known)| other.entered.get(call).is_some_and(|time| time <= known))
    }

    pub fn publish(&mut self, rank: u32, flag: Flag, value: u64) {
        let us = &mut self.ranks[rank as usize];
        us.flags.entry(flag).or_default().push((value, us.clock.clone()));
    }

    /// Returns the flag's value if it is `wanted`, and else puts the rank to sleep. A load may be
    /// stale, so it often sees the first wanted value, which synchronises least.
    pub fn observe(
        &mut self,
        rank: u32,
        owner: u32,
        flag: Flag,
        wanted: RangeInclusive<u64>,
    ) -> Option<u64> {
        let stores = self.ranks[owner as usize].flags.get(&flag).map_or(&[][..], Vec::as_slice);
        let mut seen = stores.iter().rev().take_while(|(value, _)| wanted.contains(value));
        let Some((value, clock)) = if self.rng.bool() { seen.next() } else { seen.last() }.cloned()
        else {
            self.ranks[rank as usize].awaits = Some((owner, flag, stores.len()));
            self.wake_sleepers(rank);
            return None;
        };
        let ours = self.ranks[rank as usize].clock.iter_mut();
        ours.zip(clock).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        Some(value)
    }

    /// Wakes those that sleep for a flag of `rank` that it has changed since.
    pub fn wake_sleepers(&mut self, rank: u32) {
        for other in 0..self.ranks.len() {
            if let Some((owner, flag, seen)) = self.ranks[other].awaits
                && owner == rank
                && self.ranks[rank as usize].flags.get(&flag).is_some_and(|all| all.len() > seen)
            {
                self.ranks[other].awaits = None;
            }
        }
    }

    fn report(&mut self, fault: impl FnOnce() -> String) {
        self.turn.fault.get_or_insert_with(fault);
    }

    fn buffers(&mut self, rank: u32) -> &mut [Vec<Symbol>; 2] {
        self.ranks[rank as usize].buffers.as_mut().expect("the rank is in a call")
    }

    pub fn read(&mut self, rank: u32, place: Place, offset: usize) -> Symbol {
        match place {
            Place::Input => return self.buffers(rank)[0][offset],
            Place::Output => return self.buffers(rank)[1][offset],
            Place::Payload { .. } | Place::CallSize { .. } => {}
        }
        let clock = &self.ranks[rank as usize].clock;
        let byte = self.bytes.entry((place, offset)).or_default();
        byte.reads.push((rank, clock[rank as usize]));
        let value = byte.value;
        if byte.written > clock[byte.writer as usize] {
            self.report(|| format!("{place:?} may be overwritten before this rank reads it"));
        }
        value
    }

    pub fn write(&mut self, rank: u32, place: Place, offset: usize, value: Symbol) {
        match place {
            Place::Output => return self.buffers(rank)[1][offset] = value,
            Place::Payload { .. } => {}
            Place::CallSize { rank: owner, .. } if owner == rank => {}
            _ => return self.report(|| format!("it writes to {place:?}, which it may only read")),
        }
        let clock = &self.ranks[rank as usize].clock;
        let new = Byte { value, writer: rank, written: clock[rank as usize], reads: Vec::new() };
        let old = self.bytes.insert((place, offset), new).unwrap_or_default();
        let mut uses = old.reads.into_iter().chain([(old.writer, old.written)]);
        if let Some((user, _)) = uses.find(|&(user, time)| time > clock[user as usize]) {
            self.report(|| format!("{place:?} may be overwritten before rank {user} has used it"));
        }
    }

    pub fn copy(&mut self, rank: u32, from: &Span, to: &Span) {
        for offset in 0..from.len.min(to.len) {
            let value = self.read(rank, from.place, from.start + offset);
            self.write(rank, to.place, to.start + offset, value);
        }
    }

    pub fn combine(&mut self, rank: u32, unit: usize, left: &Span, right: &Span, into: &Span) {
        if !into.len.is_multiple_of(unit) || left.len.min(right.len) < into.len {
            return self.report(|| "a reduction splits an element, or lacks an operand".into());
        }
        for offset in 0..into.len {
            let [left, right] =
                [left, right].map(|it| self.read(rank, it.place, it.start + offset));
            self.write(rank, into.place, into.start + offset, combined(left, right));
        }
    }
}
