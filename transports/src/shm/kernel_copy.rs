//! Copies between two processes' own buffers: by the kernel, or by us where the peer's is in its arena.

use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::os::fd::AsFd;

use ferrule_datatype::{Buffer, MemoryKind};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::Shm;
use super::arena::Arena;
use crate::transport::Rma;
use crate::{Access, Exposure, Key, LinkId, PathCapabilities, Transfer};

/// Below this, a system call costs more than a second copy.
const WORTH_A_CALL: usize = 32 << 10;

/// About a microsecond. A peer's frame can be here before the peer has begun to wait for the
/// answer.
const LOOKS_FOR_PRESENCE: u32 = 2048;

pub const CAPABILITIES: PathCapabilities = PathCapabilities {
    memory: &[MemoryKind::Host],
    min_len: WORTH_A_CALL,
    segment: usize::MAX,
    min_block: None,
    uses_cpu: true,
};

/// A neighbour's address space. The kernel may still refuse any one copy.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour(Pid);

impl Neighbour {
    /// The process at the other end of `socket`, if we can read `nonce` at its `address`.
    pub(super) fn verify(socket: impl AsFd, address: u64, nonce: [u8; 16]) -> Option<Self> {
        // The kernel translates the pid into our namespace; one that the peer told us could be
        // any process here.
        let credentials = getsockopt(&socket, sockopt::PeerCredentials).ok()?;
        let neighbour = Self(Pid::from_raw(credentials.pid()));
        let mut found = [0; 16];
        neighbour.read(address, &mut found).ok()?;
        (found == nonce).then_some(neighbour)
    }

    pub(super) fn pid(self) -> Pid {
        self.0
    }

    pub fn read(self, address: u64, into: &mut [u8]) -> io::Result<()> {
        in_full(address, into.len(), |done, remote| {
            process_vm_readv(self.0, &mut [IoSliceMut::new(&mut into[done..])], &[remote])
        })
    }

    pub fn write(self, address: u64, from: &[u8]) -> io::Result<()> {
        in_full(address, from.len(), |done, remote| {
            process_vm_writev(self.0, &[IoSlice::new(&from[done..])], &[remote])
        })
    }
}

/// One call moves a little under 2 GiB at most.
fn in_full(
    address: u64,
    len: usize,
    mut copy: impl FnMut(usize, RemoteIoVec) -> nix::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match copy(done, RemoteIoVec { base: address as usize + done, len: len - done })? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            copied => done += copied,
        }
    }
    Ok(())
}

impl Shm {
    pub fn publish_arena(&self, address: usize) {
        if let Some((arena, _)) = Arena::holding(address) {
            self.connector.bell.arena().publish(arena);
        }
    }

    fn read(&mut self, id: LinkId, address: u64, into: &mut [u8]) -> bool {
        let link = &mut self.links[id];
        match link.mapped(address, into.len()) {
            // SAFETY: so many bytes are mapped there, and they are another process's.
            Some(from) => unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) },
            None => return link.neighbour().is_some_and(|it| it.read(address, into).is_ok()),
        }
        true
    }

    fn write(&mut self, id: LinkId, address: u64, from: &[u8]) -> bool {
        let link = &mut self.links[id];
        match link.mapped(address, from.len()) {
            // SAFETY: as in `read`, and the peer has given us a key to them.
            Some(into) => unsafe { into.copy_from_nonoverlapping(from.as_ptr(), from.len()) },
            None => return link.neighbour().is_some_and(|it| it.write(address, from).is_ok()),
        }
        true
    }
}

impl Rma for Shm {
    fn has_path(&self, _: LinkId) -> bool {
        self.kernel_copy
    }

    fn expose(
        &mut self,
        _: LinkId,
        (memory, _): (Range<usize>, MemoryKind),
        _: Access,
    ) -> Option<(Key, usize)> {
        self.publish_arena(memory.start);
        Some((Key::of_address(memory.start), 0))
    }

    fn retire(&mut self, exposure: Exposure, moved: usize) {
        match exposure.access {
            Access::Read => self.by_kernel.sent += moved as u64,
            Access::Write => self.by_kernel.received += moved as u64,
        }
    }

    fn accepts(&self, id: LinkId, key: &Key) -> bool {
        key.remote_keys.is_none() && self.links[id].neighbour().is_some()
    }

    fn get(&mut self, id: LinkId, key: Key, into: (Buffer, Range<usize>), _: u64) -> Transfer {
        let (mut buffer, range) = into;
        if let (None, Some(bytes)) = (key.remote_keys, buffer.bytes_mut())
            && self.read(id, key.address, &mut bytes[range.clone()])
        {
            self.by_kernel.received += range.len() as u64;
            return Transfer::Done;
        }
        Transfer::Refused
    }

    fn put(&mut self, id: LinkId, key: Key, from: (Buffer, Range<usize>), _: u64) -> Transfer {
        let (buffer, range) = from;
        if let (None, Some(bytes)) = (key.remote_keys, buffer.bytes())
            && self.write(id, key.address, &bytes[range.clone()])
        {
            self.by_kernel.sent += range.len() as u64;
            return Transfer::Done;
        }
        Transfer::Refused
    }

    fn maps(&mut self, id: LinkId, key: &Key, len: usize) -> bool {
        self.links[id].mapped(key.address, len).is_some()
    }

    fn peer_is_polling(&self, id: LinkId) -> bool {
        let connection = &self.links[id].connection;
        (0..LOOKS_FOR_PRESENCE).any(|_| connection.peer_is_present())
    }
}
