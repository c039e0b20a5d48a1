//! Creates a segment, and passes it to the other members.

use std::io;

use ferrule_datatype::Buffer;
use ferrule_transports::{Segment, SegmentPath};

use super::layout::Layout;
use super::mapping::Mapping;
use super::wait::WaitTable;
use crate::endpoint::SendMode;
use crate::engine::Engine;
use crate::error::Error;
use crate::ids::ContextId;
use crate::matching::Pattern;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Engine(#[from] Error),
    #[error("cannot map {bytes} bytes of shared memory at a multiple of {alignment}: {cause}")]
    Memory { bytes: usize, alignment: usize, cause: io::Error },
}

impl NodeError {
    fn memory(layout: &Layout, cause: impl Into<io::Error>) -> Self {
        Self::Memory { bytes: layout.bytes(), alignment: layout.alignment(), cause: cause.into() }
    }
}

/// The ranks of a context that are to share memory. A *member* is an index into `ranks`.
#[derive(Clone, Copy)]
pub struct NodeGroup<'a> {
    pub engine: &'static Engine,
    pub context: ContextId,
    /// For the messages that pass the segment around.
    pub tag: i32,
    pub ranks: &'a [u32],
    /// This process.
    pub member: u32,
}

impl NodeGroup<'_> {
    /// Says whether every member has passed true.
    fn all(&self, ours: bool) -> Result<bool, Error> {
        let (first, others) = (self.ranks[0], &self.ranks[1..]);
        if self.member != 0 {
            self.send_flag(first, ours)?;
            return self.receive_flag(first);
        }
        let and_next = |all: bool, &rank: &u32| self.receive_flag(rank).map(|next| all & next);
        let all = others.iter().try_fold(ours, and_next)?;
        others.iter().try_for_each(|&rank| self.send_flag(rank, all))?;
        Ok(all)
    }

    /// True is one byte, and false is none.
    fn send_flag(&self, rank: u32, flag: bool) -> Result<(), Error> {
        let mut byte = 0;
        // SAFETY: the byte outlives the blocking send.
        let data = unsafe { Buffer::contiguous(&raw mut byte, flag.into()) };
        self.engine.send(self.context, rank, self.tag, data, SendMode::Standard)
    }

    fn receive_flag(&self, rank: u32) -> Result<bool, Error> {
        let (mut byte, pattern) = (0, Pattern { source: Some(rank), tag: Some(self.tag) });
        // SAFETY: the byte outlives the blocking receive.
        let room = unsafe { Buffer::contiguous(&raw mut byte, 1) };
        Ok(self.engine.receive(self.context, pattern, room).into_result()?.len == 1)
    }
}

/// One member's mapping of a segment, which is all zeros at first.
pub struct NodeMemory {
    waits: WaitTable,
    mapping: Mapping,
}

impl NodeMemory {
    /// A new segment, which no other member has mapped yet.
    pub fn create(group: &NodeGroup, layout: &Layout) -> Result<Self, NodeError> {
        let segment = Segment::create(layout.bytes());
        Self::map(group, layout, segment.map_err(|cause| NodeError::memory(layout, cause))?)
    }

    /// For another member's segment.
    fn join(group: &NodeGroup, layout: &Layout, segment: Segment) -> Result<Self, NodeError> {
        let mut memory = Self::map(group, layout, segment)?;
        memory.close_descriptor();
        Ok(memory)
    }

    fn map(group: &NodeGroup, layout: &Layout, segment: Segment) -> Result<Self, NodeError> {
        assert!(layout.members() as usize == group.ranks.len());
        if segment.len() < layout.bytes() {
            return Err(NodeError::memory(layout, io::Error::other("the ranks' sizes differ")));
        }
        let mapping = Mapping::new(segment, layout.alignment())
            .map_err(|cause| NodeError::memory(layout, cause))?;
        // SAFETY: a layout begins with room for the table, and the result owns the mapping.
        let waits =
            unsafe { WaitTable::new(group.engine, mapping.base(), layout.members(), group.member) };
        Ok(Self { waits, mapping })
    }

    /// The first member creates a segment and sends it to the others. It is collective. A member
    /// gets `None` if it passes no layout, or if the segment does not reach it.
    pub fn share(group: &NodeGroup, layout: Option<&Layout>) -> Result<Option<Self>, NodeError> {
        let NodeGroup { engine, context, tag, ranks, member } = *group;
        if member != 0 {
            let both = layout.zip(engine.receive_segment(context, ranks[0], tag)?);
            return both.map(|(layout, segment)| Self::join(group, layout, segment)).transpose();
        }
        let mut memory = layout.map(|layout| Self::create(group, layout));
        let segment = memory.iter().flatten().next().map(|memory| memory.mapping.segment());
        for &rank in &ranks[1..] {
            engine.send_segment(context, rank, tag, segment)?;
        }
        memory.iter_mut().flatten().for_each(Self::close_descriptor);
        memory.transpose()
    }

    /// As [`Self::share`], but every member gets the memory or none does. It fails only if a rank
    /// is lost.
    pub fn share_with_all(
        group: &NodeGroup,
        layout: Option<&Layout>,
    ) -> Result<Option<Self>, Error> {
        // A loss shows again in the vote.
        let memory = Self::share(group, layout).ok().flatten();
        Ok(if group.all(memory.is_some())? { memory } else { None })
    }

    /// For a segment from [`Self::create`]. It is valid until [`Self::close_descriptor`].
    pub fn path(&self) -> Option<SegmentPath> {
        SegmentPath::of(self.mapping.segment().descriptor()?)
    }

    /// `None` if this process cannot open the path.
    pub fn open(
        group: &NodeGroup,
        layout: &Layout,
        path: &SegmentPath,
    ) -> Result<Option<Self>, NodeError> {
        let segment = path.open().and_then(|file| Segment::open(file.into()).ok());
        segment.map(|segment| Self::join(group, layout, segment)).transpose()
    }

    /// The memory stays mapped.
    pub fn close_descriptor(&mut self) {
        self.mapping.close_descriptor();
    }

    /// The address of an offset from the layout. Its provenance is exposed.
    pub fn address(&self, offset: usize) -> usize {
        self.mapping.base() + offset
    }

    /// Spares the pages of a range their faults. The layout must be aligned to no more than a page.
    pub fn populate(&self, address: usize, len: usize) {
        self.mapping.segment().populate(address - self.mapping.base(), len);
    }

    #[inline(always)]
    pub fn waits(&self) -> &WaitTable {
        &self.waits
    }
}
