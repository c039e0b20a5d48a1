//! Blocking collectives within a node, through shared memory and past the matching of messages.
//!
//! A communicator gets its [`Arena`] once it has shown that it is worth one. Until then, or if any
//! of the node's ranks cannot have it, its calls go by schedule.

mod arena;
mod operations;
mod waiting;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_datatype::Buffer;
use ferrule_engine::{Pattern, Segment, SendMode};

use self::arena::{Arena, TRAY_BYTES};
use self::operations::Reduction;
use self::waiting::Waiter;
use crate::error::Result;
use crate::run::{Channel, Cursor};
use crate::schedule::Schedule;
use crate::{Call, Collective, Root, Seat, Shape};

/// Setting up an arena takes about as long as this many short calls.
const CALLS_BEFORE_ARENA: u32 = 16;

/// For one process. A million communicators must not take a million mappings.
const MOST_ARENAS: usize = 256;

static ARENAS: AtomicUsize = AtomicUsize::new(0);

/// One of the process's arenas.
pub struct Permit;

impl Permit {
    fn take() -> Option<Self> {
        let one_more = |count| (count < MOST_ARENAS).then_some(count + 1);
        ARENAS.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        ARENAS.fetch_sub(1, Relaxed);
    }
}

/// Whether so many ranks of a node can do such a call in an arena.
pub fn can_do(shape: &Shape, ranks: u32) -> bool {
    (2..=TRAY_BYTES).contains(&(ranks as usize)) && shape.unit <= TRAY_BYTES
}

/// A communicator's use of shared memory. All its ranks on a node are in the same state.
pub enum Sharing {
    Counting(u32),
    Open { arena: Box<Arena>, _permit: Permit },
    Refused,
}

impl Sharing {
    pub const NEW: Self = Self::Counting(0);

    /// The arena to do `call` in, if there is one by now.
    #[inline(always)]
    pub fn arena_for<'a>(
        &mut self,
        call: &Call,
        place: impl FnOnce() -> (Channel, Seat<'a>),
    ) -> Result<Option<&mut Arena>> {
        if let Self::Counting(calls) = self {
            *calls += 1;
            // An arena reduces in its own order, which must not change from one call to the next.
            let rounds = call.reducer.as_ref().is_some_and(|reducer| !reducer.is_exact());
            if rounds || *calls > CALLS_BEFORE_ARENA {
                let (channel, seat) = place();
                *self = Self::Refused;
                *self = Self::open(&channel, seat)?;
            }
        }
        Ok(if let Self::Open { arena, .. } = self { Some(arena) } else { None })
    }

    /// The node's first rank passes a segment around, and tells all whether all have it.
    #[cold]
    fn open(channel: &Channel, Seat { rank, placement, .. }: Seat) -> Result<Self> {
        let Channel { engine, local: context, tag, .. } = *channel;
        let ranks = placement.residents(placement.node_of(rank));
        let (size, permit) = (ranks.len() as u32, Permit::take());
        let (first, others) = (ranks[0], &ranks[1..]);
        let segment = if rank == first {
            let created = permit.as_ref().map(|_| Segment::create(Arena::bytes_for(size)));
            let mut segment = created.and_then(std::io::Result::ok);
            for &other in others {
                engine.send_segment(context, other, tag, segment.as_ref())?;
            }
            let all = others
                .iter()
                .try_fold(true, |all, &other| hear(channel, other).map(|has| all & has))?;
            others.iter().try_for_each(|&other| tell(channel, other, all))?;
            segment.iter_mut().for_each(Segment::close_descriptor);
            segment.filter(|_| all)
        } else {
            // If the first rank is lost, that shows again below.
            let segment = engine.receive_segment(context, first, tag).ok().flatten();
            tell(channel, first, segment.is_some() && permit.is_some())?;
            if hear(channel, first)? { segment } else { None }
        };
        let Some((segment, _permit)) = segment.zip(permit) else { return Ok(Self::Refused) };
        let rank = placement.local_rank(rank);
        // SAFETY: the arena passes zeroed room for the beds, and keeps it mapped for its waiter.
        let waiter =
            |dormitory| unsafe { Waiter::new((engine, context, tag), rank, ranks, dormitory) };
        Ok(Self::Open { arena: Box::new(Arena::new(segment, waiter, rank, size)), _permit })
    }
}

/// Yes is one byte, and no is none.
fn tell(channel: &Channel, rank: u32, yes: bool) -> Result<()> {
    let mut byte = 0;
    // SAFETY: the byte outlives the blocking send.
    let answer = unsafe { Buffer::contiguous(&raw mut byte, yes.into()) };
    Ok(channel.engine.send(channel.local, rank, channel.tag, answer, SendMode::Standard)?)
}

fn hear(channel: &Channel, rank: u32) -> Result<bool> {
    let (mut byte, pattern) = (0, Pattern { source: Some(rank), tag: Some(channel.tag) });
    // SAFETY: the byte outlives the blocking receive.
    let answer = unsafe { Buffer::contiguous(&raw mut byte, 1) };
    Ok(channel.engine.receive(channel.local, pattern, answer).into_result()?.len == 1)
}

#[inline(always)]
fn reduction(call: &Call, root: Option<u32>) -> Reduction<'_> {
    let (reducer, output, in_place) = (call.reducer(), call.output.whole(), call.in_place);
    Reduction {
        reducer,
        input: if in_place { output } else { call.input.whole() },
        output,
        in_place,
        root,
    }
}

impl Arena {
    /// A call on a communicator that is all on this node.
    #[inline(always)]
    pub fn run(&mut self, call: &Call) -> Result<()> {
        let root = if let Root::Rank(root) = call.root { root } else { 0 };
        let (input, output) = ((!call.in_place).then(|| call.input.whole()), call.output.whole());
        let result = match call.collective {
            Collective::Barrier => self.barrier(),
            Collective::Bcast => self.bcast(root, output),
            Collective::Reduce | Collective::Allreduce => {
                self.reduce(&reduction(call, call.collective.is_rooted().then_some(root)))
            }
            Collective::Allgather => self.allgather(input, output),
            Collective::Alltoall => self.alltoall(input, output),
            other => unreachable!("no table has `shared` for {other}"),
        };
        self.leave()?;
        result
    }

    /// This node's part in a barrier, broadcast or allreduce in two levels. `between` is the
    /// schedule of the level of the leaders, and `leader` is ours.
    pub fn run_in_levels(
        &mut self,
        call: &Call,
        channel: &Channel,
        between: &Schedule,
        leader: u32,
    ) -> Result<()> {
        let inwards = match call.collective {
            Collective::Barrier => self.arrive(leader),
            Collective::Allreduce => self.reduce(&reduction(call, Some(leader))),
            _ => Ok(()),
        };
        self.leave()?;
        let across = Cursor::run(channel, between, call);
        let outwards = self.bcast(leader, call.output.whole());
        self.leave()?;
        inwards.and(across).and(outwards)
    }
}
