//! The shares that `--map-by`, `--rank-by` and `--bind-to` give.

use super::machine::{Machine, Processors, units_in};
use crate::mpiexec::binding::{Level, Mapping, RankOrder};

pub fn shares(machine: &Machine, mapping: Mapping, count: usize) -> Vec<Processors> {
    let Mapping { domain: (level, parts), run, unit, width, order, limit } = mapping;
    let (run, width) = (run as usize, width as usize);
    if limit.is_some_and(|level| count > machine.parts(level).len()) {
        return Vec::new();
    }
    let units = machine.parts(unit);
    let domains = machine.parts(level);
    let domains = domains.chunks(parts as usize).map(|parts| units_in(&units, &parts.concat()));
    let mut domains = Vec::from_iter(domains);
    // A share that no domain can hold, as in `core:PE=2`, is taken from the whole node.
    if domains.iter().all(|units| units.len() < width) {
        domains = vec![units];
    }
    let mut taken = vec![0; domains.len()];
    let mut shares = Vec::from_iter((0..count).map(|index| {
        let domain = index / run % domains.len();
        let (units, first) = (&domains[domain], taken[domain] % domains[domain].len());
        taken[domain] += width;
        let share = units.iter().cycle().skip(first).take(width.min(units.len()));
        Vec::from_iter(share.flatten().copied())
    }));
    match order {
        RankOrder::AsMapped => {}
        RankOrder::Fill(level) => sort(&mut shares, machine, level, |part, turn| (part, turn)),
        RankOrder::Alternate(level) => sort(&mut shares, machine, level, |part, turn| (turn, part)),
    }
    shares
}

/// `key` gets the part in which a share starts, and how many earlier shares start there.
fn sort(
    shares: &mut Vec<Processors>,
    machine: &Machine,
    level: Level,
    key: fn(usize, usize) -> (usize, usize),
) {
    let parts = machine.parts(level);
    let mut turns = vec![0; parts.len()];
    let mut keyed = Vec::from_iter(shares.drain(..).map(|share| {
        let part = parts.iter().position(|part| part.contains(&share[0])).unwrap_or(0);
        turns[part] += 1;
        (key(part, turns[part]), share)
    }));
    keyed.sort();
    shares.extend(keyed.into_iter().map(|(_, share)| share));
}
