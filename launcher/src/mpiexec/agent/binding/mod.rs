//! Which processors each rank may use.

mod machine;
mod mapped;
mod pinned;

use anyhow::{Context, Result, bail};
use ferrule_base::{fold_ranges, host_name};
use nix::sched::CpuSet;

pub use self::machine::Machine;
use self::machine::{Processors, members, units_in};
use crate::mpiexec::binding::{Binding, Level, Selection, Term};

/// The processors of each of `count` ranks. `None` leaves a rank free.
pub fn share_out(
    machine: &Machine,
    binding: &Binding,
    count: usize,
) -> Result<Vec<Option<CpuSet>>> {
    let shares = match binding {
        _ if machine.allowed().is_empty() => Vec::new(),
        Binding::Unbound => Vec::new(),
        Binding::EqualShares => equal_shares(machine, count),
        Binding::RoundRobin => {
            let mut threads = machine.parts(Level::Thread);
            threads.sort();
            threads.into_iter().cycle().take(count).collect()
        }
        Binding::Mapped(mapping) => mapped::shares(machine, *mapping, count),
        Binding::Pinned(pinning) => pinned::shares(machine, pinning, count)?,
        Binding::Listed { items, repeats } => {
            let select = |item: &Selection| select(machine, item).context(item.source.clone());
            let shares: Vec<_> = items.iter().take(count).map(select).collect::<Result<_>>()?;
            if *repeats { shares.into_iter().cycle().take(count).collect() } else { shares }
        }
    };
    let to_set = |share: &Processors| {
        let mut set = CpuSet::new();
        share.iter().try_for_each(|&cpu| set.set(cpu)).ok().map(|()| set)
    };
    Ok((0..count).map(|index| shares.get(index).and_then(to_set)).collect())
}

/// Whole cores if there are enough, so that each rank's threads have room.
fn equal_shares(machine: &Machine, count: usize) -> Vec<Processors> {
    let units = match machine.allowed() {
        // There is only one way, whatever the topology.
        &[first, second] if count == 2 => vec![vec![first], vec![second]],
        allowed if (2..=allowed.len()).contains(&count) => {
            let cores = Some(machine.parts(Level::Core)).filter(|cores| count <= cores.len());
            cores.unwrap_or_else(|| machine.parts(Level::Thread))
        }
        _ => return Vec::new(),
    };
    let bound = |index| index * units.len() / count;
    let shares = (0..count).map(|index| units[bound(index)..bound(index + 1)].concat());
    shares.filter(|_| count <= units.len()).collect()
}

/// The processors that the user has named, all of which must exist.
fn select(machine: &Machine, selection: &Selection) -> Result<Processors> {
    let mut all = machine.all_parts(Level::Thread).concat();
    all.sort_unstable();
    let mut selected = Vec::new();
    for term in &selection.terms {
        match term {
            Term::Kernel(numbers) => {
                if let Some(cpu) = numbers.iter().find(|cpu| !all.contains(cpu)) {
                    let known = fold_ranges(all.iter().map(|&cpu| cpu as u32));
                    bail!("{} has no processor {cpu} for this job, only {known}", host_name());
                }
                selected.extend(numbers.iter());
            }
            Term::Path(steps) => {
                let (mut within, mut outer) = (all.clone(), String::new());
                for (level, numbers) in steps {
                    let (parts, name) =
                        (units_in(&machine.all_parts(*level), &within), level.name());
                    if let Some(number) = numbers.iter().find(|&number| number >= parts.len()) {
                        let known = fold_ranges(0..parts.len() as u32);
                        let host = host_name();
                        bail!("{host} has no {name} {number}{outer} for this job, only {known}");
                    }
                    within = numbers.iter().flat_map(|number| parts[number].clone()).collect();
                    outer = format!(" in that {name}");
                }
                selected.extend(within);
            }
        }
    }
    Ok(selected)
}

/// "0-3,8"
pub fn list(set: &CpuSet) -> String {
    fold_ranges(members(set).map(|cpu| cpu as u32))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpiexec::binding::{Domain, DomainOrder, Mapping, Numbers, Pinning, RankOrder};

    /// Two sockets of two cores of two threads.
    fn shares(binding: &Binding, allowed: &[usize], count: usize) -> Vec<String> {
        let machine = Machine::synthetic("pack:2 [numa] core:2 pu:2", allowed);
        let sets = share_out(&machine, binding, count).unwrap();
        sets.iter().map(|set| set.as_ref().map_or("free".into(), list)).collect()
    }

    #[test]
    fn by_default_ranks_get_equal_shares_of_what_is_allowed() {
        let shares = |allowed, count| shares(&Binding::EqualShares, allowed, count);
        assert_eq!(shares(&[0, 1, 2, 3, 4, 5, 6, 7], 1), ["free"]);
        assert_eq!(shares(&[0, 1, 2, 3, 4, 5, 6, 7], 2), ["0-3", "4-7"]);
        assert_eq!(shares(&[1, 2, 3], 2), ["1", "2-3"]);
        assert_eq!(shares(&[1, 2, 3], 3), ["1", "2", "3"]);
        assert_eq!(shares(&[1, 2], 3), ["free"; 3]);
    }

    #[test]
    fn every_policy_gives_each_rank_some_of_a_lopsided_allocation() {
        use DomainOrder::*;
        use Level::*;
        let levels = [Thread, Core, L3Cache, Numa, Package, Node];
        let mut bindings = vec![Binding::RoundRobin];
        for (level, unit) in levels.into_iter().flat_map(|level| levels.map(|unit| (level, unit))) {
            let (order, limit) = (RankOrder::Alternate(unit), None);
            let mapping = |width| Mapping { domain: (level, 1), run: 2, unit, width, order, limit };
            bindings.extend([1, 3].map(mapping).map(Binding::Mapped));
        }
        let sizes = [Domain::Auto, Domain::Processor, Domain::Threads(3), Domain::Threads(99)];
        for domain in sizes.into_iter().chain(levels.map(Domain::Part)) {
            bindings.extend([Compact, Bunch, Spread, Scatter].map(|order| {
                let excluded = Numbers::default();
                Binding::Pinned(Pinning { domain, order, one_thread_a_core: false, excluded })
            }));
        }
        for allowed in [&[5][..], &[1, 2, 3, 4], &[0, 4, 5, 6, 7]] {
            let machine = Machine::synthetic("pack:2 [numa] core:2 pu:2", allowed);
            for (binding, count) in bindings.iter().flat_map(|it| [1, 2, 3, 11].map(|n| (it, n))) {
                for set in share_out(&machine, binding, count).unwrap() {
                    let share = Vec::from_iter(set.iter().flat_map(members));
                    let is_good =
                        !share.is_empty() && share.iter().all(|cpu| allowed.contains(cpu));
                    assert!(is_good, "{binding:?} gave {share:?} of {allowed:?} to one of {count}");
                }
            }
        }
    }
}
