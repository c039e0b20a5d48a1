//! Getting a rank's PMI socket back from Ferrule's `mpiexec`, after a wrapper has closed it.
//!
//! Python's `subprocess` closes the descriptors that it inherits. So the node's agent keeps a copy
//! of each rank's end, and hands it to any process of the same user that names it. Of the processes
//! that have the socket, the one that locks it first is the rank, until it exits.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::environment::{PMI_FD, PMI_RANK, PMI_SIZE, PMI_SOURCE, read};
use crate::framed;

/// Which socket the agent gave to a rank, and where to ask for it again.
pub struct Source {
    /// The agent's name in the abstract namespace of Unix sockets.
    pub address: String,
    pub inode: u64,
}

impl Source {
    /// The value of [`PMI_SOURCE`]. It repeats the other three variables, since a launcher that
    /// runs inside the rank replaces those and leaves this one.
    pub fn encode(&self, fd: RawFd, rank: u32, size: u32) -> String {
        format!("{fd}:{rank}:{size}:{}:{}", self.inode, self.address)
    }

    /// `None` unless the `PMI_*` variables are those that Ferrule's `mpiexec` set.
    pub(crate) fn current() -> Option<Self> {
        let [fd, rank, size] = [PMI_FD, PMI_RANK, PMI_SIZE].map(read::<u32>);
        let text: String = read(PMI_SOURCE)?;
        let (inode, address) =
            text.strip_prefix(&format!("{}:{}:{}:", fd?, rank?, size?))?.split_once(':')?;
        Some(Self { address: address.to_owned(), inode: inode.parse().ok()? })
    }

    /// Asks the agent for the socket.
    pub(crate) fn fetch(&self) -> io::Result<UnixStream> {
        let agent = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.address)?)?;
        framed::send_all(&agent, &self.inode.to_ne_bytes())?;
        let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let fd = loop {
            match recvmsg::<()>(agent.as_raw_fd(), &mut buffers, Some(&mut control), flags) {
                Err(Errno::EINTR) => {}
                message => match message?.cmsgs()?.next() {
                    Some(ControlMessageOwned::ScmRights(fds)) => break fds[0],
                    _ => return Err(io::ErrorKind::NotFound.into()),
                },
            }
        };
        // SAFETY: the kernel has just made this descriptor for us.
        let socket = unsafe { UnixStream::from_raw_fd(fd) };
        // Once the agent is gone, anybody may take its name.
        (inode(socket.as_fd())? == self.inode)
            .then_some(socket)
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

pub fn inode(socket: BorrowedFd) -> io::Result<u64> {
    Ok(nix::sys::stat::fstat(socket)?.st_ino)
}

/// Takes the rank, unless another process has. No child inherits such a lock, and an exit frees it.
pub(crate) fn lock(socket: &UnixStream) -> bool {
    // SAFETY: `flock` is plain data, and zeroes describe the whole file.
    let whole = libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { std::mem::zeroed() } };
    !matches!(fcntl(socket, FcntlArg::F_SETLK(&whole)), Err(Errno::EAGAIN | Errno::EACCES))
}
