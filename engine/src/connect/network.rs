//! The options and limits of our sockets.

use std::io;
use std::time::Duration;

use ferrule_transports::silence::peer_timeout;
use nix::sys::resource::{Resource, getrlimit};
use socket2::{Socket, TcpKeepalive};

/// The kernel refuses a longer time between keep-alive probes.
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(32767);

/// The kernel takes `TCP_USER_TIMEOUT` as a signed number of milliseconds.
const LONGEST_USER_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Has the kernel fail a connected TCP socket once the other node has been silent for
/// [`peer_timeout`], whether the socket is idle or has unacknowledged data.
pub fn detect_silence(socket: &Socket) -> io::Result<()> {
    let sixth = (peer_timeout() / 6).clamp(Duration::from_secs(1), LONGEST_KEEPALIVE);
    let probes = TcpKeepalive::new().with_time(sixth).with_interval(sixth).with_retries(5);
    socket.set_tcp_keepalive(&probes)?;
    socket.set_tcp_user_timeout(Some(peer_timeout().min(LONGEST_USER_TIMEOUT)))
}

/// How many descriptors the process may have open.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |(soft, _)| soft as usize)
}
