//! This node's addresses, and the options and limits of our sockets.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use ferrule_base::settings::engine::INTERFACES;
use ferrule_transports::silence::peer_timeout;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::resource::{Resource, getrlimit};
use socket2::{Socket, TcpKeepalive};

/// The kernel refuses a longer time between keep-alive probes.
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(32767);

/// Interfaces that lead to containers and guests, and often have one address on every node.
const HOST_ONLY: [&str; 6] = ["docker", "virbr", "br-", "veth", "cni", "podman"];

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

/// Whether `address` leads to this node.
pub fn is_own_address(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback()
        || getifaddrs().is_ok_and(|mut all| all.any(|it| usable_address(&it) == Some(address)))
}

/// The addresses by which other nodes may reach this one, the most promising first.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let wanted = INTERFACES.get();
    let mut found = Vec::from_iter(getifaddrs()?.filter_map(|interface| {
        let name = &interface.interface_name;
        let address = usable_address(&interface)?;
        let host_only = HOST_ONLY.iter().any(|prefix| name.starts_with(prefix));
        let preference = match wanted.is_empty() {
            true if address.is_loopback() => return None,
            true => usize::from(host_only),
            false => wanted.iter().position(|wanted| wanted == name)?,
        };
        Some((preference, address))
    }));
    if found.is_empty() && !wanted.is_empty() {
        return Err(io::Error::other(format!(
            "no interface named in FERRULE_INTERFACES={} is up and has an address",
            wanted.join(",")
        )));
    }
    found.sort_by_key(|&(preference, address)| (preference, address.is_ipv6()));
    Ok(found.into_iter().map(|(_, address)| address).collect())
}

fn usable_address(interface: &InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address.filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))?;
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    // A link-local address means nothing without the caller's own interface number.
    let v6 = address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|v6| !v6.is_unicast_link_local());
    v4.or(v6.map(IpAddr::from))
}
