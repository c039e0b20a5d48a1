//! Whom a rank talks to. If one rank names another, that one names it too.

use std::collections::BTreeSet;

use ferrule_collectives::schedule::{Schedule, Step};
use ferrule_collectives::{Collective, Placement, Tuning};
use ferrule_simulator::Scenario;

use crate::Shape;

/// Returns the peers in the order in which they are met, and the schedules that the library keeps.
pub fn of(
    rank: u32,
    shape: &Shape,
    placement: &Placement,
    tuning: &Tuning,
) -> (Vec<u32>, Vec<Schedule>) {
    let size = placement.ranks();
    let both_ways = |distance: u32| [(rank + distance) % size, (rank + size - distance) % size];
    let mut peers = Vec::from_iter(halo(size).filter(|_| !shape.no_halo).flat_map(both_ways));

    // A node's first rank passes the segment for collectives to the others.
    let node = placement.residents(placement.node_of(rank));
    peers.extend(if rank == node[0] { node } else { &node[..1] });
    let mut kept = Vec::new();
    for collective in Collective::SELECTABLE {
        let scenario =
            Scenario { varies: false, ..Scenario::new(collective, placement.clone(), 8) };
        let schedule = scenario.schedule(rank, tuning);
        peers.extend(schedule.steps.iter().filter_map(|step| match *step {
            Step::Send { to: peer, .. } | Step::Receive { from: peer, .. } => Some(peer),
            _ => None,
        }));
        kept.extend(Some(schedule).filter(Schedule::is_worth_keeping));
    }

    let mut distances = Vec::from_iter(1..size / 2);
    fastrand::Rng::with_seed(1).shuffle(&mut distances);
    peers.extend(distances.into_iter().take(shape.random as usize / 2).flat_map(both_ways));
    let mut seen = BTreeSet::from([rank]);
    peers.retain(|&peer| seen.insert(peer));
    (peers, kept)
}

/// The distances to half of the 26 neighbours in a cube of ranks.
fn halo(size: u32) -> impl Iterator<Item = u32> {
    let side = f64::from(size).cbrt() as u32;
    let middle = 1 + side + side * side;
    (14..27).map(move |it| (it % 3 + it / 3 % 3 * side + it / 9 * side * side - middle) % size)
}
