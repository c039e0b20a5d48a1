//! The allocations of ours that neighbours may have mapped.
//!
//! An entry stays until its memory is freed, since a message that names it may be on its way.

use std::io;
use std::time::{Duration, Instant};

use ferrule_base::Nonce;
use ferrule_base::settings::cuda::{CUDA_IPC, CUDA_IPC_DIRECT};
use nix::sys::socket::{MsgFlags, getsockopt, sockopt};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::{Export, Owner};
use crate::driver::{IpcHandle, call};
use crate::{Allocation, Context, monitor};

/// The monitor asks about each of them every time. Further allocations are staged.
const MOST_EXPORTS: usize = 256;

/// Asking for the free memory takes as long as a short message, so the answer is kept this long.
const FREE_MEMORY_PERIOD: Duration = Duration::from_millis(20);

struct Entry {
    allocation: Allocation,
    handle: IpcHandle,
    is_revoked: bool,
}

struct Exports {
    owner: Owner,
    listener: Socket,
    importers: Vec<Socket>,
    entries: Vec<Entry>,
    free_memory: Option<(&'static Context, Instant, usize)>,
}

static EXPORTS: Mutex<Option<Exports>> = Mutex::new(None);

/// Of the memory at `address`. `None` if the data has to take another way.
pub fn export(allocation: &Allocation, address: usize) -> Option<Export> {
    let is_ours = allocation.context.is_arena(allocation);
    let is_allowed = *CUDA_IPC.get() && (is_ours || *CUDA_IPC_DIRECT.get());
    if !(is_allowed && allocation.is_exportable && monitor::start()) {
        return None;
    }
    let mut exports = EXPORTS.lock();
    if exports.is_none() {
        *exports = Exports::new().ok();
    }
    let exports = exports.as_mut()?;
    if !is_ours && !exports.has_memory_to_spare(allocation) {
        exports.revoke_in(allocation.context);
        return None;
    }
    let (id, handle) = (allocation.id, exports.handle_of(allocation)?);
    let (len, offset) = (allocation.range.len(), address - allocation.range.start);
    Some(Export { owner: exports.owner, id, handle, len, offset })
}

pub fn revoke_freed() {
    EXPORTS.lock().iter_mut().for_each(Exports::revoke_freed);
}

pub fn revoke_all() {
    *EXPORTS.lock() = None;
}

impl Exports {
    fn new() -> io::Result<Self> {
        let (owner, listener) =
            (Owner(Nonce::random().0), Socket::new(Domain::UNIX, Type::SEQPACKET, None)?);
        listener.bind(&owner.address()?)?;
        listener.listen(i32::MAX)?;
        listener.set_nonblocking(true)?;
        let (importers, entries, free_memory) = Default::default();
        Ok(Self { owner, listener, importers, entries, free_memory })
    }

    /// Freed memory stays taken until the monitors at both ends have looked. The program must be able
    /// to do without all that is exported for that long.
    fn has_memory_to_spare(&mut self, allocation: &Allocation) -> bool {
        let context = allocation.context;
        let is_known = self.entries.iter().rev().any(|it| it.allocation.id == allocation.id);
        let is_fresh = |&(of, at, _): &(&Context, Instant, _)| {
            of == context && at.elapsed() < FREE_MEMORY_PERIOD
        };
        let free = self.free_memory.filter(|it| is_known && is_fresh(it)).unwrap_or_else(|| {
            self.revoke_freed();
            (context, Instant::now(), context.free_memory())
        });
        self.free_memory = Some(free);
        let others = self.entries.iter().filter(|it| !it.is_revoked).map(|it| &it.allocation);
        let others = others.filter(|it| it.context == context && it.id != allocation.id);
        others.chain([allocation]).map(|it| it.range.len()).sum::<usize>() <= free.2
    }

    fn handle_of(&mut self, allocation: &Allocation) -> Option<IpcHandle> {
        if let Some(entry) = self.entries.iter_mut().find(|it| it.allocation.id == allocation.id) {
            entry.is_revoked = false;
            return Some(entry.handle);
        }
        if self.entries.len() >= MOST_EXPORTS && !allocation.context.is_arena(allocation) {
            return None;
        }
        let (_current, mut handle) = (allocation.context.enter().ok()?, IpcHandle([[0; 32]; 2]));
        // SAFETY: it stores one handle.
        let got = unsafe { call!(cuIpcGetMemHandle(&mut handle, allocation.range.start)) };
        got.inspect_err(|failure| tracing::debug!(%failure, "not exported")).ok()?;
        self.entries.push(Entry { allocation: allocation.clone(), handle, is_revoked: false });
        Some(handle)
    }

    fn revoke_freed(&mut self) {
        let freed =
            self.entries.extract_if(.., |it| !it.allocation.is_at(it.allocation.range.start));
        let freed = freed.map(|entry| entry.allocation.id).collect();
        self.tell_importers(freed);
    }

    /// Revokes the program's allocations in a context.
    fn revoke_in(&mut self, context: &Context) {
        let mut revoked = Vec::new();
        for Entry { allocation, is_revoked, .. } in &mut self.entries {
            if allocation.context == context && !*is_revoked && !context.is_arena(allocation) {
                *is_revoked = true;
                revoked.push(allocation.id);
            }
        }
        self.tell_importers(revoked);
    }

    fn tell_importers(&mut self, revoked: Vec<u64>) {
        // An importer connects before its first copy ends, and so before the memory can be freed.
        let callers = std::iter::from_fn(|| self.listener.accept().ok()).map(|(socket, _)| socket);
        let us = nix::unistd::geteuid().as_raw();
        let is_ours =
            |it: &Socket| getsockopt(it, sockopt::PeerCredentials).is_ok_and(|it| it.uid() == us);
        self.importers.extend(callers.filter(is_ours));
        // One that cannot be told is hung up on, and then drops all that it has of ours.
        let flags = (MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL).bits();
        for id in revoked {
            self.importers.retain(|it| it.send_with_flags(&id.to_le_bytes(), flags).is_ok());
        }
    }
}
