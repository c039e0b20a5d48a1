//! Put, get and the accumulates: their checks, and the choice of route.

use ferrule_datatype::Buffer;
use ferrule_engine::Key;

use super::active_message::ActiveMessage;
use super::fast_path::copy_mapped;
use super::progress::count_calls;
use super::rdma::Direction;
use super::region::Region;
use super::update::Update;
use super::{Flavor, Target, Window};
use crate::datatype::Datatype;
use crate::error::{Error, Result};
use crate::op::Op;
use crate::request::{Peer, Request, Status};
use crate::{bail, error};

/// Data in a target's window.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The target.
    pub rank: Peer,
    /// In the target's units. In a dynamic window, an address.
    pub displacement: isize,
    /// How many copies of `datatype` lie there.
    pub count: usize,
    /// How they lie.
    pub datatype: &'a Datatype,
}

/// An access that has been issued. It holds the target's rank, unless it is over already.
#[derive(Clone, Copy)]
pub struct Issued(Option<u32>);

/// An access that has passed its checks.
struct Access<'a> {
    rank: u32,
    target: &'a Target,
    region: Region,
}

/// How a put or get reaches its target.
enum Route {
    Mapped(Buffer),
    Rdma(Key),
    Message,
}

impl Access<'_> {
    fn issued(&self) -> Issued {
        Issued(self.target.mapped().is_none().then_some(self.rank))
    }

    fn mapped(&self) -> Result<Option<Buffer>> {
        self.target.buffer(&self.region)
    }
}

impl Window {
    /// Copies `data` to the target.
    #[inline(always)]
    pub fn put(&self, data: Buffer, to: Place) -> Result<Issued> {
        let Some((_, there)) = self.fast_path(&to, data.len()) else {
            return self.put_any(data, to);
        };
        copy_mapped(&data, &there);
        data.check_gpu()?;
        Ok(Issued(None))
    }

    /// Copies from the target to `room`.
    #[inline(always)]
    pub fn get(&self, room: Buffer, from: Place) -> Result<Issued> {
        let Some((_, there)) = self.fast_path(&from, room.len()) else {
            return self.get_any(room, from);
        };
        copy_mapped(&there, &room);
        room.check_gpu()?;
        Ok(Issued(None))
    }

    /// Combines `operand` into the target's data, atomically for each element. A `result` receives
    /// what was there before. `MPI_NO_OP` needs no operand.
    #[inline(always)]
    pub fn accumulate(
        &self,
        operand: Option<(Buffer, &Datatype)>,
        result: Option<(Buffer, &Datatype)>,
        at: Place,
        op: &Op,
    ) -> Result<Issued> {
        if let Some(operand) = &operand
            && self.update_by_fast_path(operand, &result, &at, op).is_some()
        {
            return Ok(Issued(None));
        }
        self.accumulate_any(operand, result, at, op)
    }

    #[inline(never)]
    fn accumulate_any(
        &self,
        operand: Option<(Buffer, &Datatype)>,
        result: Option<(Buffer, &Datatype)>,
        at: Place,
        op: &Op,
    ) -> Result<Issued> {
        let update = Update::of(op, at.datatype)?;
        let operand = alike("origin", operand, at.datatype)?.unwrap_or_default();
        self.update(update, operand, alike("result", result, at.datatype)?, at)
    }

    /// Stores `new` if the target's one value equals `expected`. `result` receives the old value.
    #[inline]
    pub fn compare_and_swap(
        &self,
        expected: Buffer,
        new: Buffer,
        result: Buffer,
        at: Place,
    ) -> Result<Issued> {
        self.update(Update::swap(&expected, &new, at.datatype)?, Buffer::EMPTY, Some(result), at)
    }

    /// A request that completes when the access's buffers may be used again.
    pub fn request_for(&self, issued: Issued) -> Request {
        self.progress_on_completion();
        self.0.outstanding.lock().end_row();
        let Issued(Some(rank)) = issued else { return Request::DONE };
        let (window, mark) = (self.clone(), self.0.outstanding.lock().mark(rank));
        Request::polling(move || {
            Some(window.0.outstanding.lock().poll(mark)?.map(|()| Status::default()))
        })
    }

    #[inline(never)]
    fn put_any(&self, data: Buffer, to: Place) -> Result<Issued> {
        let Some(access) = self.access(to, |room| fit("origin", data.len(), "target", room))?
        else {
            return Ok(Issued(None));
        };
        let issued = access.issued();
        match self.route(&access, &data)? {
            Route::Mapped(there) => copy(&data, &there)?,
            Route::Rdma(key) => {
                self.transfer(access.rank, key, &access.region, Direction::Put, &data)
            }
            Route::Message
                if self.copy_unaided(access.rank, &access.region, Direction::Put, &data) =>
            {
                return Ok(Issued(None));
            }
            Route::Message => {
                self.send_access(access.rank, ActiveMessage::Put(access.region), data, None)?
            }
        }
        Ok(issued)
    }

    #[inline(never)]
    fn get_any(&self, room: Buffer, from: Place) -> Result<Issued> {
        let Some(access) = self.access(from, |len| fit("target", len, "origin", room.len()))?
        else {
            return Ok(Issued(None));
        };
        let (issued, room) = (access.issued(), room.truncated(access.region.len));
        match self.route(&access, &room)? {
            Route::Mapped(there) => copy(&there, &room)?,
            Route::Rdma(key) => {
                self.transfer(access.rank, key, &access.region, Direction::Get, &room)
            }
            Route::Message
                if self.copy_unaided(access.rank, &access.region, Direction::Get, &room) =>
            {
                return Ok(Issued(None));
            }
            Route::Message => self.send_access(
                access.rank,
                ActiveMessage::Get(access.region),
                Buffer::EMPTY,
                Some(room),
            )?,
        }
        Ok(issued)
    }

    #[inline(always)]
    fn route(&self, access: &Access, local: &Buffer) -> Result<Route> {
        Ok(match access.mapped()? {
            Some(there) => Route::Mapped(there),
            // A transfer for each run would take a copy to or from the GPU for each.
            None if local.on_gpu().is_some() && !access.region.is_one_run() => Route::Message,
            None => self.usable_key(access.rank).map_or(Route::Message, Route::Rdma),
        })
    }

    fn update(
        &self,
        update: Update,
        operand: Buffer,
        result: Option<Buffer>,
        at: Place,
    ) -> Result<Issued> {
        let extent = |len| {
            let changed = fit("origin", operand.len(), "target", len)?;
            result.as_ref().map_or(Ok(changed), |result| fit("target", len, "result", result.len()))
        };
        let Some(access) = self.access(at, extent)? else { return Ok(Issued(None)) };
        let (Some(there), Some(control)) = (access.mapped()?, access.target.control()) else {
            return self.update_remote(access, update, operand, result);
        };
        self.guarded(control, || {
            result.as_ref().inspect(|result| there.copy_to(result));
            update.apply(&operand, &there);
        });
        [&operand, &there].into_iter().chain(&result).try_for_each(Buffer::check_gpu)?;
        Ok(Issued(None))
    }

    /// Checks an access. `extent` is given the place's length, and says how much of it is used.
    /// `None` if there is nothing to do.
    fn access(
        &self,
        place: Place,
        extent: impl FnOnce(usize) -> Result<usize>,
    ) -> Result<Option<Access<'_>>> {
        let Some(rank) = rank_of(place.rank)? else { return Ok(None) };
        let target = self.target(rank)?;
        place.datatype.check_committed()?;
        let len = extent(place.datatype.size_of(place.count)?)?;
        self.enter(rank)?;
        count_calls(self.0.epochs.lock(), 1);
        if len == 0 {
            return Ok(None);
        }
        let start = place.displacement.checked_mul(target.unit as isize);
        match start.and_then(|start| Region::new(start, len, place.datatype)) {
            Some(region) if self.may_touch(target, &region) => {
                Ok(Some(Access { rank, target, region }))
            }
            _ => Err(self.out_of_range(rank, place.displacement, len)),
        }
    }

    /// What another rank has attached to a dynamic window is for that rank to check.
    pub(super) fn may_touch(&self, target: &Target, region: &Region) -> bool {
        match region.span() {
            Some(span) if span.end <= target.size => true,
            Some(_) if self.0.flavor == Flavor::Dynamic => {
                target.mapped().is_none() || self.0.attached.lock().covers(region)
            }
            _ => false,
        }
    }

    #[cold]
    fn out_of_range(&self, rank: u32, displacement: isize, len: usize) -> Error {
        let Target { size, unit, .. } = self.0.targets[rank as usize];
        match self.0.flavor {
            Flavor::Dynamic => error!(
                RmaRange,
                "target_disp is {displacement:#x}, but rank {rank} has not attached {len} bytes there"
            ),
            _ if displacement < 0 => {
                error!(Disp, "target_disp is {displacement}, which is negative")
            }
            _ => error!(
                RmaRange,
                "{len} bytes at target_disp {displacement} (in units of {unit} bytes) reach outside \
                 the window of rank {rank}, which has {size} bytes"
            ),
        }
    }

    fn update_remote(
        &self,
        access: Access,
        update: Update,
        operand: Buffer,
        result: Option<Buffer>,
    ) -> Result<Issued> {
        let result = result.map(|result| result.truncated(access.region.len));
        if let Some(old) = self.update_unaided(access.rank, &access.region, update, &operand) {
            result
                .as_ref()
                .inspect(|result| result.unpack(0, &old))
                .map_or(Ok(()), Buffer::check_gpu)?;
            return Ok(Issued(None));
        }
        let (region, fetch) = (access.region, result.is_some());
        let message = ActiveMessage::Update { region, update, operand: operand.len(), fetch };
        self.send_access(access.rank, message, operand, result)?;
        Ok(Issued(Some(access.rank)))
    }
}

/// `None` for [`Peer::Null`].
#[inline(always)]
pub(super) fn rank_of(target: Peer) -> Result<Option<u32>> {
    match target {
        Peer::Rank(rank) => Ok(Some(rank)),
        Peer::Null => Ok(None),
        Peer::Any => bail!(Rank, "the target rank is MPI_ANY_SOURCE"),
    }
}

fn copy(from: &Buffer, to: &Buffer) -> Result<()> {
    from.copy_to(to);
    Ok(from.check_gpu().and(to.check_gpu())?)
}

/// Returns `len`, if that many bytes fit `room`.
fn fit(from: &str, len: usize, to: &str, room: usize) -> Result<usize> {
    if len > room {
        bail!(Type, "the {from}'s count and datatype describe {len} bytes, but the {to}'s {room}");
    }
    Ok(len)
}

/// The buffer, if its elements are the target's.
fn alike(
    side: &str,
    data: Option<(Buffer, &Datatype)>,
    target: &Datatype,
) -> Result<Option<Buffer>> {
    let Some((buffer, datatype)) = data else { return Ok(None) };
    match (datatype.uniform(), target.uniform()) {
        _ if buffer.is_empty() => Ok(Some(buffer)),
        (Some(ours), Some(theirs)) if ours != theirs && ours.primitive() != theirs.primitive() => {
            let (ours, theirs) = (ours.name(), theirs.name());
            bail!(Type, "the {side}'s datatype consists of {ours}, but the target's of {theirs}")
        }
        _ => Ok(Some(buffer)),
    }
}
