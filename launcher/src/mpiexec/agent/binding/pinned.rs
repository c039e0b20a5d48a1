//! The shares that Intel MPI's `I_MPI_PIN_DOMAIN` and `I_MPI_PIN_ORDER` give.

use anyhow::{Result, ensure};

use super::machine::{Machine, Processors, restrict, units_in};
use crate::mpiexec::binding::{Domain, DomainOrder, Level, Pinning};

pub fn shares(machine: &Machine, pinning: &Pinning, count: usize) -> Result<Vec<Processors>> {
    let mut cores = restrict(machine.parts(Level::Core), |cpu| !pinning.excluded.contains(cpu));
    ensure!(!cores.is_empty(), "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST leaves no processor");
    if pinning.one_thread_a_core || pinning.domain == Domain::Processor && count <= cores.len() {
        cores.iter_mut().for_each(|core| core.truncate(1));
    }
    let usable = cores.concat();
    let parts = |level| restrict(machine.parts(level), |cpu| usable.contains(&cpu));
    let is_compact = pinning.order == DomainOrder::Compact;
    let nodes = parts(if is_compact { Level::Node } else { Level::Numa });
    let cores_of_nodes = Vec::from_iter(nodes.iter().map(|node| units_in(&cores, node)));

    // The domains of each NUMA node, or else of the whole machine.
    let groups: Vec<Vec<Processors>> = match pinning.domain {
        Domain::Auto if count < nodes.len() => vec![split(&cores, count)],
        Domain::Auto => {
            let counts = apportion(count, cores_of_nodes.iter().map(Vec::len));
            cores_of_nodes.iter().zip(counts).map(|(cores, count)| split(cores, count)).collect()
        }
        Domain::Part(level) => {
            let mut domains = parts(level);
            let take =
                |node: &Processors| domains.extract_if(.., |it| node.contains(&it[0])).collect();
            nodes.iter().map(take).collect()
        }
        Domain::Processor => cores_of_nodes.iter().map(|cores| chunks(cores, 1)).collect(),
        Domain::Threads(size) => {
            let size = usable.len().min(size as usize);
            let aligned = Vec::from_iter(cores_of_nodes.iter().map(|cores| chunks(cores, size)));
            let packed = chunks(&cores, size);
            let fits = aligned.iter().map(Vec::len).sum::<usize>() >= count.min(packed.len());
            if fits { aligned } else { vec![packed] }
        }
    };
    let chosen = choose(&groups, pinning.order, count);
    Ok(chosen.into_iter().cycle().take(count).collect())
}

/// Up to `count` of the domains, in the order of their ranks.
fn choose(groups: &[Vec<Processors>], order: DomainOrder, count: usize) -> Vec<Processors> {
    let count = count.min(groups.iter().map(Vec::len).sum());
    let mut chosen = Vec::new();
    for (group, count) in groups.iter().zip(apportion(count, groups.iter().map(Vec::len))) {
        let step = match order {
            DomainOrder::Compact | DomainOrder::Bunch => 1,
            DomainOrder::Spread | DomainOrder::Scatter => (group.len() / count.max(1)).max(1),
        };
        chosen.extend(group.iter().step_by(step).take(count).enumerate());
    }
    if order == DomainOrder::Scatter {
        chosen.sort_by_key(|&(turn, _)| turn);
    }
    chosen.into_iter().map(|(_, domain)| domain.clone()).collect()
}

/// Deals `count` out in turn. None gets more than its room while another has some left.
fn apportion(count: usize, rooms: impl Iterator<Item = usize>) -> Vec<usize> {
    let rooms = Vec::from_iter(rooms);
    let mut turns = Vec::from_iter(
        rooms
            .iter()
            .enumerate()
            .flat_map(|(index, &room)| (0..room).map(move |turn| (turn, index))),
    );
    turns.sort_unstable();
    let mut counts = vec![0; rooms.len()];
    turns.iter().cycle().take(count).for_each(|&(_, index)| counts[index] += 1);
    counts
}

/// Up to `count` domains, the larger ones first. They have whole cores if there are enough.
fn split(cores: &[Processors], count: usize) -> Vec<Processors> {
    let mut units = if count <= cores.len() { cores.to_vec() } else { chunks(cores, 1) };
    let take = |left: usize| units.drain(..units.len().div_ceil(left)).flatten().collect();
    let domains = (1..=count).rev().map(take);
    domains.filter(|domain: &Processors| !domain.is_empty()).collect()
}

/// Domains of exactly `size` hardware threads.
fn chunks(cores: &[Processors], size: usize) -> Vec<Processors> {
    cores.concat().chunks_exact(size).map(<[usize]>::to_vec).collect()
}
