//! Synchronisation in which the target takes no part: locks and flushes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::access::rank_of;
use super::active_message::ActiveMessage;
use super::epoch::{Epoch, Permission};
use super::progress::count_completion;
use super::{LockKind, Window};
use crate::error::{Error, Result};
use crate::request::{Peer, wait_until};
use crate::runtime::engine;
use crate::{bail, error};

impl Window {
    /// Waits for a lock on the target. With `unchecked`, the program promises that none conflicts.
    pub fn lock(&self, kind: LockKind, target: impl Into<Peer>, unchecked: bool) -> Result<()> {
        let Some(rank) = rank_of(target.into())? else { return Ok(()) };
        self.target(rank)?;
        let mut epochs = self.0.epochs.lock();
        epochs.epoch = match epochs.epoch {
            Epoch::Locked(_) if epochs.permissions[rank as usize] != Permission::None => {
                bail!(RmaSync, "rank {rank} is locked already; call MPI_Win_unlock first")
            }
            Epoch::Locked(count) => Epoch::Locked(count + 1),
            _ => epochs.begin_access().map(|()| Epoch::Locked(1))?,
        };
        epochs.permissions[rank as usize] =
            if unchecked { Permission::Unchecked } else { Permission::Locking };
        drop(epochs);
        if unchecked {
            return Ok(());
        }
        self.acquire(rank, kind).inspect_err(|_| _ = self.0.epochs.lock().end_lock(rank))
    }

    /// Completes the accesses to the target, and gives up its lock.
    pub fn unlock(&self, target: impl Into<Peer>) -> Result<()> {
        let Some(rank) = rank_of(target.into())? else { return Ok(()) };
        self.target(rank)?;
        let mut epochs = self.0.epochs.lock();
        let permission = match (&epochs.epoch, epochs.permissions[rank as usize]) {
            (Epoch::Locked(_), Permission::Locked(_) | Permission::Unchecked) => {
                epochs.end_lock(rank)
            }
            _ => bail!(RmaSync, "rank {rank} is not locked by MPI_Win_lock"),
        };
        drop(epochs);
        let released = self.release(rank, permission).and(self.wait_for_transfers(rank));
        self.progress_on_completion();
        released
    }

    /// A shared lock on every rank.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let mut epochs = self.0.epochs.lock();
        epochs.begin_access()?;
        epochs.epoch = Epoch::LockedAll;
        epochs.permissions.fill(if unchecked {
            Permission::Unchecked
        } else {
            Permission::Deferred
        });
        drop(epochs);
        // The program may touch mapped memory with no further call.
        let at_once = if unchecked { &[][..] } else { &self.0.mapped_ranks };
        let locked = at_once.iter().try_for_each(|&rank| self.acquire(rank, LockKind::Shared));
        locked.inspect_err(|_| _ = self.unlock_all())
    }

    /// Completes all accesses, and ends the epoch of [`Self::lock_all`].
    pub fn unlock_all(&self) -> Result<()> {
        let mut epochs = self.0.epochs.lock();
        if epochs.epoch != Epoch::LockedAll {
            bail!(RmaSync, "the window is not locked by MPI_Win_lock_all");
        }
        let permissions = epochs.end_access();
        drop(epochs);
        let released = self.release_all(permissions);
        self.progress_on_completion();
        released
    }

    /// Completes the accesses to a locked target.
    #[inline(always)]
    pub fn flush(&self, target: impl Into<Peer>) -> Result<()> {
        fence(SeqCst);
        self.flush_one(target.into(), true)
    }

    /// Waits until the buffers of the accesses to a locked target may be used again.
    #[inline(always)]
    pub fn flush_local(&self, target: impl Into<Peer>) -> Result<()> {
        self.flush_one(target.into(), false)
    }

    /// As [`Self::flush`], for every target.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_every(true)
    }

    /// As [`Self::flush_local`], for every target.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_every(false)
    }

    /// Orders this process's own loads and stores with the accesses of others.
    #[inline]
    pub fn sync(&self) {
        self.progress_on_completion();
        fence(SeqCst);
    }

    #[inline(always)]
    fn flush_one(&self, target: Peer, remotely: bool) -> Result<()> {
        let Some(rank) = rank_of(target)? else { return Ok(()) };
        let is_mapped = self.target(rank)?.mapped().is_some();
        let epochs = self.0.epochs.lock();
        if let Permission::None | Permission::Started = epochs.permissions[rank as usize] {
            return Err(unlocked(rank));
        }
        if !is_mapped {
            drop(epochs);
            return self.flush_remote(rank, remotely);
        }
        count_completion(epochs);
        Ok(())
    }

    #[inline(never)]
    fn flush_remote(&self, rank: u32, remotely: bool) -> Result<()> {
        if remotely {
            self.start_flush(rank);
        }
        self.progress_on_completion();
        self.wait_for_transfers(rank)
    }

    fn flush_every(&self, remotely: bool) -> Result<()> {
        if !matches!(self.0.epochs.lock().epoch, Epoch::Locked(_) | Epoch::LockedAll) {
            bail!(RmaSync, "no rank is locked; call MPI_Win_lock or MPI_Win_lock_all first");
        }
        self.progress_on_completion();
        self.complete_all(remotely)
    }

    /// Takes the lock that a lock-all has deferred, or waits for the thread that does.
    pub(super) fn acquire_deferred(&self, rank: u32) -> Result<()> {
        let ours = wait_until(|| match &mut self.0.epochs.lock().permissions[rank as usize] {
            Permission::Locking => None,
            permission @ Permission::Deferred => {
                *permission = Permission::Locking;
                Some(true)
            }
            _ => Some(false),
        });
        let undo =
            |_: &Error| self.0.epochs.lock().permissions[rank as usize] = Permission::Deferred;
        if !ours {
            return Ok(());
        }
        let locked = self.acquire(rank, LockKind::Shared).inspect_err(undo);
        // Other threads may sleep in the wait above.
        engine().notify();
        locked
    }

    fn acquire(&self, rank: u32, kind: LockKind) -> Result<()> {
        match self.epoch_lock(rank) {
            Some(lock) => lock.acquire(kind)?,
            None => {
                self.send_acknowledged(rank, ActiveMessage::Lock(kind));
                self.wait_for_transfers(rank)?;
            }
        }
        self.0.epochs.lock().permissions[rank as usize] = Permission::Locked(kind);
        Ok(())
    }

    /// Completes all accesses, and gives up the locks among `permissions`.
    pub(super) fn release_all(&self, permissions: Vec<Permission>) -> Result<()> {
        // The flushes of all targets are under way at once.
        let busy = self.0.outstanding.lock().busy();
        busy.into_iter().for_each(|rank| match self.epoch_lock(rank) {
            Some(_) => self.start_flush(rank),
            None => self.flush_writes(rank),
        });
        let released =
            self.ranks().zip(permissions).map(|(rank, permission)| self.release(rank, permission));
        released.fold(Ok(()), Result::and).and(self.complete_all(false))
    }

    /// Starts to complete the accesses and give up the lock. [`Self::wait_for_transfers`] ends that.
    fn release(&self, rank: u32, permission: Permission) -> Result<()> {
        let Permission::Locked(kind) = permission else {
            fence(SeqCst);
            self.start_flush(rank);
            return Ok(());
        };
        if let Some(lock) = self.epoch_lock(rank) {
            let mut settled = Ok(());
            if self.0.targets[rank as usize].mapped().is_none() {
                self.start_flush(rank);
                settled = self.wait_for_transfers(rank);
            }
            lock.release(self.0.comm.rank(), kind);
            return settled;
        }
        // The target cannot tell when RDMA, or the reading of a long get, is over.
        self.flush_writes(rank);
        let settled = self.wait_for_transfers(rank);
        self.0.outstanding.lock().begin_flush(rank, true);
        self.send_acknowledged(rank, ActiveMessage::Unlock(kind));
        settled
    }
}

#[cold]
fn unlocked(rank: u32) -> Error {
    error!(RmaSync, "rank {rank} is not locked; call MPI_Win_lock or MPI_Win_lock_all first")
}
