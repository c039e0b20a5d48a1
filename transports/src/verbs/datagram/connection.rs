//! A datagram link, from its handshake until the engine attaches it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::port::{Address, DatagramPort};
use crate::verbs::Error;
use crate::verbs::connection::random;
use crate::verbs::device::{DatagramQueue, Device};
use crate::verbs::history::{Identity, RouteId};
use crate::verbs::ports::OpenPorts;
use crate::verbs::route::{PathRecord, Port, Route};

/// One end, as its peer needs to know it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terms {
    pub queue: u32,
    /// Each packet to this end starts with it. It is random, so that stray packets are dropped.
    pub token: u64,
}

pub struct Pending<D: Device> {
    pub port: Arc<DatagramPort<D>>,
    pub token: u64,
    pub route: RouteId,
    /// The indices of our port and of the peer's.
    pub rails: [usize; 2],
    pub path: PathRecord,
    pub open: Arc<OpenPorts<D>>,
}

pub struct Connection<D: Device> {
    pub address: Arc<Address<D>>,
    pub peer: Terms,
    pub ours: Pending<D>,
}

impl<D: Device> Pending<D> {
    /// Our end of the route comes first.
    pub fn new(
        open: &Arc<OpenPorts<D>>,
        route @ [ours, theirs]: Route,
        (peer, peer_ports): (Identity, &[Port]),
    ) -> Result<Self, Error> {
        let ends = [(&open.descriptions[ours.port], ours), (&peer_ports[theirs.port], theirs)];
        let path = PathRecord::between(ends, 0, [0; 2]);
        let port = open.interfaces[ours.port].datagram_port(path.partition);
        let port = port.map_err(Error::on(&ends[0].0.name, "make a queue pair for datagrams"))?;
        let (route, rails) = (RouteId::new(peer, route), [ours.port, theirs.port]);
        Ok(Self { port, token: random(), route, rails, path, open: open.clone() })
    }

    pub fn port_name(&self) -> &str {
        &self.open.descriptions[self.rails[0]].name
    }

    pub fn terms(&self) -> Terms {
        Terms { queue: self.port.queue.number(), token: self.token }
    }

    pub fn connect(self, peer: Terms) -> Result<Connection<D>, Error> {
        let address = self.port.resolve(&self.path);
        let address = address.map_err(Error::on(self.port_name(), "resolve a peer's address"))?;
        Ok(Connection { address, peer, ours: self })
    }
}
