//! Splitting by the hardware that processes are bound to, as Linux describes it in `/sys`.

use std::fs;
use std::path::PathBuf;

use ferrule_base::{NodeId, ProcessId};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::session::process_set;

const RESOURCE_KEY: &str = "mpi_hw_resource_type";
const PROCESS_SET_KEY: &str = "mpi_pset_name";

/// By what [`Comm::split_type`] divides the processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitType {
    /// Those that can share memory stay together.
    Shared,
    /// Those within one instance of the hint `mpi_hw_resource_type` stay together.
    HardwareGuided,
    /// By the largest kind of hardware that separates any of them, which is written to that hint.
    HardwareUnguided,
    /// As `HardwareGuided`, or by the process set in the hint `mpi_pset_name`.
    ResourceGuided,
}

/// A kind of hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resource {
    Machine,
    Package,
    NumaNode,
    Cache(u8),
    Core,
    Thread,
}

/// Largest first, under hwloc's names.
const RESOURCES: [(&str, Resource); 8] = [
    ("Machine", Resource::Machine),
    ("Package", Resource::Package),
    ("NUMANode", Resource::NumaNode),
    ("L3Cache", Resource::Cache(3)),
    ("L2Cache", Resource::Cache(2)),
    ("L1Cache", Resource::Cache(1)),
    ("Core", Resource::Core),
    ("PU", Resource::Thread),
];
const PROVIDER: &str = "hwloc://";

/// Something that processes have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Place {
    /// One piece of hardware, known by the kernel's list of its CPUs.
    Hardware(NodeId, String),
    /// A process set, known by its first member and its size.
    Set(ProcessId, u32),
}

impl Resource {
    fn named(name: &str) -> Option<Self> {
        let name = name.trim();
        let name = match name.strip_prefix(PROVIDER).unwrap_or(name) {
            "mpi_shared_memory" => "Machine",
            name => name,
        };
        RESOURCES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    }

    /// The CPUs that share this resource with `cpu`, as text.
    fn around(self, cpu: usize) -> Option<String> {
        let folder = PathBuf::from(format!("/sys/devices/system/cpu/cpu{cpu}"));
        let read = |file: PathBuf| fs::read_to_string(file).ok();
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        match self {
            Self::Machine => Some(String::new()),
            Self::Package => read(folder.join("topology/core_siblings_list")),
            Self::NumaNode => entries(folder).find_map(|node| read(node.path().join("cpulist"))),
            Self::Cache(level) => entries(folder.join("cache"))
                .map(|cache| cache.path())
                .find(|cache| read(cache.join("level")) == Some(format!("{level}\n")))
                .and_then(|cache| read(cache.join("shared_cpu_list"))),
            Self::Core => read(folder.join("topology/thread_siblings_list")),
            Self::Thread => Some(cpu.to_string()),
        }
    }

    /// The one instance that holds all the CPUs that this process may run on.
    fn place(self) -> Option<Place> {
        let allowed = sched_getaffinity(Pid::this()).unwrap_or_default();
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let mut instances = cpus.map(|cpu| self.around(cpu));
        let first = if self == Self::Machine { self.around(0) } else { instances.next()? };
        let only = first.filter(|first| instances.all(|other| other.as_ref() == Some(first)));
        only.map(|cpus| Place::Hardware(NodeId::current(), cpus))
    }
}

/// Says of each kind of hardware whether this process is bound within one instance of it.
pub fn resource_info() -> Info {
    let entry = |(name, kind): (_, Resource)| (format!("{PROVIDER}{name}"), kind.place().is_some());
    RESOURCES.into_iter().map(entry).collect()
}

impl Comm {
    /// A split by where the processes run. A process gets no communicator if it gives no `kind`,
    /// if the hint is missing or unknown, or if it is not bound within one piece of the hardware.
    pub fn split_type(
        &self,
        kind: Option<SplitType>,
        key: i32,
        info: &Info,
    ) -> Result<Option<Self>> {
        let unguided = kind == Some(SplitType::HardwareUnguided);
        let places = match kind {
            None => Vec::new(),
            Some(SplitType::Shared) => vec![Resource::Machine.place()],
            Some(SplitType::HardwareUnguided) => RESOURCES.map(|(_, kind)| kind.place()).into(),
            Some(SplitType::ResourceGuided) if let Some(name) = info.get(PROCESS_SET_KEY) => {
                vec![process_set(&name).ok().map(|set| Place::Set(set.get(0), set.len()))]
            }
            Some(_) => vec![info.get(RESOURCE_KEY).and_then(|it| Resource::named(&it)?.place())],
        };
        // All take part, since those who give no kind cannot know what the others ask for.
        let everyones = self.local().allgather_value(&places)?;
        let separates = |&level: &usize| {
            let mut others = everyones.iter().filter_map(|theirs| theirs.get(level));
            others.any(|place| *place != places[level])
        };
        let level = (0..places.len()).find(|level| !unguided || separates(level));
        let split = self.split(level.and_then(|level| places[level].clone()), key)?;
        if let (true, Some(level), Some(_)) = (unguided, level, &split) {
            info.set(RESOURCE_KEY, format!("{PROVIDER}{}", RESOURCES[level].0));
        }
        Ok(split)
    }
}
