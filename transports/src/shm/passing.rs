//! Bytes and descriptors over a socket, without blocking.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, cmsg_space, recvmsg, sendmsg,
};

const CONTROL_LEN: usize = cmsg_space::<[RawFd; 2]>();

/// Room for two descriptors, aligned as a `cmsghdr`. Every wake-up needs one, so it is on the stack.
#[repr(align(8))]
struct Control([u8; CONTROL_LEN]);

/// Sends as many of `bytes` as fit. `descriptors` go with the first, and need a Unix socket.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let raw = Vec::from_iter(descriptors.iter().map(AsRawFd::as_raw_fd));
    let rights = (!raw.is_empty()).then_some(ControlMessage::ScmRights(&raw));
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    let socket = socket.as_fd().as_raw_fd();
    Ok(sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights.as_slice(), flags, None)?)
}

/// Reads into `bytes`, and appends the descriptors that came with them: at most two.
pub fn receive(
    socket: impl AsFd,
    bytes: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut control = Control([0; CONTROL_LEN]);
    let mut slices = [IoSliceMut::new(bytes)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message =
        recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut slices, Some(&mut control.0), flags)?;
    // The kernel drops descriptors that do not fit under the limit, and says only "truncated".
    for control in message.cmsgs().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just opened these for us alone.
            descriptors.extend(raw.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    Ok(message.bytes)
}
