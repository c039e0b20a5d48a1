//! Makes the queue pairs of a link, in three messages that the caller of this module carries.
//!
//! ```text
//! offer    ->            the caller's ports, and its routes that have failed
//!          <-  answer    the callee's ports, the routes, and its queue pairs
//! confirm  ->            the caller's queue pairs; then the callee calls `finish`
//! ```
//!
//! No device is opened before the first of them, so a job on one node never loads `libibverbs`.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_base::settings::verbs::{
    CacheMode, Uncached, VERBS_CACHE, VERBS_CACHE_LIMIT, VERBS_RINGS, VERBS_UNCACHED,
};
use ferrule_base::{JobId, host_name};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::adapter::{self, Adapter};
use super::device::{Device, Queue, RemoteAddress};
use super::history::{History, Identity, Reports, RouteId};
use super::interface::{Account, Interface, Reservation};
use super::neighbours::Neighbours;
use super::pairing::{Pairing, Standing};
use super::ports::OpenPorts;
use super::proof::{self, Proof, Test};
use super::route::{Partition, PathRecord, Port, Route};
use super::site::Site;
use super::{Error, MAX_RAILS, memlock};
use crate::transport::FailedRoutes;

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
    /// How many a link uses. The others are spares.
    pub rails: usize,
    /// After this long, a proof has failed.
    pub proof_time: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rings: usize::from(*VERBS_RINGS.get()),
            cache: *VERBS_CACHE.get(),
            cache_limit: VERBS_CACHE_LIMIT.get().0,
            uncached: *VERBS_UNCACHED.get(),
            longest_outage: Site::get().longest_retrying(),
            memlock: memlock::limit,
            rails: Site::get().rails,
            proof_time: Site::get().proof_time(),
        }
    }
}

/// A step of the handshake, and the message for the peer.
type WithReply<T> = (T, Vec<u8>);

/// Its argument takes warnings for the user.
type Opener<D> = dyn Fn(&dyn Fn(String)) -> Result<Vec<D>, Error> + Send + Sync;

struct Shared<D: Device> {
    options: Options,
    open: Box<Opener<D>>,
    ports: OnceLock<Result<OpenPorts<D>, Error>>,
    history: Arc<Mutex<History>>,
    /// `None` for a process that shares nothing with them.
    neighbours: Mutex<Option<Neighbours>>,
    warnings: Mutex<Vec<String>>,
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
        Self::with_opener(Options::default(), Box::new(adapter::open_all))
    }
}

#[derive(Serialize, Deserialize)]
struct Offer {
    identity: Identity,
    ports: Vec<Port>,
    /// Why there is none, if the node has one that is not active.
    inactive: Option<String>,
    unusable: Unusable,
    reports: Reports,
}

/// A process's ports that are open, but left out for all peers.
#[derive(Default, Serialize, Deserialize)]
struct Unusable {
    /// A bit for each.
    ports: u8,
    /// That of the first.
    cause: Option<String>,
}

/// One of a link's queue pairs, as its peer needs to know it.
#[derive(Serialize, Deserialize)]
struct QueueTerms {
    number: u32,
    first_packet: u32,
    proof_memory: RemoteAddress,
}

/// One end's queue pairs, in the order of the routes.
#[derive(Serialize, Deserialize)]
struct Terms {
    queues: Vec<QueueTerms>,
    credit: RemoteAddress,
    /// How many frames it takes before it has to return credit.
    window: u32,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    identity: Identity,
    ports: Vec<Port>,
    /// The callee's end comes first.
    routes: Vec<Route>,
    terms: Terms,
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

/// Queue pairs that wait for the peer's.
pub struct Pending<D: Device = Adapter> {
    pub(super) qps: Vec<PendingQueuePair<D>>,
    /// After the queue pairs, so that it is dropped after them.
    pub(super) account: Account<D>,
    pub(super) interfaces: Vec<Arc<Interface<D>>>,
    pub(super) peer_ports: Vec<Port>,
    peer: Identity,
    /// The caller may have failures with our node that its offer had no room for.
    distrusts_proofs: bool,
    /// It keeps the memory for proofs, so it is dropped after the queue pairs.
    connector: Connector<D>,
}

/// Queue pairs that are ready to be attached.
pub struct Connection<D: Device = Adapter> {
    pub(super) ends: Pending<D>,
    pub(super) peer_credit: RemoteAddress,
    pub(super) window: u32,
    peer_queues: Vec<QueueTerms>,
    /// The first queue pair that could not be connected, and why. It is halted, so the link fails
    /// like any other, and its successor takes another route.
    broken: Option<(usize, String)>,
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
        Self::with_opener(options, Box::new(move |_| open()))
    }

    fn with_opener(options: Options, open: Box<Opener<D>>) -> Self {
        let (ports, history, neighbours, warnings) = Default::default();
        Self(Arc::new(Shared { options, open, ports, history, neighbours, warnings }))
    }

    pub(super) fn options(&self) -> &Options {
        &self.0.options
    }

    fn open_ports(&self) -> Result<&OpenPorts<D>, Error> {
        let open = || {
            let warn = |warning| self.warn(warning);
            OpenPorts::new((self.0.open)(&warn)?, self.options().memlock, random() | 1, warn)
        };
        self.0.ports.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub(super) fn interfaces(&self) -> Result<&[Arc<Interface<D>>], Error> {
        Ok(&self.open_ports()?.interfaces)
    }

    /// Opens the devices. There are none on a machine that has no active port.
    pub fn ports(&self) -> Result<Vec<Port>, Error> {
        Ok(self.open_ports()?.descriptions.clone())
    }

    fn warn(&self, warning: String) {
        self.0.warnings.lock().push(warning);
    }

    /// What the user should know although some ports work.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.0.warnings.lock())
    }

    /// Later handshakes with the peer's node leave the route out, if the peer is still alive.
    pub fn note_failure(&self, route: RouteId, cause: &str) {
        self.0.history.lock().note_failure(route, cause, Instant::now());
    }

    /// For a route whose work failed only because the peer had left.
    pub fn forget_failure(&self, route: RouteId) {
        self.0.history.lock().forget_failure(route);
    }

    /// Lets the next handshake try the routes again that failed at least `period` before `now`.
    pub fn expire_failures(&self, now: Instant, period: Duration) {
        self.0.history.lock().expire(now, period);
    }

    /// From now on, failures are shared with the other ranks of `job` on this node.
    pub fn join_neighbours(&self, job: JobId, retry_period: Duration) {
        self.0.neighbours.lock().get_or_insert_with(|| Neighbours::new(job, retry_period));
    }

    /// Takes in what `peer` has told us in a handshake, and passes it on to the node's other ranks.
    fn hear(&self, [us, peer]: [Identity; 2], reports: &Reports) {
        let now = Instant::now();
        self.0.history.lock().learn([us, peer], reports, now);
        let left_out = self.0.history.lock().left_out(peer.node);
        if let (Some(neighbours), Some((ports, at))) = (&mut *self.0.neighbours.lock(), left_out) {
            neighbours.publish([us.node, peer.node], ports, now.saturating_duration_since(at));
        }
    }

    /// Takes in what the node's other ranks have found of these routes.
    fn ask_neighbours(&self, [us, peer]: [Identity; 2], pairing: &Pairing) {
        let Some(neighbours) = &*self.0.neighbours.lock() else { return };
        for (route, age) in neighbours.failures([us.node, peer.node], &pairing.pairs()) {
            let (port, host) = (&pairing.ends(route)[0].name, host_name());
            let cause = format!("RDMA failed on {port} of {host} for another of its ranks");
            let Some(at) = Instant::now().checked_sub(age) else { continue };
            self.0.history.lock().inherit(RouteId::new(peer, route), &cause, at);
        }
    }

    fn unusable(&self, open: &OpenPorts<D>) -> Unusable {
        let mut unusable = Unusable::default();
        for (index, interface) in open.interfaces.iter().enumerate() {
            let cause = if interface.device.is_up() {
                self.0.history.lock().failure_of_port(index, Instant::now()).map(str::to_owned)
            } else {
                let (port, state) = (interface.device.port().name.clone(), "down".to_owned());
                let fix = "Check its cable and its switch port";
                Some(Error::Inactive { port, host: host_name(), state, fix }.to_string())
            };
            unusable.ports |= u8::from(cause.is_some()) << index;
            unusable.cause = unusable.cause.or(cause);
        }
        unusable
    }

    pub fn offer(&self) -> Result<Vec<u8>, Error> {
        let open = self.open_ports()?;
        let (ports, unusable) = (open.descriptions.clone(), self.unusable(open));
        let reports = self.0.history.lock().reports(Instant::now());
        let inactive = ports.is_empty().then(adapter::why_none_is_active).flatten();
        let inactive = inactive.map(|error| error.to_string());
        Ok(encode(&Offer { identity: open.identity, ports, inactive, unusable, reports }))
    }

    fn read_offer(offer: &[u8]) -> Result<Offer, Error> {
        Some(decode::<Offer>(offer)?).filter(|it| it.ports.len() <= MAX_RAILS).ok_or(Error::Garbled)
    }

    /// The best rails that have not failed, and have none of our `unusable` ports.
    fn rails(&self, pairing: &Pairing, offer: &Offer, unusable: u8) -> Vec<Route> {
        let history = self.0.history.lock();
        pairing.rails(self.options().rails, random() as usize, |route @ [ours, theirs]| {
            match (unusable >> ours.port | offer.unusable.ports >> theirs.port) & 1 {
                0 => history.standing(offer.identity.node, route),
                _ => Standing::Failed,
            }
        })
    }

    /// Why routes to the caller are left out, if any are.
    fn cause(&self, offer: &Offer, ours: &Unusable) -> Option<String> {
        let failed = self.0.history.lock().cause(offer.identity.node).map(str::to_owned);
        failed.or_else(|| ours.cause.clone()).or_else(|| offer.unusable.cause.clone())
    }

    fn why_inactive(open: &OpenPorts<D>, offer: &Offer) -> Option<Error> {
        let ours = open.descriptions.is_empty().then(adapter::why_none_is_active).flatten();
        ours.or_else(|| offer.inactive.clone().map(Error::InactiveAtPeer))
    }

    /// Why `answer` gave `None`, if one of the ends has a port at all.
    pub fn why_no_port(&self, offer: &[u8]) -> Option<Error> {
        Self::why_inactive(self.open_ports().ok()?, &Self::read_offer(offer).ok()?)
    }

    /// `None` if neither end has an active port.
    pub fn answer(&self, offer: &[u8]) -> Result<Option<WithReply<Pending<D>>>, Error> {
        let (open, offer) = (self.open_ports()?, Self::read_offer(offer)?);
        let ports = &open.descriptions;
        if ports.is_empty() && offer.ports.is_empty() {
            return Ok(None);
        }
        let pairing = Pairing::new([ports, &offer.ports]);
        if pairing.is_empty() {
            let inactive = Self::why_inactive(open, &offer);
            return Err(inactive.unwrap_or_else(|| why_no_route([ports, &offer.ports])));
        }
        self.hear([open.identity, offer.identity], &offer.reports);
        self.ask_neighbours([open.identity, offer.identity], &pairing);

        let (mut unusable, mut exhausted) = (self.unusable(open), None);
        let (routes, qps) = loop {
            let routes = pairing.queue_pairs(&self.rails(&pairing, &offer, unusable.ports));
            if routes.is_empty() {
                let failed = || Error::AllFailed(self.cause(&offer, &unusable).unwrap_or_default());
                return Err(exhausted.unwrap_or_else(failed));
            }
            match self.create_queues(&routes, offer.identity) {
                Ok(qps) => break (routes, qps),
                Err((port, error)) => {
                    unusable.ports |= 1 << port;
                    exhausted.get_or_insert(error);
                }
            }
        };
        exhausted.inspect(|error| self.warn(error.left_out()));
        let distrusts_proofs = !offer.reports.is_empty();
        let pending =
            Pending { distrusts_proofs, ..self.pending(qps, offer.identity, offer.ports)? };
        let answer = Answer {
            identity: open.identity,
            ports: ports.clone(),
            routes,
            terms: pending.terms()?,
        };
        Ok(Some((pending, encode(&answer))))
    }

    /// What `answer` has left out for this offer.
    pub(crate) fn failed_routes(&self, offer: &[u8]) -> Option<FailedRoutes> {
        let (open, offer) = (self.open_ports().ok()?, Self::read_offer(offer).ok()?);
        let unusable = self.unusable(open);
        let cause = self.cause(&offer, &unusable)?;
        let pairing = Pairing::new([&open.descriptions, &offer.ports]);
        let best = pairing.rails(self.options().rails, 0, |_| Standing::Unknown);
        let left = self.rails(&pairing, &offer, unusable.ports);
        let is_degraded =
            left.len() < best.len() || pairing.gigabits(&left) < pairing.gigabits(&best);
        let reports = self.0.history.lock().reports_for(offer.identity.node, Instant::now());
        Some(FailedRoutes { routes: encode(&(open.identity, reports)), cause, is_degraded })
    }

    /// Takes in what the callee has left out.
    pub(crate) fn learn(&self, failed: &FailedRoutes) {
        if let (Ok(open), Ok((peer, reports))) = (self.open_ports(), decode(&failed.routes)) {
            self.hear([open.identity, peer], &reports);
        }
    }

    /// The callee must have finished before anything is sent on the connection.
    pub fn confirm(&self, answer: &[u8]) -> Result<WithReply<Connection<D>>, Error> {
        let Answer { identity, ports, mut routes, terms } = decode(answer)?;
        routes.iter_mut().for_each(|route| route.reverse());
        let ours = &self.open_ports()?.descriptions;
        let is_valid = |[here, there]: &Route| {
            here.port_among(ours).is_some() && there.port_among(&ports).is_some()
        };
        let fits = (1..=MAX_RAILS).contains(&routes.len()) && ports.len() <= MAX_RAILS;
        if !fits || !routes.iter().all(is_valid) {
            return Err(Error::Garbled);
        }
        let qps = self.create_queues(&routes, identity).map_err(|(port, error)| {
            self.0.history.lock().note_exhausted(port, error.to_string(), Instant::now());
            error
        })?;
        qps.iter().for_each(|qp| self.0.history.lock().note_call(qp.id));
        let pending = self.pending(qps, identity, ports)?;
        let ours = pending.terms()?;
        let connection = pending.connect(terms, None)?;
        let confirmation = encode(&Confirmation { terms: ours, broken: connection.broken.clone() });
        Ok((connection, confirmation))
    }

    /// After `confirm` has failed: whether one port was at fault and another may do. It is true
    /// once for each such fault.
    pub fn has_other_port(&self) -> bool {
        let Ok(open) = self.open_ports() else { return false };
        let fault = self.0.history.lock().take_new_exhaustion();
        let has_other = (self.unusable(open).ports.count_ones() as usize) < open.interfaces.len();
        fault
            .filter(|_| has_other)
            .map(|it| self.warn(format!("leaving a port out: {it}")))
            .is_some()
    }

    /// An error comes with the index of its port.
    fn create_queues(
        &self,
        routes: &[Route],
        peer: Identity,
    ) -> Result<Vec<PendingQueuePair<D>>, (usize, Error)> {
        let create = |route: Route| {
            let interface = &self.interfaces()?[route[0].port];
            let queue = interface.device.create_queue();
            let queue =
                queue.map_err(Error::on(&interface.device.port().name, "make a queue pair"))?;
            let _reservation = Reservation::new(interface, queue.number());
            // Random, so that stray packets of an earlier pair with this number are dropped.
            let (id, first_packet) = (RouteId::new(peer, route), random() as u32 & 0xff_ffff);
            Ok(PendingQueuePair { queue, _reservation, route, id, posted: 0, first_packet })
        };
        routes.iter().map(|&route| create(route).map_err(|error| (route[0].port, error))).collect()
    }

    fn pending(
        &self,
        qps: Vec<PendingQueuePair<D>>,
        peer: Identity,
        peer_ports: Vec<Port>,
    ) -> Result<Pending<D>, Error> {
        let (interfaces, connector) = (self.interfaces()?.to_vec(), self.clone());
        let home = &interfaces[qps[0].route[0].port];
        let account =
            Account::open(home).map_err(Error::on(&home.device.port().name, "add a link"))?;
        Ok(Pending {
            qps,
            account,
            interfaces,
            peer_ports,
            peer,
            distrusts_proofs: false,
            connector,
        })
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn why_no_route(ports: [&[Port]; 2]) -> Error {
    let in_one_partition = |it: &Port| Port { partitions: vec![Partition::DEFAULT], ..it.clone() };
    let [here, there] = ports.map(|ports| Vec::from_iter(ports.iter().map(in_one_partition)));
    let [ours, theirs] = ports.map(list);
    if Pairing::new([&here, &there]).is_empty() {
        Error::NoRoute { ours, theirs }
    } else {
        Error::NoPartition { ours, theirs }
    }
}

impl<D: Device> Pending<D> {
    pub fn finish(self, confirmation: &[u8]) -> Result<Connection<D>, Error> {
        let Confirmation { terms, broken } = decode(confirmation)?;
        self.connect(terms, broken)
    }

    fn terms(&self) -> Result<Terms, Error> {
        let open = self.connector.open_ports()?;
        let queue = |it: &PendingQueuePair<D>| QueueTerms {
            number: it.queue.number(),
            first_packet: it.first_packet,
            proof_memory: open.proof_memory[it.route[0].port].remote_address(),
        };
        Ok(Terms {
            queues: self.qps.iter().map(queue).collect(),
            credit: self.account.remote_address(),
            window: self.account.share.window() as u32,
        })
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
                self.connector.note_failure(id, &cause);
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
        let connector = self.ends.connector.clone();
        let (history, patience) = (connector.0.history.clone(), connector.options().proof_time);
        if let Some((_, cause)) = self.broken.take() {
            return Some(Proof::failed(cause, history));
        }
        let (open, now, mut tests) = (connector.open_ports().ok()?, Instant::now(), Vec::new());
        for (index, peer) in self.peer_queues.iter().enumerate() {
            let PendingQueuePair { route, id, .. } = self.ends.qps[index];
            if !self.ends.distrusts_proofs && !history.lock().needs_proof(id, now) {
                continue;
            }
            let [ours, theirs] = self.ends.ends(route).map(|port| port.mtu);
            let (memory, qp) = (&open.proof_memory[route[0].port], &mut self.ends.qps[index]);
            // SAFETY: the queue pair is new and on that port. Whoever holds it, here or in the
            // transport, drops it before the connector.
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
                    connector.note_failure(id, &cause);
                    return Some(Proof::failed(cause, history));
                }
            }
        }
        (!tests.is_empty()).then(|| Proof::new(tests, self.ends.peer.process, history, patience))
    }
}
