//! A link's queue pairs, from their making until the engine attaches them.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::host_name;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Error;
use super::budget::Hold;
use super::device::{Device, Queue, RemoteAddress};
use super::history::{History, Identity, RouteId};
use super::interface::{Account, Interface, Reservation};
use super::ports::OpenPorts;
use super::proof::{self, Proof, Test};
use super::route::{PathRecord, Port, Route};

/// One of a link's queue pairs, as its peer needs to know it.
#[derive(Serialize, Deserialize)]
struct QueueTerms {
    number: u32,
    first_packet: u32,
    proof_memory: RemoteAddress,
}

/// One end's queue pairs, in the order of the routes.
#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    queues: Vec<QueueTerms>,
    credit: RemoteAddress,
    /// How many frames it takes before it has to return credit.
    window: u32,
}

#[derive(Serialize, Deserialize)]
struct Confirmation {
    terms: Terms,
    /// The first queue pair that the caller could not connect, and why.
    broken: Option<(usize, String)>,
}

/// A queue pair on its way to the engine.
pub(super) struct PendingQueuePair<D: Device> {
    pub queue: D::Queue,
    _reservation: Reservation<D>,
    /// Our end comes first.
    pub route: Route,
    pub id: RouteId,
    /// The unsignalled work of a proof, which is in the send queue already.
    pub posted: u32,
    first_packet: u32,
}

/// What a handshake has shown of the other end, beside its ports.
pub(super) struct Peer {
    pub identity: Identity,
    /// It may then have failures with our node that its offer had no room for.
    pub has_failures: bool,
}

/// What all of our links share.
pub(super) struct Process<D: Device> {
    pub ports: Arc<OpenPorts<D>>,
    pub history: Arc<Mutex<History>>,
    pub proof_time: Duration,
}

/// Queue pairs that wait for the peer's.
pub struct Pending<D: Device> {
    pub(super) qps: Vec<PendingQueuePair<D>>,
    /// After the queue pairs, so that it is dropped after them.
    pub(super) account: Account<D>,
    pub(super) hold: Hold,
    pub(super) interfaces: Vec<Arc<Interface<D>>>,
    pub(super) peer_ports: Vec<Port>,
    peer: Peer,
    /// It keeps the memory for proofs, so it is dropped after the queue pairs.
    process: Process<D>,
}

/// Queue pairs that are ready to be attached.
pub struct Connection<D: Device> {
    pub(super) ends: Pending<D>,
    pub(super) peer_credit: RemoteAddress,
    pub(super) window: u32,
    peer_queues: Vec<QueueTerms>,
    /// The first queue pair that could not be connected, and why. It is halted, so the link fails
    /// like any other, and its successor takes another route.
    broken: Option<(usize, String)>,
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("it encodes")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| Error::Garbled)
}

pub(super) fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// An error comes with the index of its port.
pub(super) fn create_queues<D: Device>(
    ports: &OpenPorts<D>,
    routes: &[Route],
    peer: Identity,
) -> Result<Vec<PendingQueuePair<D>>, (usize, Error)> {
    let create = |route: Route| {
        let interface = &ports.interfaces[route[0].port];
        let queue = interface.device.create_queue();
        let queue = queue.map_err(Error::on(&interface.device.port().name, "make a queue pair"))?;
        let _reservation = Reservation::new(interface, queue.number());
        // Random, so that stray packets of an earlier pair with this number are dropped.
        let (id, first_packet) = (RouteId::new(peer, route), random() as u32 & 0xff_ffff);
        Ok(PendingQueuePair { queue, _reservation, route, id, posted: 0, first_packet })
    };
    routes.iter().map(|&route| create(route).map_err(|error| (route[0].port, error))).collect()
}

impl<D: Device> Pending<D> {
    pub(super) fn new(
        process: Process<D>,
        (qps, hold): (Vec<PendingQueuePair<D>>, Hold),
        peer: Peer,
        peer_ports: Vec<Port>,
    ) -> Result<Self, Error> {
        let interfaces = process.ports.interfaces.clone();
        let home = &interfaces[qps[0].route[0].port];
        let account =
            Account::open(home).map_err(Error::on(&home.device.port().name, "add a link"))?;
        Ok(Self { qps, account, hold, interfaces, peer_ports, peer, process })
    }

    /// The caller's last step. It also gives the message for [`Self::finish`].
    pub(super) fn confirm(self, theirs: Terms) -> Result<(Connection<D>, Vec<u8>), Error> {
        let terms = self.terms();
        let connection = self.connect(theirs, None)?;
        let confirmation = encode(&Confirmation { terms, broken: connection.broken.clone() });
        Ok((connection, confirmation))
    }

    pub fn finish(self, confirmation: &[u8]) -> Result<Connection<D>, Error> {
        let Confirmation { terms, broken } = decode(confirmation)?;
        self.connect(terms, broken)
    }

    pub(super) fn terms(&self) -> Terms {
        let queue = |it: &PendingQueuePair<D>| QueueTerms {
            number: it.queue.number(),
            first_packet: it.first_packet,
            proof_memory: self.process.ports.proof_memory[it.route[0].port].remote_address(),
        };
        Terms {
            queues: self.qps.iter().map(queue).collect(),
            credit: self.account.remote_address(),
            window: self.account.share.window() as u32,
        }
    }

    /// Our port and the peer's.
    fn ends(&self, [ours, theirs]: Route) -> [&Port; 2] {
        [self.interfaces[ours.port].device.port(), &self.peer_ports[theirs.port]]
    }

    /// What the user is told when a route fails.
    fn failure(&self, route: Route, what: impl Display) -> String {
        let [ours, theirs] = self.ends(route);
        let address = IpAddr::V6(theirs.gids[route[1].gid].address).to_canonical();
        let (port, host, peer) = (&ours.name, host_name(), &theirs.name);
        format!("RDMA failed on {port} of {host}, to {peer} at {address}: {what}")
    }

    fn connect(
        mut self,
        theirs: Terms,
        mut broken: Option<(usize, String)>,
    ) -> Result<Connection<D>, Error> {
        let count = self.qps.len();
        if theirs.queues.len() != count || broken.as_ref().is_some_and(|it| it.0 >= count) {
            return Err(Error::Garbled);
        }
        for (index, peer) in theirs.queues.iter().enumerate() {
            let PendingQueuePair { route, id, first_packet, .. } = self.qps[index];
            let [port, peer_port] = self.ends(route);
            let ends = [(port, route[0]), (peer_port, route[1])];
            let path = PathRecord::between(ends, peer.number, [first_packet, peer.first_packet]);
            tracing::info!(from = port.name, to = peer_port.name, ?path, "connecting a queue pair");
            // On RoCE this waits for ARP, so a peer that does not answer makes it fail.
            let failure = match &broken {
                Some((first, cause)) if self.qps[*first].id == id => Some(cause.clone()),
                _ => self.qps[index].queue.connect(&path).err().map(|error| {
                    self.failure(route, format_args!("cannot connect a queue pair: {error}"))
                }),
            };
            if let Some(cause) = failure {
                self.qps[index].queue.halt();
                self.process.history.lock().note_failure(id, &cause, Instant::now());
                broken.get_or_insert((index, cause));
            } else if index == 0 {
                // SAFETY: ends are connected once, and drop their queue pairs first.
                let posted = unsafe { self.account.post_receives(&mut self.qps[0].queue) };
                posted.map_err(Error::on(&self.ends(route)[0].name, "post receives"))?;
            }
        }
        Ok(Connection {
            ends: self,
            peer_credit: theirs.credit,
            window: theirs.window,
            peer_queues: theirs.queues,
            broken,
        })
    }
}

impl<D: Device> Connection<D> {
    /// The name of our port on each rail.
    pub fn ports(&self) -> Vec<String> {
        let Pending { qps, interfaces, .. } = &self.ends;
        let is_used = |index: &usize| qps.iter().any(|qp| qp.route[0].port == *index);
        let used = (0..interfaces.len()).filter(is_used);
        used.map(|index| interfaces[index].device.port().name.clone()).collect()
    }

    /// Starts to test the routes that have not been proven lately. It is for the callee, once.
    pub fn prove(&mut self) -> Option<Proof<D>> {
        let Process { ports, history, proof_time } = &self.ends.process;
        let (open, history, patience) = (ports.clone(), history.clone(), *proof_time);
        if let Some((_, cause)) = self.broken.take() {
            return Some(Proof::failed(cause, history));
        }
        let (now, mut tests) = (Instant::now(), Vec::new());
        for (index, peer) in self.peer_queues.iter().enumerate() {
            let PendingQueuePair { route, id, .. } = self.ends.qps[index];
            if !self.ends.peer.has_failures && !history.lock().needs_proof(id, now) {
                continue;
            }
            let [ours, theirs] = self.ends.ends(route).map(|port| port.mtu);
            let (memory, qp) = (&open.proof_memory[route[0].port], &mut self.ends.qps[index]);
            // SAFETY: the queue pair is new and on that port. Whoever holds it, here or in the
            // transport, drops it before the open ports.
            let read = unsafe { memory.read(&mut qp.queue, peer.proof_memory, ours.min(theirs)) };
            let Some(read) = read else { continue };
            qp.posted = proof::READS;
            match read {
                Ok(landing) => {
                    let what = format_args!("a test read got no answer in {patience:.1?}");
                    tests.push(Test { route: id, landing, cause: self.ends.failure(route, what) });
                }
                Err(error) => {
                    let cause = self.ends.failure(route, format_args!("cannot post work: {error}"));
                    history.lock().note_failure(id, &cause, now);
                    return Some(Proof::failed(cause, history));
                }
            }
        }
        (!tests.is_empty())
            .then(|| Proof::new(tests, self.ends.peer.identity.process, history, patience))
    }
}
