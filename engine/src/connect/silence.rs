//! Noticing a node that vanished while data was on its way to it.
//!
//! Keep-alive probes only a connection with nothing to send, and retransmission goes on for a
//! quarter of an hour. `TCP_USER_TIMEOUT` would cut that short, but would also give up on a peer
//! that merely computes while its window is full. Such a peer's kernel still answers.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

/// Whether the other end of a TCP socket has been asked again and again, and has not answered for
/// `patience`.
pub fn is_unanswered(socket: &OwnedFd, patience: Duration) -> bool {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain data, and the kernel writes at most `len` bytes of it. For a
    // socket of another kind it writes none.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let place = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len);
        info
    };
    info.tcpi_retransmits.max(info.tcpi_probes) >= 2
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= patience
}
