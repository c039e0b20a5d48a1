//! Which accesses are allowed when, and the synchronisation in which the target takes part.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use ferrule_datatype::Buffer;

use super::{LockKind, Window, tags};
use crate::attribute::Attributed;
use crate::error::Result;
use crate::group::Group;
use crate::request::{Request, test_once, wait_all};
use crate::{bail, error};

/// Of the calls on a window, at least one in this many makes a pass.
const CALLS_PER_PASS: u32 = 256;

/// Why a target may be accessed, other than for a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Permission {
    None,
    Started,
    Locked(LockKind),
    /// The program has promised that no lock conflicts.
    Unchecked,
    /// Part of a lock-all. The lock is taken at the first access.
    Deferred,
    /// A thread is waiting for the lock.
    Locking,
}

/// This process's access epoch.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Epoch {
    None,
    /// After a fence, with an access since.
    Fenced,
    Started(Vec<u32>),
    /// With this many targets.
    Locked(u32),
    LockedAll,
}

pub(super) struct Epochs {
    pub epoch: Epoch,
    pub permissions: Vec<Permission>,
    /// The last fence allowed for accesses after it.
    fenced: bool,
    /// While we are exposed: the receives of the origins' notices that they have completed.
    exposure: Option<Vec<Request>>,
    /// At least one.
    calls_to_pass: u32,
}

impl Epochs {
    pub fn new(size: u32) -> Self {
        let permissions = vec![Permission::None; size as usize];
        let calls_to_pass = CALLS_PER_PASS;
        Self { epoch: Epoch::None, permissions, fenced: false, exposure: None, calls_to_pass }
    }

    /// Whether the target may be accessed with no further step.
    #[inline(always)]
    fn is_open(&self, rank: u32) -> bool {
        matches!(
            self.permissions[rank as usize],
            Permission::Started | Permission::Locked(_) | Permission::Unchecked
        ) || matches!(self.epoch, Epoch::Fenced)
    }

    /// False if it is time for a pass.
    #[inline(always)]
    pub fn count_calls(&mut self, calls: u32) -> bool {
        let rest = self.calls_to_pass.saturating_sub(calls);
        self.calls_to_pass = if rest == 0 { CALLS_PER_PASS } else { rest };
        rest != 0
    }

    /// Counts an access, unless the target is not open or it is time for a pass.
    #[inline(always)]
    pub fn admits_fast_path(&mut self, rank: u32) -> bool {
        let admits = self.calls_to_pass > 1 && self.is_open(rank);
        if admits {
            self.calls_to_pass -= 1;
        }
        admits
    }

    /// For a lock or a start, after which the last fence no longer allows for accesses.
    pub fn begin_access(&mut self) -> Result<()> {
        self.check_idle().inspect(|()| self.fenced = false)
    }

    /// Returns the permissions that the epoch had.
    pub fn end_access(&mut self) -> Vec<Permission> {
        self.epoch = Epoch::None;
        let none = vec![Permission::None; self.permissions.len()];
        std::mem::replace(&mut self.permissions, none)
    }

    /// Forgets one target of [`Epoch::Locked`], and returns its permission.
    pub fn end_lock(&mut self, rank: u32) -> Permission {
        self.epoch = match self.epoch {
            Epoch::Locked(count @ 2..) => Epoch::Locked(count - 1),
            _ => Epoch::None,
        };
        std::mem::replace(&mut self.permissions[rank as usize], Permission::None)
    }

    /// Fails if an access epoch is open.
    fn check_idle(&self) -> Result<()> {
        let (begun, ending) = match self.epoch {
            Epoch::None => return Ok(()),
            Epoch::Fenced => ("fence", "fence"),
            Epoch::Started(_) => ("start", "complete"),
            Epoch::Locked(_) => ("lock", "unlock"),
            Epoch::LockedAll => ("lock_all", "unlock_all"),
        };
        bail!(RmaSync, "the epoch of MPI_Win_{begun} is still open; call MPI_Win_{ending} first")
    }

    fn check_unexposed(&self) -> Result<()> {
        if self.exposure.is_some() {
            bail!(RmaSync, "the epoch of MPI_Win_post is still open; call MPI_Win_wait first");
        }
        Ok(())
    }

    /// For a call that all ranks make together.
    fn end_fenced(&mut self) -> Result<()> {
        self.check_unexposed()?;
        if self.epoch == Epoch::Fenced {
            self.epoch = Epoch::None;
        }
        self.check_idle()
    }
}

impl Window {
    /// Fails unless the target may be accessed in this epoch.
    pub(super) fn enter(&self, rank: u32) -> Result<()> {
        let mut epochs = self.0.epochs.lock();
        if epochs.is_open(rank) {
            return Ok(());
        }
        match epochs.epoch {
            Epoch::None | Epoch::Fenced if epochs.fenced => epochs.epoch = Epoch::Fenced,
            Epoch::LockedAll => {
                drop(epochs);
                self.acquire_deferred(rank)?;
            }
            _ => bail!(
                RmaSync,
                "no epoch is open for rank {rank}; call MPI_Win_fence, MPI_Win_start or \
                 MPI_Win_lock first"
            ),
        }
        Ok(())
    }

    /// Completes every rank's accesses. It is collective. With `more`, accesses may follow.
    pub fn fence(&self, more: bool) -> Result<()> {
        self.0.epochs.lock().end_fenced()?;
        let completed = self.complete_all(true);
        self.0.comm.barrier()?;
        self.0.epochs.lock().fenced = more;
        self.progress_on_completion();
        completed
    }

    /// Ends the window. It is collective.
    ///
    /// If a rank has died, it fails and ends the window all the same, with any epoch that is open.
    pub fn free(&self) -> Result<()> {
        if self.loss().is_some() {
            self.abandon_epochs();
        }
        self.0.epochs.lock().end_fenced()?;
        self.delete_attributes()?;
        let completed = self.complete_all(true);
        self.0.epochs.lock().fenced = false;
        let met = match self.0.comm.may_lose_members() {
            false => self.0.comm.barrier(),
            true => self.0.comm.agree(0).and_then(|_| self.loss().map_or(Ok(()), Err)),
        };
        self.stop_serving();
        completed.and(met)
    }

    /// A program that has met a death seldom closes its epochs, and others may wait for its locks.
    fn abandon_epochs(&self) {
        let mut epochs = self.0.epochs.lock();
        let (permissions, exposure) = (epochs.end_access(), epochs.exposure.take());
        drop(epochs);
        // These can only report the loss again.
        _ = self.release_all(permissions);
        _ = wait_all(exposure.into_iter().flatten());
    }

    /// Exposes this rank's part to `origins`, until [`Self::wait`].
    pub fn post(&self, origins: &Group) -> Result<()> {
        let origins = self.ranks_of(origins)?;
        let mut epochs = self.0.epochs.lock();
        epochs.check_unexposed()?;
        epochs.exposure = Some(self.expect_notices(&origins, tags::COMPLETED));
        drop(epochs);
        self.give_notices(&origins, tags::POSTED)
    }

    /// Waits until `targets` have posted, and allows accesses to them until [`Self::complete`].
    pub fn start(&self, targets: &Group) -> Result<()> {
        let targets = self.ranks_of(targets)?;
        self.0.epochs.lock().begin_access()?;
        wait_all(self.expect_notices(&targets, tags::POSTED))?;
        let mut epochs = self.0.epochs.lock();
        targets.iter().for_each(|&rank| epochs.permissions[rank as usize] = Permission::Started);
        epochs.epoch = Epoch::Started(targets);
        Ok(())
    }

    /// Completes the accesses since [`Self::start`].
    pub fn complete(&self) -> Result<()> {
        let targets = {
            let Epochs { epoch, permissions, .. } = &mut *self.0.epochs.lock();
            let Epoch::Started(targets) = epoch else {
                bail!(RmaSync, "there is no epoch to complete; call MPI_Win_start first");
            };
            let targets = std::mem::take(targets);
            targets.iter().for_each(|&rank| permissions[rank as usize] = Permission::None);
            *epoch = Epoch::None;
            targets
        };
        self.progress_on_completion();
        self.complete_all(true).and(self.give_notices(&targets, tags::COMPLETED))
    }

    /// Waits until the origins of [`Self::post`] have completed.
    pub fn wait(&self) -> Result<()> {
        let notices = self.0.epochs.lock().exposure.take().ok_or_else(unexposed)?;
        self.progress_on_completion();
        wait_all(notices).map(drop)
    }

    /// As [`Self::wait`], if that would return at once.
    pub fn test(&self) -> Result<bool> {
        let over = test_once(|| {
            let notices = &self.0.epochs.lock().exposure;
            notices.iter().flatten().all(Request::is_done).then_some(())
        });
        over.map_or(Ok(false), |()| self.wait().map(|()| true))
    }

    /// Completes the accesses to every target: here, or `remotely` too.
    pub(super) fn complete_all(&self, remotely: bool) -> Result<()> {
        self.0.outstanding.lock().end_row();
        let busy = self.0.outstanding.lock().busy();
        if remotely {
            fence(SeqCst);
            busy.iter().for_each(|&rank| self.start_flush(rank));
        }
        busy.into_iter().map(|rank| self.wait_for_transfers(rank)).fold(Ok(()), Result::and)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let stranger = |index| error!(Group, "rank {index} of the group is not in the window");
        let members = group.members().iter().enumerate();
        members
            .map(|(index, it)| self.0.comm.members().position(it).ok_or_else(|| stranger(index)))
            .collect()
    }

    fn expect_notices(&self, ranks: &[u32], tag: i32) -> Vec<Request> {
        ranks.iter().map(|&rank| self.start_receive(rank, tag, Buffer::EMPTY)).collect()
    }

    fn give_notices(&self, ranks: &[u32], tag: i32) -> Result<()> {
        ranks.iter().try_for_each(|&rank| self.start_send(rank, tag, Buffer::EMPTY).free())
    }
}

fn unexposed() -> error::Error {
    error!(RmaSync, "there is no epoch to wait for; call MPI_Win_post first")
}
