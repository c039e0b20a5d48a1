//! A process's listeners, and the card that leads to them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use ferrule_base::settings::engine::{INTERFACES, PORT_RANGE};
use ferrule_base::{NodeId, Nonce, Secret};
use ferrule_transports::{shm, verbs};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::silence;
use crate::error::explain;
use crate::{Card, Error};

/// The kernel cuts this down to its own limit.
const BACKLOG: i32 = i32::MAX;

/// The kernel refuses a longer time between keep-alive probes.
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(32767);

/// Interfaces that lead to containers and guests, and often have one address on every node.
const HOST_ONLY: [&str; 6] = ["docker", "virbr", "br-", "veth", "cni", "podman"];

/// Callers wait in its backlog until the engine starts.
pub struct Endpoint {
    pub(super) card: Card,
    pub(super) listeners: [Socket; 2],
    pub(crate) shm: shm::Connector,
    pub(crate) verbs: verbs::Connector,
}

impl Endpoint {
    /// Best called before the process starts any thread.
    pub fn bind() -> Result<Self, Error> {
        Self::try_bind()
            .map_err(|error| Error::system(format!("cannot listen for peers: {}", explain(&error))))
    }

    fn try_bind() -> io::Result<Self> {
        // Each peer takes a descriptor.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);

        let network = Self::listen()?;
        let mut addresses = Self::addresses()?.into_iter();
        let random = Nonce::random().0;
        let card = Card {
            node: NodeId::current(),
            secret: Secret::random(),
            local_name: std::array::from_fn(|index| random[index]),
            port: network.local_addr()?.as_socket().map_or(0, |address| address.port()),
            addresses: std::array::from_fn(|_| addresses.next()),
        };
        let local = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        local.bind(&local_address(&card)?)?;
        local.listen(BACKLOG)?;
        let (shm, verbs) = (shm::Connector::new()?, verbs::Connector::default());
        Ok(Self { card, listeners: [local, network], shm, verbs })
    }

    pub fn card(&self) -> Card {
        self.card
    }

    /// A non-blocking TCP listener on every address, on a port that the settings allow.
    pub fn listen() -> io::Result<Socket> {
        let Some(ports) = PORT_RANGE.get().clone() else { return listen_on(0) };
        ports.into_iter().find_map(|port| listen_on(port).ok()).ok_or_else(|| {
            io::Error::other("every port in FERRULE_PORT_RANGE is taken; each rank needs its own")
        })
    }

    /// Sets a TCP socket's options. A listener passes them on to the sockets that it accepts.
    pub fn tune(socket: &Socket) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        // This is how a node that vanishes without closing its sockets is noticed.
        let sixth = silence::check_period().clamp(Duration::from_secs(1), LONGEST_KEEPALIVE);
        let probes = TcpKeepalive::new().with_time(sixth).with_interval(sixth).with_retries(5);
        socket.set_tcp_keepalive(&probes)
    }

    /// Whether the node at the other end of a tuned socket has vanished with data on its way.
    pub fn has_vanished(socket: &Socket) -> bool {
        silence::is_unanswered(socket.as_fd())
    }

    /// How many descriptors the process may have open.
    pub fn descriptor_limit() -> usize {
        getrlimit(Resource::RLIMIT_NOFILE).map_or(usize::MAX, |(soft, _)| soft as usize)
    }

    /// Whether `address` leads to this node.
    pub fn is_own_address(address: IpAddr) -> io::Result<bool> {
        let address = address.to_canonical();
        Ok(address.is_loopback() || getifaddrs()?.any(|it| usable_address(&it) == Some(address)))
    }

    /// The addresses by which other nodes may reach this one, the most promising first.
    pub fn addresses() -> io::Result<Vec<IpAddr>> {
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
}

fn usable_address(interface: &InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address.filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))?;
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    // A link-local address means nothing without the caller's own interface number.
    let v6 = address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|v6| !v6.is_unicast_link_local());
    v4.or(v6.map(IpAddr::from))
}

fn listen_on(port: u16) -> io::Result<Socket> {
    let stream = Type::STREAM.nonblocking();
    let (socket, any) = match Socket::new(Domain::IPV6, stream, None) {
        Ok(socket) => socket.set_only_v6(false).map(|()| (socket, Ipv6Addr::UNSPECIFIED.into()))?,
        Err(_) => (Socket::new(Domain::IPV4, stream, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    // Lets a fixed port be used again at once by the next job.
    socket.set_reuse_address(port != 0)?;
    socket.bind(&SocketAddr::new(any, port).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// In the abstract namespace, so there is no file to leave behind.
pub(super) fn local_address(card: &Card) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0ferrule-{}", hex::encode(card.local_name)))
}
