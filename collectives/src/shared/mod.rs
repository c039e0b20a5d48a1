//! Blocking collectives within a node, through shared memory and past the matching of messages.
//!
//! A communicator gets its segment once it has shown that it is worth one. Until then, or if any
//! of the node's ranks cannot have it, its calls go by schedule.

mod memory;
mod operations;
mod segment;
mod steps;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_engine::node::NodeGroup;

pub use self::memory::{Extent, Limits, Memory};
pub use self::operations::Arguments;
use self::segment::SegmentMemory;
pub use self::segment::limits_for;
pub use self::steps::{Step, Steps};
use crate::error::Result;
use crate::run::{Channel, Cursor};
use crate::schedule::Schedule;
use crate::{Call, Root, Seat, Shape};

/// Setting up a segment takes about as long as this many short calls.
const CALLS_BEFORE_SEGMENT: u32 = 16;

/// For one process. A million communicators must not take a million mappings.
const MOST_SEGMENTS: usize = 256;

static SEGMENTS: AtomicUsize = AtomicUsize::new(0);

pub(crate) type NodeSteps = Steps<SegmentMemory>;

/// One of the process's segments.
pub(crate) struct Permit;

impl Permit {
    fn take() -> Option<Self> {
        let one_more = |count| (count < MOST_SEGMENTS).then_some(count + 1);
        SEGMENTS.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        SEGMENTS.fetch_sub(1, Relaxed);
    }
}

/// Whether so many ranks of a node can do such a call in shared memory.
pub(crate) fn can_do(shape: &Shape, ranks: u32) -> bool {
    let Limits { payload, .. } = limits_for(ranks);
    (2..=payload).contains(&(ranks as usize)) && shape.unit <= payload
}

/// A communicator's use of shared memory. All its ranks on a node are in the same state.
pub(crate) enum Sharing {
    Counting(u32),
    Open { steps: Box<Steps<SegmentMemory>>, _permit: Permit },
    Refused,
}

impl Sharing {
    pub const NEW: Self = Self::Counting(0);

    /// The memory to do `call` in, if there is one by now.
    #[inline(always)]
    pub fn steps_for<'a>(
        &mut self,
        call: &Call,
        place: impl FnOnce() -> (Channel, Seat<'a>),
    ) -> Result<Option<&mut Steps<SegmentMemory>>> {
        if let Self::Counting(calls) = self {
            *calls += 1;
            // Shared memory reduces in its own order, which must not change from one call to the next.
            let rounds = call.reducer.as_ref().is_some_and(|reducer| !reducer.is_exact());
            if rounds || *calls > CALLS_BEFORE_SEGMENT {
                let (channel, seat) = place();
                *self = Self::Refused;
                *self = Self::open(&channel, seat)?;
            }
        }
        Ok(if let Self::Open { steps, .. } = self { Some(steps) } else { None })
    }

    #[cold]
    fn open(channel: &Channel, Seat { rank, placement, .. }: Seat) -> Result<Self> {
        let Channel { engine, local: context, tag, .. } = *channel;
        let (ranks, member) =
            (placement.residents(placement.node_of(rank)), placement.local_rank(rank));
        let (group, permit) = (NodeGroup { engine, context, tag, ranks, member }, Permit::take());
        Ok(match SegmentMemory::open(&group, permit.is_some())?.zip(permit) {
            Some((memory, _permit)) => {
                let mut steps = Box::new(Steps::new(memory));
                let has_no_driver = steps.vote(!ferrule_cuda::is_supported())?;
                steps.memory_mut().set_has_drivers(!has_no_driver);
                if !steps.vote(!engine.is_oversubscribed())? {
                    steps.memory_mut().adapt_to_shared_cores();
                }
                Self::Open { steps, _permit }
            }
            None => Self::Refused,
        })
    }
}

#[inline(always)]
fn arguments(call: &Call, root: u32) -> Arguments<'_, SegmentMemory> {
    let Call { collective, in_place, ref input, ref output, ref reducer, .. } = *call;
    Arguments { collective, root, in_place, input: input.whole(), output: output.whole(), reducer }
}

impl Steps<SegmentMemory> {
    /// A call on a communicator that is all on this node.
    #[inline(always)]
    pub(crate) fn run(&mut self, call: &Call) -> Result<()> {
        self.perform(&arguments(call, if let Root::Rank(root) = call.root { root } else { 0 }))
    }

    /// `between` is the schedule of the level of the leaders, and `leader` is ours.
    pub(crate) fn run_in_levels(
        &mut self,
        call: &Call,
        channel: &Channel,
        between: &Schedule,
        leader: u32,
    ) -> Result<()> {
        self.perform_in_levels(&arguments(call, leader), || Cursor::run(channel, between, call))
    }
}
