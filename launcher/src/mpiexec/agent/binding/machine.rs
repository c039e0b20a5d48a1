//! This node's processors, and the parts that they form.

use std::cell::OnceCell;
use std::env;

use hwlocality::Topology;
use hwlocality::object::types::ObjectType;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::mpiexec::binding::Level;

/// The kernel's numbers for some hardware threads.
pub type Processors = Vec<usize>;

pub struct Machine {
    /// What the agent itself may use.
    allowed: Processors,
    /// Found on first use, as that takes longer than starting a rank.
    topology: OnceCell<Option<Topology>>,
}

impl Machine {
    pub fn new() -> Self {
        // On a machine too large for the call, no rank is bound.
        let allowed = sched_getaffinity(Pid::from_raw(0)).map(|set| members(&set).collect());
        let mut machine = Self { allowed: allowed.unwrap_or_default(), topology: OnceCell::new() };
        // A node that hwloc only imitates has other processors than the real one.
        if env::var_os("HWLOC_SYNTHETIC").is_some() {
            machine.allowed = machine.all_parts(Level::Thread).concat();
        }
        machine
    }

    #[cfg(test)]
    pub fn synthetic(description: &str, allowed: &[usize]) -> Self {
        let topology = Topology::builder().from_synthetic(description).unwrap().build();
        Self { allowed: allowed.to_vec(), topology: topology.ok().into() }
    }

    pub fn allowed(&self) -> &[usize] {
        &self.allowed
    }

    pub fn processor_count(&self) -> usize {
        if self.allowed.is_empty() { usize::MAX } else { self.allowed.len() }
    }

    /// The allowed processors of each part of the node that has any, nearest ones together.
    pub fn parts(&self, level: Level) -> Vec<Processors> {
        restrict(self.all_parts(level), |cpu| self.allowed.contains(&cpu))
    }

    /// The same for all that our control group has, which an explicit list may name.
    pub fn all_parts(&self, level: Level) -> Vec<Processors> {
        let kind = match level {
            Level::Thread => ObjectType::PU,
            Level::Core => ObjectType::Core,
            Level::L2Cache => ObjectType::L2Cache,
            Level::L3Cache => ObjectType::L3Cache,
            Level::Numa => ObjectType::NUMANode,
            Level::Package => ObjectType::Package,
            Level::Node => ObjectType::Machine,
        };
        let topology = self.topology.get_or_init(discover);
        let objects = topology.iter().flat_map(|topology| topology.objects_with_type(kind));
        let sets = objects.filter_map(|object| object.cpuset());
        let parts = sets.map(|set| Vec::from_iter(set.iter_set().map(usize::from)));
        let mut parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
        // Two kinds of memory may be near the same processors.
        parts.dedup();
        match level {
            _ if !parts.is_empty() => parts,
            Level::Thread | Level::Core => self.allowed.iter().map(|&cpu| vec![cpu]).collect(),
            _ => vec![self.allowed.clone()],
        }
    }
}

/// What is left of `parts` with only the processors that `keep` accepts.
pub fn restrict(mut parts: Vec<Processors>, keep: impl Fn(usize) -> bool) -> Vec<Processors> {
    parts.iter_mut().for_each(|part| part.retain(|&cpu| keep(cpu)));
    parts.retain(|part| !part.is_empty());
    parts
}

/// The units that have a processor in `domain`.
pub fn units_in(units: &[Processors], domain: &[usize]) -> Vec<Processors> {
    units.iter().filter(|unit| unit.iter().any(|cpu| domain.contains(cpu))).cloned().collect()
}

pub fn members(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true))
}

fn discover() -> Option<Topology> {
    // Loading hwloc's plug-ins for GPUs takes longer than a whole short job, and asking each
    // processor about itself adds nothing to what Linux tells.
    let shortcuts = [("HWLOC_PLUGINS_PATH", ""), ("HWLOC_COMPONENTS", "-x86")];
    // hwloc disregards a description of the node if its components are named.
    let is_described =
        ["HWLOC_SYNTHETIC", "HWLOC_XMLFILE"].iter().any(|it| env::var_os(it).is_some());
    let shortcuts = shortcuts.into_iter().take(if is_described { 1 } else { 2 });
    let shortcuts = shortcuts.filter(|(name, _)| env::var_os(name).is_none());
    let shortcuts = Vec::from_iter(shortcuts);
    // SAFETY: all other threads of `mpiexec` reach the environment through `std`, which locks it.
    shortcuts.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
    let topology = Topology::new().ok();
    // SAFETY: as above.
    shortcuts.iter().for_each(|(name, _)| unsafe { env::remove_var(name) });
    topology
}
