//! The shared-memory collectives under the checker, and the checker under broken steps.

use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::Error;
use ferrule_collectives::shared::{Arguments, Extent, Limits, Memory, Steps, limits_for};
use ferrule_simulator::shared::{Model, SharedCall, check, check_calls, small_limits};

#[test]
fn mixed_calls_hold_with_few_slots() {
    for (ranks, seeds) in [(2, 200), (3, 200), (4, 100), (5, 40), (8, 8), (13, 4)] {
        for seed in 0..seeds {
            let limits = small_limits(ranks, 2 << (seed % 3));
            let batch = if seed % 4 < 2 { 1 } else { limits.slots as usize / 2 };
            let limits = Limits { has_central_barrier: seed % 2 == 1, batch, ..limits };
            check(ranks, limits, 30, seed).unwrap();
        }
    }
}

#[test]
fn mixed_calls_hold_with_as_many_slots_as_the_library_has() {
    for (ranks, seed) in (2..=4).flat_map(|ranks| (0..8).map(move |seed| (ranks, seed))) {
        check(ranks, small_limits(ranks, limits_for(ranks).slots), 300, seed).unwrap();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    None,
    FinishesBeforeReading,
    PostsBeforeStoring,
    AssumesThatAllHaveRead,
    NeverPosts,
    NeverWakes,
    SwapsOperands,
    SkipsARank,
}

/// A short reduction to rank 0, written with the library's steps.
fn reduce<'a>(
    steps: &mut Steps<Model<'a>>,
    call: &Arguments<Model<'a>>,
    mistake: Mistake,
) -> Result<(), Error> {
    let (step, len, last) = (steps.next_step(), call.input.len(), steps.size() - 1);
    if steps.rank() != 0 {
        let room = steps.reserve(step, len)?;
        if mistake == Mistake::PostsBeforeStoring {
            steps.post(step, len);
        }
        steps.store(call.input, room);
        if !matches!(mistake, Mistake::PostsBeforeStoring | Mistake::NeverPosts) {
            steps.post(step, len);
        }
        if mistake == Mistake::AssumesThatAllHaveRead {
            steps.finish_with_all(step);
        }
    } else {
        if mistake == Mistake::FinishesBeforeReading {
            steps.finish(step);
        }
        steps.memory().copy(&steps.read(last, step, len, len)?, call.output);
        for rank in (0..last).rev().filter(|&rank| mistake != Mistake::SkipsARank || rank != 1) {
            let theirs = if rank == 0 { *call.input } else { steps.read(rank, step, len, len)? };
            let [left, right] = match mistake {
                Mistake::SwapsOperands => [call.output, &theirs],
                _ => [&theirs, call.output],
            };
            steps.memory().combine(&1, left, right, call.output);
        }
    }
    match mistake {
        Mistake::NeverWakes => steps.finish(step),
        _ => steps.end_call(),
    }
    Ok(())
}

/// What the checker says under some interleavings.
fn complaints(collective: Collective, len: usize, mistake: Mistake) -> Vec<String> {
    let call = SharedCall { collective, in_levels: false, root: 0, in_place: false, len, unit: 1 };
    let check = |seed| {
        check_calls(3, small_limits(3, 4), &[call; 10], seed, |steps, _, call| {
            reduce(steps, call, mistake)
        })
    };
    (0..50).filter_map(|seed| check(seed).err()).map(|error| format!("{error:#}")).collect()
}

#[test]
fn the_checker_catches_broken_steps() {
    assert_eq!(complaints(Reduce, 2, Mistake::None), [""; 0]);
    for (complaints, expected) in [
        (complaints(Reduce, 2, Mistake::FinishesBeforeReading), "may be overwritten before"),
        (complaints(Reduce, 2, Mistake::PostsBeforeStoring), "may be overwritten before"),
        (complaints(Reduce, 2, Mistake::AssumesThatAllHaveRead), "may be overwritten before"),
        (complaints(Reduce, 2, Mistake::NeverPosts), "deadlock"),
        (complaints(Reduce, 2, Mistake::NeverWakes), "deadlock"),
        (complaints(Reduce, 2, Mistake::SwapsOperands), "byte 0 of the result is wrong"),
        (complaints(Reduce, 2, Mistake::SkipsARank), "byte 0 of the result is wrong"),
        (complaints(Barrier, 0, Mistake::None), "before all ranks have entered"),
    ] {
        assert!(complaints.iter().any(|it| it.contains(expected)), "{expected}: {complaints:?}");
    }
}
