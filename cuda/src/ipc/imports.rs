//! The neighbours' allocations that we have mapped.

use std::collections::VecDeque;
use std::ffi::c_uint;
use std::io::{self, Read};
use std::sync::Arc;

use ferrule_base::settings::cuda::CUDA_IPC;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::{Export, Owner};
use crate::driver::{Address, call};
use crate::{Context, monitor};

const MOST_MAPPINGS: usize = 1024;

const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// It is closed once the cache and every copy from it have let go.
pub struct Mapping {
    context: &'static Context,
    owner: Owner,
    id: u64,
    start: Address,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(_current) = self.context.enter_if_alive() {
            // SAFETY: we opened it, and no work uses it.
            _ = unsafe { call!(cuIpcCloseMemHandle(self.start)) };
        }
    }
}

struct Imports {
    owners: Vec<(Owner, Socket)>,
    /// The least recently used first.
    mappings: VecDeque<Arc<Mapping>>,
}

static IMPORTS: Mutex<Imports> =
    Mutex::new(Imports { owners: Vec::new(), mappings: VecDeque::new() });

/// The address in `context` of `len` exported bytes. `None` if they cannot be mapped.
pub fn import(
    context: &'static Context,
    export: &Export,
    len: usize,
) -> Option<(usize, Arc<Mapping>)> {
    if !(*CUDA_IPC.get() && export.offset.checked_add(len)? <= export.len && monitor::start()) {
        return None;
    }
    let is_it =
        |it: &Arc<Mapping>| (it.id, it.owner, it.context) == (export.id, export.owner, context);
    let mut imports = IMPORTS.lock();
    let mapping = match imports.mappings.iter().rposition(is_it) {
        Some(at) => imports.mappings.remove(at)?,
        None => Arc::new(imports.open(context, export)?),
    };
    imports.mappings.push_back(mapping.clone());
    Some((mapping.start + export.offset, mapping))
}

pub fn drop_revoked() {
    // Closing may wait for the GPU, so it is not done under the lock.
    let _revoked = { IMPORTS.lock().take_revoked() };
}

pub fn drop_all() {
    let mut imports = IMPORTS.lock();
    imports.owners.clear();
    imports.mappings.clear();
}

impl Imports {
    fn open(&mut self, context: &'static Context, export: &Export) -> Option<Mapping> {
        let Export { owner, id, handle, .. } = *export;
        // An old driver refuses a new allocation while the one that had its address is mapped.
        drop(self.take_revoked());
        if self.mappings.len() == MOST_MAPPINGS {
            self.mappings.pop_front();
        }
        if self.owners.iter().all(|(known, _)| *known != owner) {
            self.owners.push((owner, connect(owner).ok()?));
        }
        let (_current, mut start) = (context.enter().ok()?, 0);
        // SAFETY: it stores one address, and the driver checks the handle.
        let opened =
            unsafe { call!(cuIpcOpenMemHandle_v2(&mut start, handle, LAZY_ENABLE_PEER_ACCESS)) };
        opened.inspect_err(|failure| tracing::info!(%failure, "no CUDA IPC")).ok()?;
        Some(Mapping { context, owner, id, start })
    }

    fn take_revoked(&mut self) -> Vec<Arc<Mapping>> {
        let (Self { owners, mappings }, mut revoked) = (self, Vec::new());
        owners.retain_mut(|(owner, socket)| {
            loop {
                let mut bytes = [0; 8];
                let id = match socket.read(&mut bytes) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => return true,
                    Ok(8) => Some(u64::from_le_bytes(bytes)),
                    _ => None,
                };
                mappings.retain(|it| {
                    let is_revoked = it.owner == *owner && id.is_none_or(|n| n == it.id);
                    is_revoked.then(|| revoked.push(it.clone())).is_none()
                });
                if id.is_none() {
                    return false;
                }
            }
        });
        revoked
    }
}

fn connect(owner: Owner) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    socket.set_nonblocking(true)?;
    socket.connect(&owner.address()?)?;
    Ok(socket)
}
