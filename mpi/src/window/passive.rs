//! Synchronisation in which the target takes no part: locks and flushes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use ferrule_engine::Pattern;

use super::access::rank_of;
use super::control::Control;
use super::epoch::{Epoch, Right};
use super::orders::Order;
use super::{Atomics, LockKind, Window, tags};
use crate::error::{Error, Result};
use crate::request::{Peer, progress, wait_until};
use crate::runtime::engine;
use crate::{bail, error};

/// A program may spin on a mapped window while others wait for its messages, or for its core. So
/// one flush in this many makes progress, even where there is nothing to wait for.
const FLUSHES_PER_PASS: u32 = 32;

impl Window {
    /// Waits for a lock on the target. With `unchecked`, the program promises that none conflicts.
    pub fn lock(&self, kind: LockKind, target: impl Into<Peer>, unchecked: bool) -> Result<()> {
        let Some(rank) = rank_of(target.into())? else { return Ok(()) };
        self.target(rank)?;
        let mut epochs = self.0.epochs.lock();
        epochs.epoch = match epochs.epoch {
            Epoch::Locked(_) if epochs.rights[rank as usize] != Right::None => {
                bail!(RmaSync, "rank {rank} is locked already; call MPI_Win_unlock first")
            }
            Epoch::Locked(count) => Epoch::Locked(count + 1),
            _ => epochs.make_way().map(|()| Epoch::Locked(1))?,
        };
        epochs.rights[rank as usize] = if unchecked { Right::Unchecked } else { Right::Locking };
        drop(epochs);
        if unchecked { Ok(()) } else { self.acquire(rank, kind) }
    }

    /// Completes the accesses to the target, and gives up its lock.
    pub fn unlock(&self, target: impl Into<Peer>) -> Result<()> {
        let Some(rank) = rank_of(target.into())? else { return Ok(()) };
        self.target(rank)?;
        let mut epochs = self.0.epochs.lock();
        epochs.epoch = match (&epochs.epoch, epochs.rights[rank as usize]) {
            (&Epoch::Locked(count), Right::Locked(_) | Right::Unchecked) => {
                if count > 1 {
                    Epoch::Locked(count - 1)
                } else {
                    Epoch::None
                }
            }
            _ => bail!(RmaSync, "rank {rank} is not locked by MPI_Win_lock"),
        };
        let right = std::mem::replace(&mut epochs.rights[rank as usize], Right::None);
        drop(epochs);
        let released = self.release(rank, right).and(self.settle(rank));
        self.breathe();
        released
    }

    /// A shared lock on every rank.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let mut epochs = self.0.epochs.lock();
        epochs.make_way()?;
        epochs.epoch = Epoch::LockedAll;
        epochs.rights.fill(if unchecked { Right::Unchecked } else { Right::Promised });
        drop(epochs);
        // The program may touch mapped memory with no further call.
        let mut mapped =
            self.ranks().filter(|&rank| self.0.targets[rank as usize].mapped.is_some());
        mapped.try_for_each(|rank| self.redeem(rank))
    }

    /// Completes all accesses, and ends the epoch of [`Self::lock_all`].
    pub fn unlock_all(&self) -> Result<()> {
        let mut epochs = self.0.epochs.lock();
        if epochs.epoch != Epoch::LockedAll {
            bail!(RmaSync, "the window is not locked by MPI_Win_lock_all");
        }
        epochs.epoch = Epoch::None;
        let none = vec![Right::None; epochs.rights.len()];
        let rights = std::mem::replace(&mut epochs.rights, none);
        drop(epochs);
        let released = self.ranks().zip(rights).map(|(rank, right)| self.release(rank, right));
        let released = released.fold(Ok(()), Result::and).and(self.complete_all(false));
        self.breathe();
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
        self.breathe();
        fence(SeqCst);
    }

    #[inline(always)]
    fn flush_one(&self, target: Peer, remotely: bool) -> Result<()> {
        let Some(rank) = rank_of(target)? else { return Ok(()) };
        let is_mapped = self.target(rank)?.mapped.is_some();
        if let Right::None | Right::Started = self.0.epochs.lock().rights[rank as usize] {
            return Err(unlocked(rank));
        }
        if !is_mapped {
            return self.flush_afar(rank, remotely);
        }
        self.breathe();
        Ok(())
    }

    #[inline(never)]
    fn flush_afar(&self, rank: u32, remotely: bool) -> Result<()> {
        if remotely {
            self.confirm(rank);
        }
        self.breathe();
        self.settle(rank)
    }

    fn flush_every(&self, remotely: bool) -> Result<()> {
        if !matches!(self.0.epochs.lock().epoch, Epoch::Locked(_) | Epoch::LockedAll) {
            bail!(RmaSync, "no rank is locked; call MPI_Win_lock or MPI_Win_lock_all first");
        }
        self.breathe();
        self.complete_all(remotely)
    }

    /// Makes progress, always if there may be orders to serve and else now and then.
    #[inline(always)]
    fn breathe(&self) {
        let mut epochs = self.0.epochs.lock();
        epochs.quiet_flushes += 1;
        if epochs.quiet_flushes == FLUSHES_PER_PASS || !self.0.all_mapped {
            epochs.quiet_flushes = 0;
            drop(epochs);
            pass();
        }
    }

    /// Takes the lock that a lock-all has promised, or waits for the thread that does.
    pub(super) fn redeem(&self, rank: u32) -> Result<()> {
        let ours = wait_until(|| match &mut self.0.epochs.lock().rights[rank as usize] {
            Right::Locking => None,
            right @ Right::Promised => {
                *right = Right::Locking;
                Some(true)
            }
            _ => Some(false),
        });
        if ours { self.acquire(rank, LockKind::Shared) } else { Ok(()) }
    }

    fn acquire(&self, rank: u32, kind: LockKind) -> Result<()> {
        let acquired = match (self.adapter(rank), self.0.targets[rank as usize].control()) {
            (Some(adapter), _) => adapter.lock(kind),
            (None, Some(control)) => self.acquire_mapped(control, kind),
            (None, None) => {
                self.ask(rank, &Order::Lock(kind));
                self.settle(rank)
            }
        };
        // After a failure the epoch can still be closed, with nothing to release.
        let right = if acquired.is_ok() { Right::Locked(kind) } else { Right::Unchecked };
        self.0.epochs.lock().rights[rank as usize] = right;
        acquired
    }

    fn acquire_mapped(&self, control: &Control, kind: LockKind) -> Result<()> {
        let ticket = control.take_ticket(kind);
        // A probe fails once a member is lost, which may be the one that holds the lock.
        let pattern = Pattern { source: None, tag: Some(tags::REPLY) };
        let loss = || engine().probe(self.0.comm.context(), pattern).err();
        wait_until(|| if control.admits(ticket) { Some(Ok(())) } else { Some(Err(loss()?.into())) })
    }

    /// Once the target is settled after this, the accesses are complete and the lock is free.
    fn release(&self, rank: u32, right: Right) -> Result<()> {
        let Right::Locked(kind) = right else {
            fence(SeqCst);
            self.confirm(rank);
            return Ok(());
        };
        let control = self.0.targets[rank as usize].control();
        if let (Some(control), Atomics::Cpu) = (control, self.0.atomics) {
            self.release_mapped(control, kind);
            return Ok(());
        }
        // The target cannot tell when RDMA, or the reading of a long get, is over.
        let settled = self.settle(rank);
        match self.adapter(rank) {
            Some(adapter) => adapter.unlock(kind)?,
            None => self.ask(rank, &Order::Unlock(kind)),
        }
        settled
    }

    /// Whoever is next may be asleep: a neighbour, or one that serves a distant origin.
    pub(super) fn release_mapped(&self, control: &Control, kind: LockKind) {
        if control.release(kind) {
            let mapped =
                self.ranks().filter(|&rank| self.0.targets[rank as usize].mapped.is_some());
            mapped.for_each(|rank| engine().nudge(self.0.comm.context(), rank));
            engine().notify();
        }
    }
}

#[inline(never)]
fn pass() {
    progress();
}

#[cold]
fn unlocked(rank: u32) -> Error {
    error!(RmaSync, "rank {rank} is not locked; call MPI_Win_lock or MPI_Win_lock_all first")
}
