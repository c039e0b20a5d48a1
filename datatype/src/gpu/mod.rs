//! Buffers in a GPU's memory, which the CPU must not touch.
//!
//! Packing and copying cannot fail for other buffers, so they report nothing. A failure stays with
//! the buffer and its parts, and whoever ends the operation asks for it.

mod copy;
mod pipeline;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ferrule_cuda::kernels::Direction;
use ferrule_cuda::{Allocation, Context, Error, Queue, Result};
use parking_lot::Mutex;

pub(crate) use self::copy::copy;
use self::pipeline::Pipeline;
use crate::Plan;

/// What a buffer and its parts share.
#[derive(Debug)]
pub struct GpuMemory {
    /// That of the first byte.
    allocation: Allocation,
    /// `None` if the bytes are consecutive.
    plan: Option<Arc<Plan>>,
    /// All the data is in that allocation. Otherwise only the driver's copies may touch it, since
    /// they check each address, where a kernel's fault would end the program's context.
    is_within: bool,
    failure: Arc<OnceLock<Error>>,
    pipeline: Option<Mutex<Pipeline>>,
}

impl GpuMemory {
    /// `span` holds all the data.
    pub(crate) fn new(
        allocation: Allocation,
        plan: Option<Arc<Plan>>,
        span: &Range<usize>,
    ) -> Self {
        let is_within = allocation.contains(span);
        Self { allocation, plan, is_within, failure: Arc::default(), pipeline: None }
    }

    /// The same memory, for packed bytes up to `end` that are used in order.
    pub(crate) fn pipelined(&self, end: usize) -> Self {
        Self {
            allocation: self.allocation.clone(),
            plan: self.plan.clone(),
            is_within: self.is_within,
            failure: self.failure.clone(),
            pipeline: Some(Mutex::new(Pipeline::new(end))),
        }
    }
}

/// Some packed bytes of a buffer on a GPU.
#[derive(Clone, Copy)]
pub struct OnGpu<'a> {
    pub(crate) memory: &'a GpuMemory,
    pub(crate) address: usize,
    pub(crate) skipped: usize,
    pub(crate) len: usize,
}

impl<'a> OnGpu<'a> {
    pub fn allocation(self) -> &'a Allocation {
        &self.memory.allocation
    }

    pub fn context(self) -> &'static Context {
        self.memory.allocation.context
    }

    pub(crate) fn plan(self) -> Option<&'a Arc<Plan>> {
        self.memory.plan.as_ref()
    }

    /// The address of the first byte, if the memory is the packed form already.
    pub fn first(self) -> Option<usize> {
        self.memory.plan.is_none().then_some(self.address + self.skipped)
    }

    /// As [`Self::first`], if the bytes are all in its allocation.
    pub fn first_in_allocation(self) -> Option<usize> {
        self.first().filter(|&first| self.allocation().contains(&(first..first + self.len)))
    }

    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "range outside the buffer");
        Self { skipped: self.skipped + range.start, len: range.len(), ..self }
    }

    /// The first failure of any work on the buffer.
    pub fn check(self) -> Result<()> {
        self.memory.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Keeps a failure for [`Self::check`].
    pub fn note(self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.memory.failure.get_or_init(|| error);
        }
    }

    /// Starts to copy all its bytes to their packed form, or from it. `queue` is of its context.
    ///
    /// # Safety
    ///
    /// Until the work is done, `packed` is valid for as many bytes, and nothing else uses them. Unless
    /// the buffer is consecutive, the context's kernels can reach them.
    pub unsafe fn start(
        self,
        queue: &mut Queue,
        direction: Direction,
        packed: usize,
    ) -> Result<()> {
        let Self { memory, address, skipped, len } = self;
        let copy = |queue: &mut Queue, ours, packed, len| {
            let (from, to) =
                if direction == Direction::Pack { (ours, packed) } else { (packed, ours) };
            // SAFETY: the buffer's maker vouched for one side, and the caller for the other.
            unsafe { queue.copy(from, to, len) }
        };
        let plan = match &memory.plan {
            _ if len == 0 => return Ok(()),
            None => return copy(queue, address + skipped, packed, len),
            Some(plan) => plan,
        };
        if memory.is_within
            && let Some(packer) =
                queue.packer(direction, (plan.table(), address), (skipped, len), packed)
        {
            // SAFETY: as above.
            return unsafe { queue.pack(packer) };
        }
        let (mut next, mut outcome) = (packed, Ok(()));
        plan.for_each_run(skipped, len, |at, len| {
            if outcome.is_ok() {
                outcome = copy(queue, address.wrapping_add_signed(at), next, len);
            }
            next += len;
        });
        outcome
    }

    /// Has the bytes ready for a pack that follows, which then cannot fail.
    pub fn prefetch(self) -> Result<()> {
        if let Some(pipeline) = &self.memory.pipeline {
            self.note(pipeline.lock().fetch(self));
        }
        self.check()
    }

    /// Waits for what is still under way, and then checks.
    pub fn finish(self) -> Result<()> {
        if let Some(pipeline) = &self.memory.pipeline {
            self.note(pipeline.lock().drain(self));
        }
        self.check()
    }

    #[inline(never)]
    pub(crate) fn pack(self, out: &mut [u8]) {
        self.note(match &self.memory.pipeline {
            Some(pipeline) => pipeline.lock().pack(self, out),
            None => copy::to_host(self, out),
        });
    }

    #[inline(never)]
    pub(crate) fn unpack(self, bytes: &[u8]) {
        self.note(match &self.memory.pipeline {
            Some(pipeline) => pipeline.lock().unpack(self, bytes),
            None => copy::from_host(bytes, self),
        });
    }
}
