//! Making a window: its memory, and the route from each rank to each other.
//!
//! Every step that can fail on one rank ends in an agreement, so that it fails on all.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use ferrule_base::checkers;
use ferrule_cuda::Allocation;
use ferrule_engine::{Key, Lock, Registration};
use serde::{Deserialize, Serialize};

use super::dynamic::Published;
use super::epoch::Epochs;
use super::neighbours::{Location, NeighbourParts};
use super::segment::{Need, WindowSegment};
use super::{Data, Flavor, Inner, Target, Window};
use crate::agreement;
use crate::attribute::Attributes;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::object::Alias;
use crate::runtime::engine;
use crate::{bail, error, memory};

/// What a rank asks for.
#[derive(Serialize, Deserialize)]
struct PartSpec {
    size: usize,
    unit: usize,
    need: Need,
    shares_memory: bool,
    /// Of the program's own memory, if neighbours can map that.
    location: Option<Box<Location>>,
}

/// How the others can reach a rank's part.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reachability {
    /// It has mapped the segment that it shares with its neighbours.
    shares: bool,
    /// It has mapped the parts of those neighbours that say the same.
    maps: bool,
    /// The address of the program's own memory, if that is the host's.
    given: Option<usize>,
    key: Option<Key>,
}

/// This rank's memory.
struct Memory {
    /// Of its own part. Before the segment, so that it ends before the memory is unmapped.
    registration: Option<Registration>,
    segment: WindowSegment,
    /// The program's own memory. In a dynamic window it begins at address 0.
    given: Option<usize>,
    neighbour_parts: NeighbourParts,
    shares: bool,
    maps: bool,
    /// No load, store or adapter may reach it, so every access from elsewhere is an active message.
    is_on_gpu: bool,
}

impl Window {
    /// Exposes `size` bytes at `base`. Displacements into them count `unit` bytes. It is collective.
    ///
    /// # Safety
    /// Until the window is freed, the bytes must stay valid and may change at any time.
    pub unsafe fn create(
        comm: &Comm,
        base: *mut u8,
        size: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        if base.is_null() && size > 0 {
            bail!(Base, "base is a null pointer, but size is {size}");
        }
        Self::new(comm, Flavor::Create, Some(base.expose_provenance()), size, unit, info)
    }

    /// Exposes `size` new bytes, which are zero. It is collective.
    pub fn allocate(comm: &Comm, size: usize, unit: usize, info: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Allocate, None, size, unit, info)
    }

    /// As [`Self::allocate`], for ranks of one node, whose parts then follow each other in memory.
    pub fn allocate_shared(comm: &Comm, size: usize, unit: usize, info: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Shared, None, size, unit, info)
    }

    /// A window with no memory until some is [attached](Self::attach). It is collective.
    pub fn create_dynamic(comm: &Comm, info: &Info) -> Result<Self> {
        Self::new(comm, Flavor::Dynamic, Some(0), 0, 1, info)
    }

    fn new(
        comm: &Comm,
        flavor: Flavor,
        given: Option<usize>,
        size: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        if comm.is_inter() {
            bail!(Comm, "comm is an intercommunicator; merge it with MPI_Intercomm_merge first");
        }
        if unit == 0 {
            bail!(Disp, "disp_unit is 0, but must be positive");
        }
        // It is not internal, so its messages between live ranks outlast the loss of a third.
        let comm = comm.twin()?;
        let window = Self::assemble(comm.clone(), flavor, given, size, unit, info);
        // No survivor may give up its memory while another has a window that reaches for it.
        if comm.may_lose_members() && comm.agree(window.is_ok().into())?.flag == 0 {
            window?;
            let unheard = || error!(Other, "a rank was lost while the window was being made");
            return Err(engine().loss(comm.context()).map_or_else(unheard, Into::into));
        }
        let window = window?;
        window.set_info(info);
        if window.0.mapped_ranks.len() < window.0.targets.len() {
            window.start_serving();
        }
        Ok(window)
    }

    fn assemble(
        comm: Comm,
        flavor: Flavor,
        given: Option<usize>,
        size: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        let shares_memory = ferrule_transports::Options::default().may_share_memory();
        let location = given.filter(|_| size > 0).and_then(|base| Location::of(base, size));
        let location = location.map(Box::new);
        let spec = need(flavor, size, info).map(|need| PartSpec {
            size,
            unit,
            need,
            shares_memory,
            location,
        });
        let specs = agreement::gather(&comm, spec)?;
        let leaders = leaders(&comm, flavor, &specs)?;

        let mut memory = Memory::obtain(&comm, flavor, given, &specs, &leaders);
        if let Ok(memory) = &mut memory
            && flavor != Flavor::Dynamic
            && !memory.is_on_gpu
            && leaders.iter().any(|&leader| leader != 0)
        {
            memory.register(comm.rank(), size);
        }
        let reachability = memory.as_ref().map(|memory| memory.reachability());
        let reachabilities = agreement::gather(&comm, reachability.map_err(Clone::clone))?;
        let mut memory = memory?;
        memory.segment.close_descriptor();

        let targets = memory.targets(comm.rank(), &specs, &reachabilities);
        let keys = keys(&leaders, leaders[comm.rank() as usize], &reachabilities);
        let is_mapped = |&rank: &u32| targets[rank as usize].mapped().is_some();
        Ok(Self(Arc::new(Inner {
            flavor,
            mapped_ranks: (0..comm.size()).filter(is_mapped).collect(),
            targets,
            keys,
            epochs: Lock::new(Epochs::new(comm.size())),
            outstanding: Lock::default(),
            server: Lock::default(),
            attached: Lock::default(),
            properties: Lock::default(),
            attributes: Attributes::new(),
            alias: Alias::new(),
            comm,
            _registration: memory.registration,
            segment: memory.segment,
            _neighbour_parts: memory.neighbour_parts,
        })))
    }
}

fn need(flavor: Flavor, size: usize, info: &Info) -> Result<Need> {
    let contiguous = flavor == Flavor::Shared && info.flag("alloc_shared_noncontig") != Some(true);
    Ok(match flavor {
        Flavor::Create => Need { size: 0, alignment: 1, contiguous },
        Flavor::Dynamic => Need { size: size_of::<Published>(), alignment: 1, contiguous: true },
        Flavor::Allocate | Flavor::Shared => {
            Need { size, alignment: memory::alignment(info)?, contiguous }
        }
    })
}

/// For each rank, the first of the ranks that it can share memory with.
fn leaders(comm: &Comm, flavor: Flavor, specs: &[PartSpec]) -> Result<Vec<u32>> {
    let mut firsts = HashMap::new();
    let leader =
        |(rank, spec): (u32, &PartSpec)| match spec.shares_memory || flavor == Flavor::Shared {
            true => Ok(*firsts.entry(comm.members().node(rank)?).or_insert(rank)),
            false => Ok(rank),
        };
    (0..).zip(specs).map(leader).collect()
}

/// The keys of the ranks whose leader is not `ours`, or nothing if none has one.
fn keys(leaders: &[u32], ours: u32, reachabilities: &[Reachability]) -> Vec<Option<Key>> {
    let keys =
        reachabilities.iter().zip(leaders).map(|(it, &leader)| it.key.filter(|_| leader != ours));
    if keys.clone().any(|key| key.is_some()) { keys.collect() } else { Vec::new() }
}

/// Maps the neighbours' own parts that are from `MPI_Alloc_mem`. `None` unless ours is too, or is empty.
fn map_given(me: u32, specs: &[PartSpec], members: &[(u32, Need)]) -> Option<NeighbourParts> {
    let ours = &specs[me as usize];
    let part = |&(rank, _): &(u32, Need)| {
        let spec = &specs[rank as usize];
        Some((rank, spec.location.as_deref().filter(|_| rank != me)?, spec.size))
    };
    (ours.size == 0 || ours.location.is_some())
        .then(|| NeighbourParts::map(members.iter().filter_map(part)))?
}

impl Memory {
    fn obtain(
        comm: &Comm,
        flavor: Flavor,
        given: Option<usize>,
        specs: &[PartSpec],
        leaders: &[u32],
    ) -> Result<Self> {
        let me = comm.rank();
        let need = |rank: u32| (rank, specs[rank as usize].need);
        let neighbours =
            (0..comm.size()).filter(|&rank| leaders[rank as usize] == leaders[me as usize]);
        let neighbours = Vec::from_iter(neighbours.map(need));
        if flavor == Flavor::Shared && neighbours.len() < leaders.len() {
            bail!(
                RmaShared,
                "the ranks are on several nodes; split them with MPI_COMM_TYPE_SHARED"
            );
        }
        let shared = match flavor {
            Flavor::Shared if specs.iter().any(|spec| !spec.shares_memory) => {
                WindowSegment::share_by_path(comm, &neighbours)?
            }
            _ => WindowSegment::share(comm, &neighbours)?,
        };
        let shares = shared.is_some();
        if flavor == Flavor::Shared && !shares {
            bail!(RmaShared, "rank {me} cannot map rank 0's memory; is shm in FERRULE_TRANSPORTS?");
        }
        let segment = shared.map_or_else(|| WindowSegment::create(comm, &[need(me)]), Ok)?;
        let has_bytes = |_: &usize| specs[me as usize].size > 0;
        let is_on_gpu =
            given.filter(has_bytes).map(Allocation::at).transpose()?.flatten().is_some();
        let parts = match flavor {
            Flavor::Create if shares => map_given(me, specs, &neighbours),
            Flavor::Create | Flavor::Dynamic => None,
            Flavor::Allocate | Flavor::Shared => Some(NeighbourParts::default()),
        };
        if let Some(base) = given.filter(|_| !is_on_gpu) {
            // A memory checker does not see what a neighbour has the kernel store.
            checkers::mark_defined(base..base + specs[me as usize].size);
        }
        let (maps, neighbour_parts) = (parts.is_some(), parts.unwrap_or_default());
        Ok(Self { registration: None, segment, given, neighbour_parts, shares, maps, is_on_gpu })
    }

    fn register(&mut self, me: u32, size: usize) {
        let Some(address) = self.mapped(me, me).filter(|_| size > 0) else { return };
        let base = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: the registration is dropped with the window, and before the segment.
        self.registration = unsafe { Registration::new(engine(), base, size) };
    }

    fn reachability(&self) -> Reachability {
        Reachability {
            shares: self.shares,
            maps: self.maps,
            given: self.given.filter(|_| !self.is_on_gpu),
            key: self.registration.as_ref().map(Registration::key),
        }
    }

    /// For a member of the segment.
    fn mapped(&self, me: u32, rank: u32) -> Option<usize> {
        let given = if rank == me { self.given } else { self.neighbour_parts.address(rank) };
        self.segment.part(rank).map(|part| given.unwrap_or(part.data))
    }

    fn targets(&self, me: u32, specs: &[PartSpec], reachabilities: &[Reachability]) -> Vec<Target> {
        let target =
            |(rank, (&PartSpec { size, unit, .. }, theirs)): (u32, (&PartSpec, &Reachability))| {
                let part = self.segment.part(rank).filter(|_| rank == me || theirs.shares);
                let is_mapped = rank == me || self.maps && theirs.maps;
                let data = match (part.and_then(|_| self.mapped(me, rank)), theirs.given) {
                    (Some(address), _) if is_mapped => Data::Mapped(address),
                    (Some(_), Some(address)) => Data::InNeighbour(address),
                    _ => Data::Elsewhere,
                };
                let control = part.and_then(|part| NonZero::new(part.control));
                Target {
                    size,
                    unit,
                    data,
                    control,
                    host_size: if self.is_on_gpu { 0 } else { size },
                }
            };
        (0..).zip(specs.iter().zip(reachabilities)).map(target).collect()
    }
}
