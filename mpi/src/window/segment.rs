//! The one segment that a window's ranks on a node map together.
//!
//! It holds a control for each of them, then a table of ticket records for each, then their data.
//! A table has room for every rank of the window, but its pages exist only where one has locked.

use std::ops::Range;
use std::ptr::with_exposed_provenance;

use ferrule_engine::node::{Layout, NodeError, NodeGroup, NodeMemory, WaitTable};
use nix::sys::sysinfo::sysinfo;

use super::control::{Control, TicketRecord};
use crate::comm::{Comm, tags};
use crate::error::{Error, Result};
use crate::runtime::engine;
use crate::{bail, error};

/// What one rank needs in the segment.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Need {
    pub size: usize,
    /// A power of two.
    pub alignment: usize,
    /// Its data must follow the previous rank's with no gap.
    pub contiguous: bool,
}

/// The addresses of a member's data and of its [`Control`].
#[derive(Clone, Copy)]
pub(super) struct PartAddresses {
    pub data: usize,
    pub control: usize,
}

pub(super) struct WindowSegment {
    memory: NodeMemory,
    /// By member, in ascending order.
    ranks: Vec<u32>,
    /// The addresses of the controls, of the first table of records, and of each member's data.
    controls: Range<usize>,
    records: usize,
    data: Vec<usize>,
    /// The length of a table of records.
    origins: usize,
}

/// A segment that is yet to be mapped.
struct Plan<'a> {
    comm: &'a Comm,
    ranks: Vec<u32>,
    layout: Layout,
    /// Offsets.
    controls: usize,
    records: usize,
    data: Vec<usize>,
}

impl<'a> Plan<'a> {
    fn new(comm: &'a Comm, members: &[(u32, Need)]) -> Self {
        let (ranks, needs): (Vec<u32>, Vec<Need>) = members.iter().copied().unzip();
        let mut layout = Layout::new(ranks.len() as u32);
        let controls = layout.allocate_array::<Control>(ranks.len());
        let records = layout.allocate_array::<TicketRecord>(ranks.len() * comm.size() as usize);
        let contiguous = needs.iter().any(|need| need.contiguous);
        let strictest = needs.iter().fold(1, |strictest, need| need.alignment.max(strictest));
        let place = |(index, need): (usize, &Need)| match (contiguous, index) {
            (true, 0) => layout.allocate_pages(need.size, strictest),
            (true, _) => layout.allocate(need.size, 1),
            (false, _) => layout.allocate_pages(need.size, need.alignment),
        };
        let data = needs.iter().enumerate().map(place).collect();
        Self { comm, ranks, layout, controls, records, data }
    }

    fn group(&self) -> NodeGroup<'_> {
        let member = self.ranks.partition_point(|&rank| rank < self.comm.rank()) as u32;
        let (context, ranks) = (self.comm.context(), &self.ranks);
        NodeGroup { engine: engine(), context, tag: tags::WINDOW, ranks, member }
    }

    fn into_segment(self, memory: NodeMemory) -> WindowSegment {
        let controls = memory.address(self.controls);
        WindowSegment {
            controls: controls..controls + self.ranks.len() * size_of::<Control>(),
            records: memory.address(self.records),
            data: self.data.iter().map(|&offset| memory.address(offset)).collect(),
            origins: self.comm.size() as usize,
            ranks: self.ranks,
            memory,
        }
    }
}

/// The kernel would agree to any length, and kill the program when it touches too much.
fn check_fits_node(members: &[(u32, Need)]) -> Result<()> {
    let bytes = members.iter().fold(0, |sum, (_, need)| need.size.saturating_add(sum));
    let memory = sysinfo().map_or(u64::MAX, |it| it.ram_total().saturating_add(it.swap_total()));
    if bytes as u64 > memory {
        bail!(NoMem, "the window needs {bytes} bytes on this node, which has only {memory}");
    }
    Ok(())
}

fn refusal(error: NodeError) -> Error {
    match error {
        NodeError::Engine(error) => error.into(),
        error => error!(NoMem, "the window has no memory: {error}"),
    }
}

impl WindowSegment {
    /// A segment that no other rank has mapped yet.
    pub fn create(comm: &Comm, members: &[(u32, Need)]) -> Result<Self> {
        check_fits_node(members)?;
        let plan = Plan::new(comm, members);
        let memory = NodeMemory::create(&plan.group(), &plan.layout).map_err(refusal)?;
        Ok(plan.into_segment(memory))
    }

    /// It is collective over `members`. `None` if this rank cannot map the segment.
    pub fn share(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let (fits, plan) = (check_fits_node(members), Plan::new(comm, members));
        let memory = NodeMemory::share(&plan.group(), fits.is_ok().then_some(&plan.layout));
        Ok(fits.and(memory.map_err(refusal))?.map(|memory| plan.into_segment(memory)))
    }

    /// As [`Self::share`], for all of `comm`, where there is no link to pass a descriptor over.
    pub fn share_by_path(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let ours = (comm.rank() == 0).then(|| Self::create(comm, members));
        let path = ours.as_ref().map(|ours| ours.as_ref().ok().and_then(|it| it.memory.path()));
        let (None, Some(path)) = (&ours, comm.broadcast_value(0, path)?) else {
            return ours.transpose();
        };
        let plan = Plan::new(comm, members);
        let memory = NodeMemory::open(&plan.group(), &plan.layout, &path).map_err(refusal)?;
        Ok(memory.map(|memory| plan.into_segment(memory)))
    }

    /// To be called once all members have mapped it, so that a window holds no descriptor.
    pub fn close_descriptor(&mut self) {
        self.memory.close_descriptor();
    }

    pub fn waits(&self) -> &WaitTable {
        self.memory.waits()
    }

    pub fn rank_of(&self, member: u32) -> u32 {
        self.ranks[member as usize]
    }

    /// The addresses of a member's part.
    pub fn part(&self, rank: u32) -> Option<PartAddresses> {
        let member = self.ranks.binary_search(&rank).ok()?;
        let control = self.controls.start + member * size_of::<Control>();
        Some(PartAddresses { data: self.data[member], control })
    }

    /// The member that one of the segment's controls belongs to.
    #[inline]
    pub fn owner(&self, control: &Control) -> usize {
        let address = std::ptr::from_ref(control).addr();
        assert!(self.controls.contains(&address));
        (address - self.controls.start) / size_of::<Control>()
    }

    /// The table that goes with one of the segment's controls.
    #[inline]
    pub fn records(&self, control: &Control) -> &[TicketRecord] {
        let (tables, start) = (
            with_exposed_provenance::<TicketRecord>(self.records),
            self.owner(control) * self.origins,
        );
        // SAFETY: the segment has a table for each member, and a record consists of atomics.
        unsafe { std::slice::from_raw_parts(tables.add(start), self.origins) }
    }
}
