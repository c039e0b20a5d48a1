//! Making a window: its memory, and the route from each rank to each other.
//!
//! Every step that can fail on one rank ends in an exchange, so that it fails on all.

use std::collections::HashMap;
use std::sync::Arc;

use ferrule_base::settings::engine::{TRANSPORTS, Transport};
use ferrule_engine::{Lock, Published, Remote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::arena::{Arena, Need};
use super::epoch::Epochs;
use super::{Atomics, Flavor, Inner, Site, Target, Window};
use crate::attribute::Attributes;
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::object::Alias;
use crate::runtime::engine;

/// What a rank asks for.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Wish {
    size: usize,
    unit: usize,
    need: Need,
    uses_shm: bool,
}

/// What a rank has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Holding {
    /// It has mapped its island's arena.
    shares: bool,
    remote: Option<Site<Remote>>,
}

/// This rank's memory.
struct Memory {
    /// The arena's registration, and then that of the program's own memory if there is any.
    published: Vec<Published>,
    arena: Arena,
    /// The program's own memory. In a dynamic window it begins at address 0.
    given: Option<usize>,
    shares: bool,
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
        let need = Need {
            size: if given.is_some() { 0 } else { size },
            contiguous: flavor == Flavor::Shared
                && info.flag("alloc_shared_noncontig") != Some(true),
        };
        let comm = comm.twin()?;
        let uses_shm = TRANSPORTS.get().contains(&Transport::Shm);
        let wishes = comm.allgather_value(&Wish { size, unit, need, uses_shm })?;
        let islands = islands(&comm, flavor, &wishes)?;

        let mut memory = Memory::obtain(&comm, flavor, given, &wishes, &islands);
        if let Ok(memory) = &mut memory
            && flavor != Flavor::Dynamic
            && islands.iter().any(|&island| island != 0)
        {
            memory.publish(size);
        }
        let holding = memory.as_ref().map(|memory| memory.holding(comm.rank()));
        let holdings = agree(&comm, holding.map_err(Clone::clone))?;
        let mut memory = memory?;
        memory.arena.seal();

        let targets = memory.routes(&comm, &wishes, &islands, &holdings);
        let atomics = choose_atomics(&comm, &holdings, &targets)?;
        let targets = targets?;
        let window = Self(Arc::new(Inner {
            flavor,
            atomics,
            all_mapped: targets.iter().all(|target| target.mapped.is_some()),
            targets,
            epochs: Lock::new(Epochs::new(comm.size())),
            outbox: Lock::default(),
            server: Lock::default(),
            attached: Lock::default(),
            properties: Lock::default(),
            attributes: Attributes::new(),
            alias: Alias::new(),
            comm,
            _published: memory.published,
            _arena: memory.arena,
        }));
        window.set_info(info);
        if !window.0.all_mapped {
            window.start_serving();
        }
        Ok(window)
    }
}

/// Every rank's value, or the first rank's error.
fn agree<T: Serialize + DeserializeOwned>(comm: &Comm, ours: Result<T>) -> Result<Vec<T>> {
    comm.allgather_value(&ours)?.into_iter().collect()
}

/// An *island* is a set of ranks that can share memory. This gives each rank's, by its first rank.
fn islands(comm: &Comm, flavor: Flavor, wishes: &[Wish]) -> Result<Vec<u32>> {
    let mut firsts = HashMap::new();
    let island = |(rank, wish): (u32, &Wish)| match wish.uses_shm || flavor == Flavor::Shared {
        true => Ok(*firsts.entry(comm.members().node(rank)?).or_insert(rank)),
        false => Ok(rank),
    };
    (0..).zip(wishes).map(island).collect()
}

/// The adapter's atomics are used if every rank reaches every target by RDMA.
fn choose_atomics(
    comm: &Comm,
    holdings: &[Holding],
    targets: &Result<Vec<Target>>,
) -> Result<Atomics> {
    if holdings.iter().all(|holding| holding.remote.is_none()) {
        return Ok(Atomics::Cpu);
    }
    let has_atomics =
        |target: &Target| target.remote.is_some_and(|site| site.control.has_atomics());
    let ours = targets.as_ref().map(|targets| targets.iter().all(has_atomics));
    let everyone = agree(comm, ours.map_err(Clone::clone))?.into_iter().all(|reaches| reaches);
    Ok(if everyone { Atomics::Adapter } else { Atomics::Cpu })
}

impl Memory {
    fn obtain(
        comm: &Comm,
        flavor: Flavor,
        given: Option<usize>,
        wishes: &[Wish],
        islands: &[u32],
    ) -> Result<Self> {
        let me = comm.rank();
        let need = |rank: u32| (rank, wishes[rank as usize].need);
        let neighbours =
            (0..comm.size()).filter(|&rank| islands[rank as usize] == islands[me as usize]);
        let neighbours = Vec::from_iter(neighbours.map(need));
        if flavor == Flavor::Shared && neighbours.len() < islands.len() {
            bail!(
                RmaShared,
                "the ranks are on several nodes; split them with MPI_COMM_TYPE_SHARED"
            );
        }
        let shared = match flavor {
            Flavor::Shared if wishes.iter().any(|wish| !wish.uses_shm) => {
                Arena::share_by_path(comm, &neighbours)?
            }
            Flavor::Shared | Flavor::Allocate => Arena::share(comm, &neighbours)?,
            Flavor::Create | Flavor::Dynamic => None,
        };
        let shares = shared.is_some();
        if flavor == Flavor::Shared && !shares {
            bail!(RmaShared, "rank {me} cannot map rank 0's memory; is shm in FERRULE_TRANSPORTS?");
        }
        let arena = shared.map_or_else(|| Arena::create(&[need(me)]), Ok)?;
        Ok(Self { published: Vec::new(), arena, given, shares })
    }

    /// Registers all of it with the adapter, or nothing.
    fn publish(&mut self, size: usize) {
        let given = self.given.map(|base| (std::ptr::with_exposed_provenance_mut(base), size));
        let pieces = [(self.arena.base(), self.arena.len())].into_iter().chain(given);
        // SAFETY: the registrations are dropped with the window, and before the arena.
        let published = pieces.map(|(base, len)| unsafe { engine().publish(base, len) });
        self.published = published.collect::<Option<_>>().unwrap_or_default();
    }

    fn holding(&self, me: u32) -> Holding {
        Holding { shares: self.shares, remote: self.remote(me) }
    }

    /// For a member of the arena.
    fn mapped(&self, rank: u32) -> Option<Site<usize>> {
        let (base, offsets) = (self.arena.base().expose_provenance(), self.arena.offsets(rank)?);
        Some(Site {
            data: self.given.unwrap_or(base + offsets.data),
            control: base + offsets.control,
        })
    }

    /// For a member of the arena.
    fn remote(&self, rank: u32) -> Option<Site<Remote>> {
        let (base, offsets) = (self.published.first()?.remote(), self.arena.offsets(rank)?);
        let data = self.published.get(1).map_or(base.at(offsets.data), Published::remote);
        Some(Site { data, control: base.at(offsets.control) })
    }

    /// To spare connections, one rank of each other island is tried, and stands for the rest.
    fn routes(
        &self,
        comm: &Comm,
        wishes: &[Wish],
        islands: &[u32],
        holdings: &[Holding],
    ) -> Result<Vec<Target>> {
        let me = comm.rank();
        let mut reached = HashMap::from([(islands[me as usize], false)]);
        let route = |rank: u32| {
            let (Wish { size, unit, .. }, holding) =
                (wishes[rank as usize], holdings[rank as usize]);
            let mapped = self.mapped(rank).filter(|_| rank == me || holding.shares);
            let remote = match holding.remote {
                _ if mapped.is_some() => self.remote(rank),
                Some(site) => {
                    let island = islands[rank as usize];
                    let reaches = match reached.get(&island) {
                        Some(&known) => known,
                        None => engine().reaches(comm.context(), rank, &site.control)?,
                    };
                    reached.insert(island, reaches);
                    reaches.then_some(site)
                }
                None => None,
            };
            Ok(Target { size, unit, mapped, remote })
        };
        (0..comm.size()).map(route).collect()
    }
}
