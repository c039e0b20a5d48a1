//! The algorithms, one file for each collective.
//!
//! Each is a function that writes one rank's steps to a [`Builder`], for any number of ranks.
//! Each file's `build` asks the table which to use, so a collective can be a stage of another.
//! An input that is in place is simply the same span as the output, or a part of it.
#![forbid(unsafe_code)]

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod bcast;
mod fold;
mod gather;
mod inter;
mod neighbourhood;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod tree;
mod two_level;

pub(crate) use self::two_level::between_nodes;
use crate::schedule::{Blocks, Builder, Schedule, Space, Span};
use crate::{Collective, Root, Seat, Shape, Sizes, Tuning};

/// One rank's schedule for a call.
pub fn schedule(seat: Seat, shape: &Shape, tuning: &Tuning) -> Schedule {
    let mut builder = Builder::new(seat, shape, tuning);
    match (seat.remote_size, shape.root) {
        (None, Root::Rank(root)) => within_group(&mut builder, root),
        (None, _) => unreachable!("only an intercommunicator has roots that are not ranks"),
        (Some(remote_size), _) => inter::build(&mut builder, remote_size),
    }
    builder.finish()
}

fn within_group(s: &mut Builder, root: u32) {
    use Collective::*;
    let (shape, (me, n)) = (s.shape, s.place());
    let outputs = blocks(Space::Output, &shape.output, n);
    let inputs = if shape.in_place { outputs } else { blocks(Space::Input, &shape.input, n) };
    let (input, output) = (inputs.all, outputs.all);
    let contribution = if shape.in_place { outputs.get(me) } else { input };
    match shape.collective {
        Barrier => barrier::build(s),
        Bcast => bcast::build(s, root, output),
        Reduce => reduce::build(s, root, input, output),
        Allreduce => allreduce::build(s, input, output),
        ReduceScatter => reduce_scatter::build(s, inputs, output.first(inputs.get(me).len)),
        Scan => scan::inclusive(s, input, output),
        Exscan => scan::exclusive(s, input, output),
        Gather => gather::build(s, root, contribution, outputs),
        Gatherv => gather::build_varying(s, root, contribution, outputs),
        Scatter | Scatterv => {
            let inputs = blocks(Space::Input, &shape.input, n);
            let share = if shape.in_place { inputs.get(me) } else { output };
            let build =
                if shape.collective == Scatter { scatter::build } else { scatter::build_varying };
            build(s, root, inputs, share);
        }
        Allgather | Allgatherv => allgather::build(s, contribution, outputs),
        Alltoall | Alltoallv => alltoall::build(s, inputs, outputs),
        NeighborAllgather | NeighborAlltoall => neighbourhood::build(s),
    }
}

fn blocks(space: Space, sizes: &Sizes, count: u32) -> Blocks<'_> {
    let all = Span::whole(space, sizes.len);
    if sizes.ends.is_empty() {
        Blocks::even(all, count, 1)
    } else {
        Blocks::ending_at(all, &sizes.ends)
    }
}

/// The rank `distance` after `rank` on a ring of `n`. The distance is at most `n`.
fn after(rank: u32, distance: u32, n: u32) -> u32 {
    (rank + distance) % n
}

fn before(rank: u32, distance: u32, n: u32) -> u32 {
    (rank + (n - distance)) % n
}

/// The powers of `radix` below `n`.
fn powers(radix: u32, n: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(1_u32), move |power| power.checked_mul(radix))
        .take_while(move |&power| power < n)
}

/// The multiples of `power` that are one digit in base `radix`, and below `n`.
fn multiples(power: u32, radix: u32, n: u32) -> impl Iterator<Item = u32> + Clone {
    (1..radix).map(move |digit| power.saturating_mul(digit)).take_while(move |&step| step < n)
}
