//! Collectives whose data may be on GPUs.
//!
//! A schedule runs on any memory, so it needs only its scratch on the GPU. A node's shared segment is
//! the host's, and each rank may have another kind of memory. So a short call is copied to the host
//! and back, and before a long one the ranks tell each other whether they all use GPUs.

use ferrule_base::settings::cuda::CUDA_EAGER_LIMIT;
use ferrule_cuda::{Block, Context};
use ferrule_datatype::{Buffer, HostCopy};

use crate::error::Result;
use crate::schedule::{Schedule, Step};
use crate::{Call, Collective, Error, Reducer, Root};

/// From this many bytes for each rank on, messages between GPUs beat the way through the host.
pub const WORTH_A_VOTE: usize = 256 << 10;

/// The temporary memory of a schedule that is to reduce on a GPU stays within about this.
pub const SEGMENT: usize = 16 << 20;

pub struct GpuScratch {
    buffer: Buffer,
    _block: Block,
}

impl GpuScratch {
    /// `None` if the host's memory serves better, or there is no room.
    pub fn new(schedule: &Schedule, call: &Call) -> Option<Box<Self>> {
        let context: &Context = call.on_gpus().next()?.context();
        let has_cells = || {
            schedule.steps.iter().any(|it| matches!(it, Step::Wrap { .. } | Step::Unwrap { .. }))
        };
        let is_long = call.bytes().min(schedule.scratch) > CUDA_EAGER_LIMIT.get().0;
        let suits =
            is_long && call.reducer.as_ref().is_none_or(Reducer::has_gpu_kernel) && !has_cells();
        let block = suits.then(|| context.block(schedule.scratch))??;
        // SAFETY: a cursor uses the buffer only while it owns both.
        let buffer = unsafe { Buffer::of_block(&block, schedule.scratch) };
        Some(Box::new(Self { buffer, _block: block }))
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

/// Runs a call whose blocks are not listed, with host copies in place of what is on a GPU.
pub fn on_host(call: &Call, rank: u32, run: impl FnOnce(&Call) -> Result<()>) -> Result<()> {
    if call.on_gpus().next().is_none() {
        return run(call);
    }
    let originals = [call.input.whole(), call.output.whole()];
    let [input, output] = originals.map(|it| HostCopy::of(it).map_err(Error::OutOfMemory));
    let copies = [input?, output?];
    let is_source = call.collective == Collective::Bcast && call.root == Root::Rank(rank);
    // A rank whose GPU has failed still takes part, so that no other is left waiting.
    let read = &copies[..if call.in_place || is_source { 2 } else { 1 }];
    let loaded = read.iter().flatten().try_for_each(HostCopy::load);
    let [input, output] = [0, 1].map(|index| {
        // SAFETY: the copies outlive the call.
        let twin = copies[index].as_ref().map(|copy| unsafe { copy.buffer() });
        twin.unwrap_or_else(|| originals[index].clone()).into()
    });
    run(&Call { input, output, reducer: call.reducer.clone(), ..*call })?;
    loaded?;
    Ok(copies[1].iter().filter(|_| !is_source).try_for_each(|copy| copy.store(usize::MAX))?)
}
