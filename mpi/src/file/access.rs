//! Reading and writing: MPI's many calls are one [`Access`], done in one of a few ways.

use std::sync::Arc;

use ferrule_datatype::{Buffer, HostCopy};

use super::hints::{Choice, Hints};
use super::locks::Locking;
use super::representation::Converted;
use super::transfer::Transfer;
use super::view::Tiling;
use super::{Direction, File, State, two_phase};
use crate::datatype::{Datatype, Equivalent};
use crate::error::Result;
use crate::request::future::{block_on, run};
use crate::request::{Request, Status};
use crate::staging::host_copy;
use crate::{bail, error};

/// Where in the view an access begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// So many etypes from its start.
    At(usize),
    /// At this process's own pointer, which moves on.
    Individual,
    /// At the pointer that all processes share, which moves on. In a collective call, they take
    /// their places in the order of their ranks.
    Shared,
}

/// Copies of a datatype in the program's memory.
pub struct Data {
    pub(super) buffer: Buffer,
    pub(super) datatype: Datatype,
    pub(super) count: usize,
    address: usize,
}

impl Data {
    /// `count` copies of `datatype` at `base`.
    ///
    /// # Safety
    ///
    /// As for [`Datatype::buffer`], until the access that is given this data has ended. The
    /// memory must be writable unless the data is only written to a file.
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let buffer = unsafe { datatype.buffer(base, count) }?;
        Ok(Self { buffer, datatype: datatype.clone(), count, address: base.expose_provenance() })
    }

    /// The address that the datatype's displacements count from.
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The type of one copy.
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// Fills `out` with the values' bytes, without their gaps, from byte `offset` on. Panics if
    /// there are too few.
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        self.buffer.pack(offset, out);
    }

    /// The reverse of [`Data::pack`].
    pub fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        self.buffer.unpack(offset, bytes);
    }
}

/// One read or write.
pub struct Access {
    /// Which of the two.
    pub direction: Direction,
    /// Where in the view.
    pub position: Position,
    /// Where in memory.
    pub data: Data,
}

/// A split collective that has begun.
pub(super) struct Split {
    kind: (Direction, std::mem::Discriminant<Position>),
    request: Request,
}

/// An access that lacks only its place.
struct Prepared {
    tiling: Arc<Tiling>,
    /// In the file's representation.
    buffer: Buffer,
    etypes: usize,
    ending: Ending,
}

/// What is left to do once a transfer is over.
struct Ending {
    direction: Direction,
    len: usize,
    /// What the transfer's buffer points into, if the data is converted.
    converted: Option<Converted>,
    /// What stands for the data, if that is on a GPU.
    on_host: Option<HostCopy>,
}

impl Ending {
    fn status(mut self, moved: Result<usize>) -> Result<Status> {
        let stored = match (self.direction, &mut self.converted, moved?) {
            (Direction::Write, ..) => return Ok(Status::of_len(self.len)),
            (Direction::Read, Some(converted), moved) => converted.decode(moved)?,
            (Direction::Read, None, moved) => moved,
        };
        self.on_host.iter().try_for_each(|copy| copy.store(stored))?;
        Ok(Status::of_len(stored))
    }
}

impl File {
    /// Reads or writes, whatever other processes do. A read stops at the end of the file.
    pub fn access(&self, access: Access) -> Result<Status> {
        let (transfer, ending) = self.independent(access)?;
        ending.status(transfer.run())
    }

    /// Starts [`File::access`].
    pub fn start_access(&self, access: Access) -> Result<Request> {
        let (transfer, ending) = self.independent(access)?;
        let transfer = self.0.background.start(transfer);
        Ok(self.start(async move { ending.status(run(transfer).await) }))
    }

    /// Reads or writes together with all other processes. If one fails, all do.
    pub fn access_all(&self, access: Access) -> Result<Status> {
        block_on(self.collective(access)?)
    }

    /// Starts [`File::access_all`].
    pub fn start_access_all(&self, access: Access) -> Result<Request> {
        Ok(self.start(self.collective(access)?))
    }

    /// Begins a split collective. A file has at most one at a time.
    pub fn begin_access_all(&self, access: Access) -> Result<()> {
        let kind = (access.direction, std::mem::discriminant(&access.position));
        let request = self.start_access_all(access)?;
        self.0.state.lock().split = Some(Split { kind, request });
        Ok(())
    }

    /// Ends the split collective that began with this direction and this kind of position.
    pub fn end_access_all(&self, direction: Direction, position: Position) -> Result<Status> {
        let kind = (direction, std::mem::discriminant(&position));
        let split = self.0.state.lock().split.take_if(|split| split.kind == kind);
        let path = self.path();
        split
            .ok_or_else(|| error!(Io, "no matching `_begin` call is pending on {path:?}"))?
            .request
            .wait()
    }

    /// Fills `values` as far as the file reaches, and returns how many were read.
    pub fn read<T: Equivalent>(&self, position: Position, values: &mut [T]) -> Result<usize> {
        self.read_by(Self::access, position, values)
    }

    /// [`File::read`] by all processes together.
    pub fn read_all<T: Equivalent>(&self, position: Position, values: &mut [T]) -> Result<usize> {
        self.read_by(Self::access_all, position, values)
    }

    /// Writes all of `values`.
    pub fn write<T: Equivalent>(&self, position: Position, values: &[T]) -> Result<()> {
        self.write_by(Self::access, position, values)
    }

    /// [`File::write`] by all processes together.
    pub fn write_all<T: Equivalent>(&self, position: Position, values: &[T]) -> Result<()> {
        self.write_by(Self::access_all, position, values)
    }

    fn read_by<T: Equivalent>(
        &self,
        way: Way,
        position: Position,
        into: &mut [T],
    ) -> Result<usize> {
        // SAFETY: the access ends within the borrow, and any bytes are valid values.
        let data = unsafe { Data::new(into.as_mut_ptr().cast(), into.len(), &T::datatype()) }?;
        let status = way(self, Access { direction: Direction::Read, position, data })?;
        Ok(status.len.checked_div(size_of::<T>()).unwrap_or(0))
    }

    fn write_by<T: Equivalent>(&self, way: Way, position: Position, from: &[T]) -> Result<()> {
        let base = from.as_ptr().cast_mut().cast();
        // SAFETY: the access ends within the borrow, and only reads.
        let data = unsafe { Data::new(base, from.len(), &T::datatype()) }?;
        way(self, Access { direction: Direction::Write, position, data }).map(drop)
    }

    fn independent(&self, access: Access) -> Result<(Transfer, Ending)> {
        let position = access.position;
        let prepared = self.prepare(access)?;
        let start = self.claim(position, prepared.etypes)?;
        self.transfer(prepared, start)
    }

    fn collective(&self, access: Access) -> Result<impl Future<Output = Result<Status>> + use<>> {
        self.check_no_split()?;
        let position = access.position;
        let prepared = self.prepare(access).map_err(|error| self.decline(error))?;
        let start = match position {
            Position::Shared => self.claim_in_rank_order(prepared.etypes)?,
            _ => self.claim(position, prepared.etypes)?,
        };
        let (transfer, ending) = self.transfer(prepared, start).map_err(|e| self.decline(e))?;
        let (file, ticket) = (self.0.clone(), self.0.calls.ticket());
        Ok(async move {
            let work = two_phase::run(&file, &transfer);
            ending.status(file.calls.run(ticket, work).await)
        })
    }

    /// Checks an access, and converts what is to be written.
    fn prepare(&self, Access { direction, position, mut data }: Access) -> Result<Prepared> {
        self.check_allows(direction)?;
        if position != Position::Shared {
            self.check_seekable()?;
        }
        let tiling = self.tiling();
        let on_host = host_copy(&data.buffer)?;
        if let Some(copy) = &on_host {
            // SAFETY: the ending keeps the copy until the transfer is over.
            (data.buffer, data.address) = (unsafe { copy.buffer() }, copy.translate(data.address));
            if direction == Direction::Write {
                copy.load()?;
            }
        }
        let mut ending = Ending { direction, len: data.buffer.len(), converted: None, on_host };
        let representation = &tiling.view.representation;
        let buffer = if representation.conversion().is_some() {
            let converted = ending.converted.insert(Converted::new(data, representation)?);
            if direction == Direction::Write {
                converted.encode()?;
            }
            // SAFETY: the ending is kept, and left alone, until the transfer is over.
            unsafe { converted.buffer() }
        } else {
            data.buffer
        };
        let (len, size) = (buffer.len(), tiling.etype_size);
        if !len.is_multiple_of(size) {
            bail!(Type, "the data takes {len} bytes in the file, no multiple of etype's {size}");
        }
        Ok(Prepared { etypes: tiling.etypes(len), tiling, buffer, ending })
    }

    /// The etype at which an access begins. A pointer moves past the access.
    fn claim(&self, position: Position, etypes: usize) -> Result<usize> {
        match position {
            Position::At(start) => Ok(start),
            Position::Individual => {
                let pointer = &mut self.0.state.lock().pointer;
                Ok(std::mem::replace(pointer, pointer.saturating_add(etypes)))
            }
            Position::Shared => self.advance_shared(etypes),
        }
    }

    fn transfer(&self, prepared: Prepared, start: usize) -> Result<(Transfer, Ending)> {
        let Prepared { tiling, buffer, ending, .. } = prepared;
        let region = tiling.region(tiling.position(start)?, buffer.len())?;
        let (storage, direction) = (self.storage()?, ending.direction);
        let State { atomic, hints, .. } = *self.0.state.lock();
        let locking = self.locking(direction, atomic, &hints);
        Ok((Transfer { storage, direction, region, buffer, atomic, locking, hints }, ending))
    }

    /// A lock that only guards against other opens of the file is not required.
    fn locking(&self, direction: Direction, atomic: bool, hints: &Hints) -> Locking {
        let writes = direction == Direction::Write;
        let sieves = writes && hints.sieve(direction) == Choice::Enable;
        if sieves || atomic && self.has_several_writers() {
            Locking::Required
        } else if atomic || writes && hints.locks_writes {
            Locking::IfGranted
        } else {
            Locking::No
        }
    }
}

type Way = fn(&File, Access) -> Result<Status>;
