//! Copies to, from and between GPUs, which are over when they return.

use std::ops::Range;

use ferrule_cuda::kernels::Direction::{self, Pack, Unpack};
use ferrule_cuda::{Context, Lane, Pinned, Result};

use super::OnGpu;
use crate::Buffer;

fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

/// # Safety
/// As for [`OnGpu::start`].
unsafe fn run(data: OnGpu, direction: Direction, packed: usize) -> Result<()> {
    let mut queue = data.context().queue(Lane::Blocking)?;
    // SAFETY: the caller's promise.
    unsafe { data.start(&mut queue, direction, packed) }?;
    queue.finish()
}

/// The driver stages a long copy itself, or needs not if the program has pinned the memory.
fn needs_no_stage(data: OnGpu) -> bool {
    data.len > Pinned::LEN && data.first().is_some()
}

pub fn to_host(data: OnGpu, out: &mut [u8]) -> Result<()> {
    if needs_no_stage(data) {
        // SAFETY: the slice is ours until the work is done.
        return unsafe { run(data, Pack, out.as_mut_ptr().expose_provenance()) };
    }
    pieces(data.len, Pinned::LEN).try_for_each(|piece| {
        let stage = data.context().pinned()?;
        // SAFETY: the stage is ours, and long enough.
        unsafe { run(data.part(piece.clone()), Pack, stage.address()) }?;
        out[piece.clone()].copy_from_slice(&stage[..piece.len()]);
        Ok(())
    })
}

pub fn from_host(bytes: &[u8], room: OnGpu) -> Result<()> {
    if needs_no_stage(room) {
        // SAFETY: the slice stays as it is until the work is done.
        return unsafe { run(room, Unpack, bytes.as_ptr().expose_provenance()) };
    }
    pieces(room.len, Pinned::LEN).try_for_each(|piece| {
        let mut stage = room.context().pinned()?;
        stage[..piece.len()].copy_from_slice(&bytes[piece.clone()]);
        // SAFETY: the stage is ours, and long enough.
        unsafe { run(room.part(piece), Unpack, stage.address()) }
    })
}

/// Copies `len` bytes between buffers of which at least one is on a GPU. A failure is both's.
pub fn copy(from: &Buffer, to: &Buffer, len: usize) {
    let (from, mut to) = (from.part(0, len), to.part(0, len));
    if let Some(bytes) = from.bytes() {
        return to.unpack(0, bytes);
    }
    if let Some(room) = to.bytes_mut() {
        return from.pack(0, room);
    }
    let ends = [from.on_gpu(), to.on_gpu()];
    let outcome = ends[0].zip(ends[1]).and_then(|(from, to)| between_gpus(from, to));
    let outcome = outcome.unwrap_or_else(|| through_host(&from, &to));
    ends.into_iter().flatten().for_each(|end| end.note(outcome.clone()));
}

/// `None` if it takes the host.
fn between_gpus(from: OnGpu, to: OnGpu) -> Option<Result<()>> {
    let is_one_context = from.context() == to.context();
    let reachable = |it: OnGpu| it.first_in_allocation().filter(|_| is_one_context);
    match (from.first(), to.first()) {
        // The driver leaves open what a copy between bytes that overlap does.
        (Some(first), Some(target)) if first.abs_diff(target) < from.len => {}
        // SAFETY: the buffers' makers vouched for both.
        (Some(_), Some(target)) => return Some(unsafe { run(from, Pack, target) }),
        // SAFETY: as above, and the kernel reaches the other side.
        _ if let Some(target) = reachable(to) => return Some(unsafe { run(from, Pack, target) }),
        // SAFETY: as above.
        _ if let Some(first) = reachable(from) => return Some(unsafe { run(to, Unpack, first) }),
        _ => {}
    }
    let most = Context::longest_block().min(from.len.max(1));
    let stage = is_one_context.then(|| from.context().block(most))??;
    let staged = || {
        let mut queue = from.context().queue(Lane::Blocking)?;
        for piece in pieces(from.len, most) {
            // SAFETY: the block outlives the queue, which runs one thing at a time.
            unsafe {
                from.part(piece.clone()).start(&mut queue, Pack, stage.address())?;
                to.part(piece).start(&mut queue, Unpack, stage.address())?;
            }
        }
        queue.finish()
    };
    Some(staged())
}

fn through_host(from: &Buffer, to: &Buffer) -> Result<()> {
    let mut stage = vec![0; Pinned::LEN.min(from.len())];
    pieces(from.len(), Pinned::LEN).try_for_each(|piece| {
        let stage = &mut stage[..piece.len()];
        from.pack(piece.start, stage);
        from.check_gpu()?;
        to.unpack(piece.start, stage);
        to.check_gpu()
    })
}
