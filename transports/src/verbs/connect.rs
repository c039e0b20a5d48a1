//! Makes the queue pairs of a link, in three messages that the caller of this module carries.
//!
//! ```text
//! offer    ->            the caller's ports
//!          <-  answer    the callee's ports, the routes, and its queue pairs
//! confirm  ->            the caller's queue pairs; then the callee calls `finish`
//! ```
//!
//! No device is opened before the first of them, so a job on one node never loads `libibverbs`.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_base::settings::verbs::{
    CacheMode, Uncached, VERBS_CACHE, VERBS_CACHE_LIMIT, VERBS_RINGS, VERBS_UNCACHED,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::adapter::{self, Adapter};
use super::device::{Device, Queue, RemoteAddress};
use super::interface::{Interface, Reservation};
use super::route::{self, End, PathRecord, Port, Route};
use super::{Error, MAX_RAILS, memlock};

/// What all ports together pin for buffers, however many peers there are.
const BUFFER_BUDGET: usize = 8 << 20;

/// The default follows the user's settings.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub rings: usize,
    pub cache: CacheMode,
    pub cache_limit: usize,
    pub uncached: Uncached,
    /// For how long links outlive a port that is down. `None` is for ever.
    pub longest_outage: Option<Duration>,
    /// Asked only once there is a device.
    pub memlock: fn() -> Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rings: usize::from(*VERBS_RINGS.get()),
            cache: *VERBS_CACHE.get(),
            cache_limit: VERBS_CACHE_LIMIT.get().0,
            uncached: *VERBS_UNCACHED.get(),
            longest_outage: adapter::longest_retrying(),
            memlock: memlock::limit,
        }
    }
}

/// A step of the handshake, and the message for the peer.
type WithReply<T> = (T, Vec<u8>);

type Opener<D> = dyn Fn() -> Result<Vec<D>, Error> + Send + Sync;

struct Shared<D: Device> {
    options: Options,
    open: Box<Opener<D>>,
    interfaces: OnceLock<Result<Vec<Arc<Interface<D>>>, Error>>,
}

/// Clones share their devices.
pub struct Connector<D: Device = Adapter>(Arc<Shared<D>>);

impl<D: Device> Clone for Connector<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Default for Connector {
    fn default() -> Self {
        Self::new(Options::default(), adapter::open_all)
    }
}

/// One end's queue pairs, in the order of the routes.
#[derive(Serialize, Deserialize)]
struct Terms {
    /// The number of each, and that of its first packet.
    queues: Vec<(u32, u32)>,
    credits: RemoteAddress,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    ports: Vec<Port>,
    /// The callee's end comes first.
    routes: Vec<Route>,
    terms: Terms,
}

/// A queue pair on its way to the engine.
pub(super) struct PendingQueuePair<D: Device> {
    pub queue: D::Queue,
    _reservation: Reservation<D>,
    /// Our end comes first.
    pub route: Route,
    first_packet: u32,
}

/// Queue pairs that wait for the peer's.
pub struct Pending<D: Device = Adapter> {
    pub(super) qps: Vec<PendingQueuePair<D>>,
    pub(super) interfaces: Vec<Arc<Interface<D>>>,
    pub(super) peer_ports: Vec<Port>,
}

/// Queue pairs that are ready to be attached.
pub struct Connection<D: Device = Adapter> {
    pub(super) ends: Pending<D>,
    pub(super) peer_credits: RemoteAddress,
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("it encodes")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| Error::Garbled)
}

fn list(ports: &[Port]) -> String {
    let ports = Vec::from_iter(ports.iter().map(Port::to_string));
    if ports.is_empty() { "none is active".to_owned() } else { ports.join("; ") }
}

impl<D: Device> Connector<D> {
    /// `open` is called once, when devices are first needed. It lists the best one first.
    pub fn new(
        options: Options,
        open: impl Fn() -> Result<Vec<D>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared { options, open: Box::new(open), interfaces: OnceLock::new() }))
    }

    pub(super) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(super) fn interfaces(&self) -> Result<&[Arc<Interface<D>>], Error> {
        let open = || {
            let devices = (self.0.open)()?;
            let count = devices.len().min(MAX_RAILS);
            let interface = |device: D| {
                // The rest of the limit is for the cache, the queues and windows.
                let allowed = (self.options().memlock)().map_or(usize::MAX, |limit| limit / 4);
                let name = device.port().name.clone();
                let interface = Interface::new(device, allowed.min(BUFFER_BUDGET) / count);
                interface.map(Arc::new).map_err(Error::on(&name, "set up buffers"))
            };
            devices.into_iter().take(count).map(interface).collect()
        };
        self.0.interfaces.get_or_init(open).as_deref().map_err(Error::clone)
    }

    /// Opens the devices. There are none on a machine that has no active port.
    pub fn ports(&self) -> Result<Vec<Port>, Error> {
        Ok(self.interfaces()?.iter().map(|interface| interface.device.port().clone()).collect())
    }

    pub fn offer(&self) -> Result<Vec<u8>, Error> {
        self.ports().map(|ports| encode(&ports))
    }

    /// `None` if neither end has an active port.
    pub fn answer(&self, offer: &[u8]) -> Result<Option<WithReply<Pending<D>>>, Error> {
        let (ports, theirs) = (self.ports()?, decode::<Vec<Port>>(offer)?);
        if ports.is_empty() && theirs.is_empty() {
            return Ok(None);
        }
        let routes = route::routes([&ports, &theirs], random() as usize);
        if routes.is_empty() {
            return Err(Error::NoRoute { ours: list(&ports), theirs: list(&theirs) });
        }
        let pending = self.prepare(&routes, theirs)?;
        let answer = Answer { ports, routes, terms: pending.terms() };
        Ok(Some((pending, encode(&answer))))
    }

    /// The callee must have finished before anything is sent on the connection.
    pub fn confirm(&self, answer: &[u8]) -> Result<WithReply<Connection<D>>, Error> {
        let Answer { ports, mut routes, terms } = decode(answer)?;
        routes.iter_mut().for_each(|route| route.reverse());
        let pending = self.prepare(&routes, ports)?;
        let ours = encode(&pending.terms());
        Ok((pending.connect(&terms)?, ours))
    }

    fn prepare(&self, routes: &[Route], peer_ports: Vec<Port>) -> Result<Pending<D>, Error> {
        let interfaces = self.interfaces()?;
        if !(1..=MAX_RAILS).contains(&routes.len()) || peer_ports.len() > MAX_RAILS {
            return Err(Error::Garbled);
        }
        let qp = |&route: &Route| {
            let interface = interfaces.get(route[0].port).ok_or(Error::Garbled)?;
            let queue = interface.device.create_queue();
            let queue =
                queue.map_err(Error::on(&interface.device.port().name, "make a queue pair"))?;
            let _reservation = Reservation::new(interface, queue.number());
            // Random, so that stray packets of an earlier pair with this number are dropped.
            Ok(PendingQueuePair {
                queue,
                _reservation,
                route,
                first_packet: random() as u32 & 0xff_ffff,
            })
        };
        let qps = routes.iter().map(qp).collect::<Result<_, _>>()?;
        Ok(Pending { qps, interfaces: interfaces.to_vec(), peer_ports })
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

impl<D: Device> Pending<D> {
    pub fn finish(self, confirmation: &[u8]) -> Result<Connection<D>, Error> {
        self.connect(&decode(confirmation)?)
    }

    fn terms(&self) -> Terms {
        Terms {
            queues: self.qps.iter().map(|it| (it.queue.number(), it.first_packet)).collect(),
            credits: self.interfaces[self.qps[0].route[0].port].credits.remote_address(),
        }
    }

    fn connect(mut self, theirs: &Terms) -> Result<Connection<D>, Error> {
        if theirs.queues.len() != self.qps.len() {
            return Err(Error::Garbled);
        }
        for (qp, &(queue, first_packet)) in self.qps.iter_mut().zip(&theirs.queues) {
            let [End { port, gid }, peer] = qp.route;
            let port = self.interfaces[port].device.port();
            let peer_port = self.peer_ports.get(peer.port).ok_or(Error::Garbled)?;
            let ends = [(port, gid), (peer_port, peer.gid)];
            let path = PathRecord::between(ends, queue, [qp.first_packet, first_packet]);
            let path = path.ok_or(Error::Garbled)?;
            tracing::info!(from = port.name, to = peer_port.name, ?path, "connecting a queue pair");
            qp.queue.connect(&path).map_err(Error::on(&port.name, "connect a queue pair"))?;
        }
        Ok(Connection { ends: self, peer_credits: theirs.credits })
    }
}
