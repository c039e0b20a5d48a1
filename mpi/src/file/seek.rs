//! Changing the view, and moving the file pointers.

use std::io::SeekFrom;

use super::view::Tiling;
use super::{File, View};
use crate::agreement::Uniform;
use crate::datatype::Datatype;
use crate::error::Result;
use crate::info::Info;
use crate::{bail, error};

impl File {
    /// What this process sees of the file.
    pub fn view(&self) -> View {
        self.tiling().view.clone()
    }

    /// Sets this process's view, and both pointers to its start. It is collective.
    pub fn set_view(&self, view: View, info: &Info) -> Result<()> {
        self.check_no_split()?;
        let name = view.representation.name().to_owned();
        let tiling = Tiling::new(view, self.mode().write);
        let name = Uniform::new(self.0.comm.rank(), name);
        let mine = (name, self.0.shared.counted(), self.hints_with(info));
        let mine = tiling.as_ref().map(|_| mine).map_err(Clone::clone);
        let (name, counter, hints) =
            self.combine(mine, |a, b| (a.0.merge(b.0), a.1.max(b.1), a.2))?;
        name.into_value("datarep")?;
        self.0.shared.set(counter, 0);
        let hints = self.safe_hints(hints)?;
        let mut state = self.0.state.lock();
        (state.tiling, state.pointer, state.hints) = (tiling?, 0, hints);
        Ok(())
    }

    /// Where the shared pointer of a sequential file is, in bytes: `MPI_DISPLACEMENT_CURRENT`. It
    /// is collective.
    pub fn current_displacement(&self) -> Result<usize> {
        if !self.mode().sequential {
            bail!(Arg, "disp is MPI_DISPLACEMENT_CURRENT, which needs MPI_MODE_SEQUENTIAL");
        }
        self.byte_offset(self.claim_in_rank_order(0)?)
    }

    /// The extent of `datatype` in the view's representation.
    pub fn type_extent(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.tiling().view.representation.plan(datatype)?.extent())
    }

    /// Where in the file the view's etype number `offset` begins.
    pub fn byte_offset(&self, offset: usize) -> Result<usize> {
        let tiling = self.tiling();
        tiling.offset(tiling.position(offset)?)
    }

    /// This process's own pointer, in etypes.
    pub fn position(&self) -> Result<usize> {
        self.check_seekable()?;
        Ok(self.0.state.lock().pointer)
    }

    /// Moves this process's own pointer, by etypes.
    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        let pointer = self.resolve(to, self.position()?)?;
        self.0.state.lock().pointer = pointer;
        Ok(())
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<usize> {
        self.check_seekable()?;
        self.advance_shared(0)
    }

    /// Moves the shared pointer, by etypes. It is collective, and all must pass the same.
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        self.check_seekable()?;
        let counter = self.combine(Ok(self.0.shared.counted()), usize::max)?;
        // Only now have all earlier writes ended, which the end of the file depends on.
        let pointer =
            self.agree_on("the new position", self.resolve(to, self.0.shared.get(counter)))?;
        self.0.shared.set(counter, pointer);
        Ok(())
    }

    /// Moves the shared pointer on, and returns where it was.
    pub(super) fn advance_shared(&self, etypes: usize) -> Result<usize> {
        self.storage().and_then(|_| self.0.shared.advance(&self.0.comm, etypes))
    }

    /// Moves the shared pointer past the `etypes` of every process, and returns where ours begin.
    pub(super) fn claim_in_rank_order(&self, etypes: usize) -> Result<usize> {
        let mine = (self.0.shared.counted(), etypes);
        let all = self.agree(|agreement| agreement.gather(Ok(mine)))?;
        let counter = all.iter().map(|&(counted, _)| counted).fold(0, usize::max);
        let start = self.0.shared.get(counter);
        let after = |ranks| all[..ranks].iter().map(|it| it.1).fold(start, usize::saturating_add);
        self.0.shared.set(counter, after(all.len()));
        Ok(after(self.0.comm.rank() as usize))
    }

    fn resolve(&self, to: SeekFrom, current: usize) -> Result<usize> {
        let (from, by) = match to {
            SeekFrom::Start(offset) => (offset as usize, 0),
            SeekFrom::Current(by) => (current, by),
            SeekFrom::End(by) => (self.tiling().end(self.size()?), by),
        };
        let target = i64::try_from(from).ok().and_then(|from| from.checked_add(by));
        target.and_then(|target| target.try_into().ok()).ok_or_else(|| {
            error!(Arg, "offset is {by}, which from position {from} leads outside the view")
        })
    }
}
