//! Finding a way to another node of the job, which has told us all its addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Socket, Type};

pub fn listen_anywhere() -> io::Result<TcpListener> {
    let anywhere: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, 0).into(), (Ipv4Addr::UNSPECIFIED, 0).into()];
    TcpListener::bind(&anywhere[..])
}

pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let up = getifaddrs()?.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = up.filter_map(|interface| interface.address).filter_map(|address| {
        let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
        let v6 = v6.filter(|v6| !v6.is_unicast_link_local()).map(IpAddr::from);
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6)
    });
    Ok(addresses.collect())
}

/// Those of a node's addresses that are worth a call.
pub fn foreign_addresses(mut addresses: Vec<IpAddr>, port: u16) -> io::Result<Vec<SocketAddr>> {
    // An address that both nodes have, as loopback's or Docker's, leads to this one.
    let own = own_addresses()?;
    if !addresses.iter().all(|address| own.contains(address)) {
        addresses.retain(|address| !own.contains(address));
    }
    Ok(addresses.into_iter().map(|it| (it, port).into()).collect())
}

/// Calls all addresses at once, so that dead ones cost no time. Returns the winner's index too.
pub fn first_to_connect(addresses: &[SocketAddr], limit: Duration) -> Option<(usize, TcpStream)> {
    // A race for each of many nodes at the same time could take all of the head's descriptors.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut calls = Vec::from_iter(addresses.iter().enumerate().filter_map(|(index, &address)| {
        let socket =
            Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None).ok()?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => None,
            _ => Some((index, socket)),
        }
    }));
    let deadline = Instant::now() + limit;
    while !calls.is_empty() {
        let left = PollTimeout::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        let ends = calls.iter().map(|(_, socket)| PollFd::new(socket.as_fd(), PollFlags::POLLOUT));
        let mut ends = Vec::from_iter(ends);
        _ = poll(&mut ends, left);
        let Some(ended) = ends.iter().position(|end| end.any() == Some(true)) else { continue };
        let (index, socket) = calls.remove(ended);
        if socket.peer_addr().is_ok() && socket.set_nonblocking(false).is_ok() {
            return Some((index, socket.into()));
        }
    }
    None
}
