//! Copies between two processes' own buffers, made by the kernel.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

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
