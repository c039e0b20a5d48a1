//! Runs the library's own shared-memory steps on a model of a node.
//!
//! A seed gives a sequence of calls and an interleaving. Vector clocks show whether any two accesses
//! to a slot are unordered, so one run covers every interleaving with the same synchronisation.

mod calls;
mod model;
mod node;

use std::cell::RefCell;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use ferrule_collectives::Error;
use ferrule_collectives::shared::{Arguments, Limits, Steps};

pub use self::calls::SharedCall;
pub use self::model::Model;
use self::node::Node;

/// So small that a few short calls reuse every slot and take every branch.
pub fn small_limits(ranks: u32, slots: u64) -> Limits {
    let len = 2 * ranks as usize;
    Limits { slots, payload: len.max(6), solo_reduction: len, has_central_barrier: false, batch: 1 }
}

/// What the library does for one call.
pub fn perform<'a>(
    steps: &mut Steps<Model<'a>>,
    call: &SharedCall,
    arguments: &Arguments<Model<'a>>,
) -> Result<(), Error> {
    match call.in_levels {
        true => steps.perform_in_levels(arguments, || Ok(())),
        false => steps.perform(arguments),
    }
}

/// Checks `count` random calls in a row: for their results and order of reduction, for deadlock and
/// lost wake-ups, and that no slot is written while another rank may read it.
pub fn check(ranks: u32, limits: Limits, count: usize, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let calls = SharedCall::sequence(&mut rng, ranks, limits, count);
    check_calls(ranks, limits, &calls, seed, perform)
}

/// As [`check`], for given calls, which each rank does by `perform`.
pub fn check_calls(
    ranks: u32,
    limits: Limits,
    calls: &[SharedCall],
    seed: u64,
    perform: impl for<'a> Fn(
        &mut Steps<Model<'a>>,
        &SharedCall,
        &Arguments<Model<'a>>,
    ) -> Result<(), Error>,
) -> Result<()> {
    let (node, mut rng) = (RefCell::new(Node::new(ranks, limits, seed)), Rng::with_seed(seed));
    // Each rank's state at the start of its current call, and that call's number.
    let mut states =
        Vec::from_iter((0..ranks).map(|rank| (Steps::new(Model::new(&node, rank)), 0)));
    let mut run = || loop {
        let unfinished = (0..ranks).filter(|&rank| states[rank as usize].1 < calls.len());
        let awake = Vec::from_iter(unfinished.clone().filter(|&rank| node.borrow().is_awake(rank)));
        let Some(rank) = rng.choice(awake) else {
            return match unfinished.min() {
                Some(rank) => bail!("deadlock: {}", node.borrow().describe_wait(rank)),
                None => Ok(()),
            };
        };
        // A turn either ends soon, or lets the rank run as far ahead as it can.
        let mut budget = if rng.bool() { rng.usize(1..12) } else { usize::MAX };
        let (saved, number) = &mut states[rank as usize];
        while let Some(call) = calls.get(*number) {
            let mut steps = saved.clone();
            let attempt = |arguments: &Arguments<_>| perform(&mut steps, call, arguments);
            let is_done = call
                .attempt(&node, rank, *number, &mut budget, attempt)
                .with_context(|| format!("rank {rank} in call {number}, {call:?}"))?;
            if !is_done {
                break;
            }
            (*saved, *number) = (steps, *number + 1);
        }
    };
    run().with_context(|| format!("{ranks} ranks, {limits:?}, seed {seed}"))
}
