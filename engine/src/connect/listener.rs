//! The sockets on which a process listens, and the card that leads to them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use ferrule_base::settings::engine::PORT_RANGE;
use ferrule_base::{NodeId, Nonce, Secret};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, Type};

use super::addresses::own_addresses;
use crate::card::Card;
use crate::error::{Error, explain};

/// The kernel cuts this down to its own limit.
const BACKLOG: i32 = i32::MAX;

/// A Unix socket and a TCP socket. Callers wait in their backlogs until the service starts.
pub struct Listener {
    card: Card,
    sockets: [Socket; 2],
}

impl Listener {
    /// Best called before the process starts any thread.
    pub fn bind() -> Result<Self, Error> {
        Self::try_bind()
            .map_err(|error| Error::system(format!("cannot listen for peers: {}", explain(&error))))
    }

    fn try_bind() -> io::Result<Self> {
        // Each peer takes a descriptor.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);

        let network = listen_in_range()?;
        let random = Nonce::random().0;
        let card = Card {
            node: NodeId::current(),
            secret: Secret::random(),
            local_name: std::array::from_fn(|index| random[index]),
            port: network.local_addr()?.as_socket().map_or(0, |address| address.port()),
            addresses: own_addresses()?,
        };
        Ok(Self { card, sockets: [listen_locally(&card.local_address())?, network] })
    }

    pub fn card(&self) -> Card {
        self.card
    }

    pub(super) fn into_sockets(self) -> [Socket; 2] {
        self.sockets
    }
}

pub fn listen_locally(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Listens on every address, at a TCP port that the settings allow.
fn listen_in_range() -> io::Result<Socket> {
    let Some(ports) = PORT_RANGE.get().clone() else { return listen_on(0) };
    ports.into_iter().find_map(|port| listen_on(port).ok()).ok_or_else(|| {
        io::Error::other("every port in FERRULE_PORT_RANGE is taken; each rank needs its own")
    })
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
