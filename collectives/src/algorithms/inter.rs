//! Collectives between the two groups of an intercommunicator.
//!
//! What is reduced or broadcast passes through each group's rank 0. Blocks go straight to their
//! ranks. The remote group's ranks come after ours, so its rank 0 is peer `n`.

use super::{after, barrier, bcast, before, blocks, reduce, scatter};
use crate::Collective::*;
use crate::Root;
use crate::schedule::{Blocks, Builder, Space, Span};

const BARRIER_RADIX: u32 = 4;

pub fn build(s: &mut Builder, remote_size: u32) {
    let (shape, (me, n)) = (s.shape, s.place());
    let inputs = blocks(Space::Input, &shape.input, remote_size);
    let outputs = blocks(Space::Output, &shape.output, remote_size);
    let (input, output) = (inputs.all, outputs.all);
    match (shape.collective, shape.root) {
        (_, Root::Beside) => {}
        (Barrier, _) => barrier::around(s, BARRIER_RADIX, |s| {
            s.signal(n);
            s.expect_signal(n);
        }),
        (Bcast, Root::Here) => s.send(n, output),
        (Bcast, Root::Rank(root)) => {
            if me == 0 {
                s.receive(n + root, output);
            }
            bcast::build(s, 0, output);
        }
        (Reduce, Root::Here) => output.pieces(s.segment()).for_each(|piece| s.receive(n, piece)),
        (Reduce, Root::Rank(root)) => reduce_across(s, input, n + root, None),
        (Allreduce, _) => {
            reduce_across(s, input, n, Some(output));
            bcast::build(s, 0, output);
        }
        (ReduceScatter, _) => {
            let theirs = s.scratch(if me == 0 { input.len } else { 0 });
            reduce_across(s, input, n, Some(theirs));
            scatter::linear(s, 0, blocks(Space::Input, &shape.input, n).over(theirs), output);
        }
        (Gather | Gatherv, Root::Here) => {
            (0..remote_size).for_each(|rank| s.receive(n + rank, outputs.get(rank)));
        }
        (Gather | Gatherv, Root::Rank(root)) => s.send(n + root, input),
        (Scatter | Scatterv, Root::Here) => {
            (0..remote_size).for_each(|rank| s.send(n + rank, inputs.get(rank)));
        }
        (Scatter | Scatterv, Root::Rank(root)) => s.receive(n + root, output),
        (Allgather | Allgatherv, _) => exchange(s, remote_size, |_| input, outputs),
        (Alltoall | Alltoallv, _) => exchange(s, remote_size, |rank| inputs.get(rank), outputs),
        (Scan | Exscan | NeighborAllgather | NeighborAlltoall, _) => {
            unreachable!("MPI does not define these on intercommunicators")
        }
    }
}

/// Rank 0 sends our group's reduction to `peer`, and may get the other group's in return.
fn reduce_across(s: &mut Builder, input: Span, peer: u32, theirs: Option<Span>) {
    let leads = s.place().0 == 0;
    s.in_segments(s.segment(), [input, theirs.unwrap_or(Span::EMPTY)], |s, input, theirs| {
        let ours = s.scratch(if leads { input.len } else { 0 });
        reduce::build(s, 0, input, ours);
        if leads {
            s.send(peer, ours);
            s.receive(peer, theirs);
        }
    });
}

/// A pairwise exchange on a ring as long as the larger group.
fn exchange(s: &mut Builder, remote_size: u32, input_for: impl Fn(u32) -> Span, outputs: Blocks) {
    let (me, n) = s.place();
    let ring = n.max(remote_size);
    for distance in 0..ring {
        let (to, from) = (after(me, distance, ring), before(me, distance, ring));
        if to < remote_size {
            s.send(n + to, input_for(to));
        }
        if from < remote_size {
            s.receive(n + from, outputs.get(from));
        }
    }
}
