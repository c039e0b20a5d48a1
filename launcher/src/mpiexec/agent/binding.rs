//! Which processors each rank may use.

use std::env;

use hwlocality::Topology;
use hwlocality::object::types::ObjectType;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::mpiexec::protocol::{Binding, Level};

/// The kernel's numbers for some hardware threads.
type Processors = Vec<usize>;

/// The part of this node that the agent may use.
pub struct Machine {
    allowed: Processors,
    /// Found on first use, as that takes longer than starting a rank.
    topology: Option<Option<Topology>>,
}

impl Machine {
    pub fn new() -> Self {
        // On a machine too large for the call, no rank is bound.
        let allowed = sched_getaffinity(Pid::from_raw(0));
        Self {
            allowed: allowed.map(|set| members(&set).collect()).unwrap_or_default(),
            topology: None,
        }
    }

    pub fn processor_count(&self) -> usize {
        if self.allowed.is_empty() { usize::MAX } else { self.allowed.len() }
    }

    /// The allowed processors of each part of the node that has any, nearest ones together.
    pub fn parts(&mut self, level: Level) -> Vec<Processors> {
        let kind = match level {
            Level::Thread => ObjectType::PU,
            Level::Core => ObjectType::Core,
            Level::L2Cache => ObjectType::L2Cache,
            Level::L3Cache => ObjectType::L3Cache,
            Level::Numa => ObjectType::NUMANode,
            Level::Package => ObjectType::Package,
        };
        let topology = self.topology.get_or_insert_with(discover);
        let sets = topology.iter().flat_map(|topology| topology.objects_with_type(kind));
        let parts = sets.filter_map(|object| object.cpuset()).map(|set| {
            set.iter_set().map(usize::from).filter(|cpu| self.allowed.contains(cpu)).collect()
        });
        let parts = Vec::from_iter(parts.filter(|part: &Processors| !part.is_empty()));
        if parts.is_empty() { vec![self.allowed.clone()] } else { parts }
    }

    /// The processors of each of `count` ranks. `None` leaves a rank free.
    pub fn share_out(&mut self, binding: Binding, count: usize) -> Vec<Option<CpuSet>> {
        let Binding { unbound, bind_to, map_by, width, .. } = binding;
        let is_chosen = bind_to.is_some() || map_by.is_some() || width.is_some();
        let shares = if unbound || self.allowed.is_empty() {
            Vec::new()
        } else if is_chosen {
            let unit = bind_to.or(width.map(|_| Level::Core)).or(map_by).unwrap_or(Level::Core);
            let domains = map_by
                .map(|level| self.parts(level))
                .filter(|parts| parts.len() < self.parts(unit).len());
            let domains = domains.unwrap_or(vec![self.allowed.clone()]);
            deal(&domains, &self.parts(unit), width.unwrap_or(1) as usize, count)
        } else if count == 2 && self.allowed.len() == 2 {
            // There is only one way, whatever the topology.
            self.allowed.iter().map(|&cpu| vec![cpu]).collect()
        } else if (2..=self.allowed.len()).contains(&count) {
            let cores = Some(self.parts(Level::Core)).filter(|cores| count <= cores.len());
            divide(&cores.unwrap_or_else(|| self.parts(Level::Thread)), count)
        } else {
            Vec::new()
        };
        let to_set = |share: &Processors| {
            let mut set = CpuSet::new();
            share.iter().try_for_each(|&cpu| set.set(cpu)).ok().map(|()| set)
        };
        (0..count).map(|index| shares.get(index).and_then(to_set)).collect()
    }
}

fn discover() -> Option<Topology> {
    // Loading hwloc's plug-ins for GPUs takes longer than a whole short job, and asking each
    // processor about itself adds nothing to what Linux tells.
    let shortcuts = [("HWLOC_PLUGINS_PATH", ""), ("HWLOC_COMPONENTS", "-x86")];
    let shortcuts = shortcuts.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    let shortcuts = Vec::from_iter(shortcuts);
    // SAFETY: all other threads of `mpiexec` reach the environment through `std`, which locks it.
    shortcuts.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    let topology = Topology::new().ok();
    // SAFETY: as above.
    shortcuts.iter().for_each(|(name, _)| unsafe { env::remove_var(name) });
    topology
}

/// Equal shares of `units`, so that each rank's threads have room.
fn divide(units: &[Processors], count: usize) -> Vec<Processors> {
    let bound = |index| index * units.len() / count;
    let shares = (0..count).map(|index| units[bound(index)..bound(index + 1)].concat());
    shares.filter(|_| count <= units.len()).collect()
}

/// Ranks go round the domains, and each takes the next `width` units of its own.
fn deal(
    domains: &[Processors],
    units: &[Processors],
    width: usize,
    count: usize,
) -> Vec<Processors> {
    let share = |index: usize| {
        let domain = &domains[index % domains.len()];
        let inside = Vec::from_iter(units.iter().filter(|unit| domain.contains(&unit[0])));
        let first = index / domains.len() * width;
        let taken =
            (first..first + width.min(inside.len())).map(|unit| inside[unit % inside.len()]);
        taken.flatten().copied().collect()
    };
    (0..count).map(share).collect()
}

fn members(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true))
}

/// "0-3,8"
pub fn list(set: &CpuSet) -> String {
    ferrule_base::fold_ranges(members(set).map(|cpu| cpu as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores of two threads.
    fn shares(binding: Binding, allowed: &[usize], count: usize) -> Vec<String> {
        let topology = Topology::builder().from_synthetic("pack:2 core:2 pu:2").unwrap().build();
        let mut machine = Machine { allowed: allowed.to_vec(), topology: Some(topology.ok()) };
        let sets = machine.share_out(binding, count);
        sets.iter().map(|set| set.as_ref().map_or("free".into(), list)).collect()
    }

    const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn by_default_ranks_get_equal_shares_of_what_is_allowed() {
        let shares = |allowed, count| shares(Binding::default(), allowed, count);
        assert_eq!(shares(ALL, 1), ["free"]);
        assert_eq!(shares(ALL, 2), ["0-3", "4-7"]);
        assert_eq!(shares(&[1, 2, 3], 2), ["1", "2-3"]);
        assert_eq!(shares(&[1, 2, 3], 3), ["1", "2", "3"]);
        assert_eq!(shares(&[1, 2], 3), ["free"; 3]);
    }

    #[test]
    fn choices_are_followed() {
        let shares = |bind_to, map_by, width| {
            shares(Binding { bind_to, map_by, width, ..Binding::default() }, ALL, 3)
        };
        let (core, package) = (Some(Level::Core), Some(Level::Package));
        assert_eq!(shares(core, None, None), ["0-1", "2-3", "4-5"]);
        assert_eq!(shares(core, package, None), ["0-1", "4-5", "2-3"]);
        assert_eq!(shares(None, package, None), ["0-3", "4-7", "0-3"]);
        assert_eq!(shares(Some(Level::Thread), None, Some(3)), ["0-2", "3-5", "0,6-7"]);
    }
}
