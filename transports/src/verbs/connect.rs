//! Makes the queue pairs of a link, in three messages that the caller of this module carries.
//!
//! ```text
//! offer    ->            the caller's ports, and its routes that have failed
//!          <-  answer    the callee's ports, the routes, and its queue pairs
//! confirm  ->            the caller's queue pairs; then the callee calls `finish`
//! ```
//!
//! Where the budget of either end has no room for them, the link goes by datagrams.
//!
//! No device is opened before the first of them, so a job on one node never loads `libibverbs`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_base::JobId;
use ferrule_base::settings::verbs::{
    CacheMode, Uncached, VERBS_CACHE, VERBS_CACHE_LIMIT, VERBS_RC_BUDGET, VERBS_RINGS,
    VERBS_UNCACHED,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::adapter::{self, Adapter};
use super::budget::Budget;
use super::connection::{self, Peer, Process, create_queues, decode, encode, random};
use super::device::Device;
use super::end::{Connection, Pending, Service, Terms};
use super::events::SCAN_PERIOD;
use super::history::{Identity, RouteId};
use super::interface::Interface;
use super::pairing::{Pairing, Standing};
use super::ports::OpenPorts;
use super::route::{Port, Route};
use super::routing::{Offer, Router, why_no_route};
use super::site::Site;
use super::{Error, MAX_RAILS, datagram, memlock};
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
    /// The most queue pairs of reliable connections. `None` is a share of the node's.
    pub rc_budget: Option<usize>,
    /// For how long a peer that runs may leave datagrams unacknowledged. `None` is for ever.
    pub datagram_patience: Option<Duration>,
    /// Between two scans for silent links.
    pub scan_period: Duration,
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
            scan_period: SCAN_PERIOD,
            rc_budget: VERBS_RC_BUDGET.get().map(usize::from),
            datagram_patience: datagram::patience(Site::get().longest_retrying()),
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
    ports: OnceLock<Result<Arc<OpenPorts<D>>, Error>>,
    router: Router,
    budget: Budget,
    /// `confirm` has failed because other links had taken the room that the offer named.
    was_outrun: AtomicBool,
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
        Self::for_adapters(Options::default())
    }
}

impl Connector {
    pub fn for_adapters(options: Options) -> Self {
        Self::with_opener(options, Box::new(adapter::open_all))
    }
}

#[derive(Serialize, Deserialize)]
struct Answer {
    identity: Identity,
    ports: Vec<Port>,
    /// The callee's end comes first.
    routes: Vec<Route>,
    terms: Terms,
    is_successor: bool,
}

impl<D: Device> Connector<D> {
    /// `open` is called once, when devices are first needed. It lists the best one first.
    #[cfg(any(test, feature = "simulation"))]
    pub fn new(
        options: Options,
        open: impl Fn() -> Result<Vec<D>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self::with_opener(options, Box::new(move |_| open()))
    }

    fn with_opener(options: Options, open: Box<Opener<D>>) -> Self {
        let (ports, router, was_outrun, warnings) = Default::default();
        let budget = Budget::new(options.rc_budget);
        Self(Arc::new(Shared { options, open, ports, router, budget, was_outrun, warnings }))
    }

    pub(super) fn options(&self) -> &Options {
        &self.0.options
    }

    fn open_ports(&self) -> Result<&Arc<OpenPorts<D>>, Error> {
        let open = || {
            let warn = |warning| self.warn(warning);
            OpenPorts::new((self.0.open)(&warn)?, self.options().memlock, random() | 1, warn)
                .map(Arc::new)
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
        self.0.router.history().lock().note_failure(route, cause, Instant::now());
    }

    /// For a route whose work failed only because the peer had left.
    pub fn forget_failure(&self, route: RouteId) {
        self.0.router.history().lock().forget_failure(route);
    }

    /// Lets the next handshake try the routes again that failed at least `period` before `now`.
    pub fn expire_failures(&self, now: Instant, period: Duration) {
        self.0.router.history().lock().expire(now, period);
    }

    /// From now on, failures are shared with the other ranks of `job` on this node.
    pub fn join_neighbours(&self, job: JobId, retry_period: Duration) {
        self.0.router.join_neighbours(job, retry_period);
    }

    pub fn share_budget_among(&self, ranks: Option<u32>) {
        self.0.budget.share_among(ranks);
    }

    /// Whether a link on datagrams might get a reliable connection now.
    pub(super) fn may_promote(&self) -> bool {
        self.0.budget.room(true) > 0
    }

    fn process(&self, ports: &Arc<OpenPorts<D>>) -> Process<D> {
        let (history, proof_time) = (self.0.router.history().clone(), self.options().proof_time);
        Process { ports: ports.clone(), history, proof_time }
    }

    pub fn offer(&self, is_successor: bool) -> Result<Vec<u8>, Error> {
        let room = self.0.budget.room(is_successor);
        Ok(encode(&self.0.router.offer(self.open_ports()?, is_successor, room)))
    }

    /// Why `answer` gave `None`, if one of the ends has a port at all.
    pub fn why_no_port(&self, offer: &[u8]) -> Option<Error> {
        Offer::decode(offer).ok()?.why_inactive(&self.open_ports().ok()?.descriptions)
    }

    /// `None` if neither end has an active port.
    pub fn answer(&self, offer: &[u8]) -> Result<Option<WithReply<Pending<D>>>, Error> {
        let (open, offer) = (self.open_ports()?, Offer::decode(offer)?);
        let (ports, router, most) = (&open.descriptions, &self.0.router, self.options().rails);
        if ports.is_empty() && offer.ports.is_empty() {
            return Ok(None);
        }
        let pairing = Pairing::new([ports, &offer.ports]);
        if pairing.is_empty() {
            let inactive = offer.why_inactive(ports);
            return Err(inactive.unwrap_or_else(|| why_no_route([ports, &offer.ports])));
        }
        router.hear([open.identity, offer.identity], &offer.reports);
        router.ask_neighbours([open.identity, offer.identity], &pairing);

        let (mut unusable, mut exhausted) = (router.unusable(open), None);
        let room = offer.room.min(self.0.budget.room(offer.is_successor));
        let (routes, made) = loop {
            let mut routes =
                pairing.queue_pairs(&router.rails(&pairing, most, &offer, unusable.ports));
            if routes.is_empty() {
                let failed =
                    || Error::AllFailed(router.cause(&offer, &unusable).unwrap_or_default());
                return Err(exhausted.unwrap_or_else(failed));
            }
            let made = if routes.len() <= room {
                create_queues(open, &routes, offer.identity).map(Service::Reliable)
            } else {
                routes.truncate(1);
                let pending =
                    datagram::Pending::new(open, routes[0], (offer.identity, &offer.ports));
                pending.map(Service::Datagrams).map_err(|error| (routes[0][0].port, error))
            };
            match made {
                Ok(made) => break (routes, made),
                Err((port, error)) => {
                    unusable.ports |= 1 << port;
                    exhausted.get_or_insert(error);
                }
            }
        };
        exhausted.inspect(|error| self.warn(error.left_out()));
        let peer = Peer { identity: offer.identity, has_failures: !offer.reports.is_empty() };
        let pending = match made {
            Service::Reliable(qps) => {
                let qps = (qps, self.0.budget.hold(routes.len()));
                Service::Reliable(connection::Pending::new(
                    self.process(open),
                    qps,
                    peer,
                    offer.ports,
                )?)
            }
            Service::Datagrams(pending) => Service::Datagrams(pending),
        };
        let (ports, terms, is_successor) = (ports.clone(), pending.terms(), offer.is_successor);
        let answer = Answer { identity: open.identity, ports, routes, terms, is_successor };
        Ok(Some((pending, encode(&answer))))
    }

    /// What `answer` has left out for this offer.
    pub(crate) fn failed_routes(&self, offer: &[u8]) -> Option<FailedRoutes> {
        let (open, offer) = (self.open_ports().ok()?, Offer::decode(offer).ok()?);
        let (router, most) = (&self.0.router, self.options().rails);
        let unusable = router.unusable(open);
        let cause = router.cause(&offer, &unusable)?;
        let pairing = Pairing::new([&open.descriptions, &offer.ports]);
        let best = pairing.rails(most, 0, |_| Standing::Unknown);
        let left = router.rails(&pairing, most, &offer, unusable.ports);
        let is_degraded =
            left.len() < best.len() || pairing.gigabits(&left) < pairing.gigabits(&best);
        let reports =
            self.0.router.history().lock().reports_for(offer.identity.node, Instant::now());
        Some(FailedRoutes { routes: encode(&(open.identity, reports)), cause, is_degraded })
    }

    /// Takes in what the callee has left out.
    pub(crate) fn learn(&self, failed: &FailedRoutes) {
        if let (Ok(open), Ok((peer, reports))) = (self.open_ports(), decode(&failed.routes)) {
            self.0.router.hear([open.identity, peer], &reports);
        }
    }

    /// The callee must have finished before anything is sent on the connection.
    pub fn confirm(&self, answer: &[u8]) -> Result<WithReply<Connection<D>>, Error> {
        let Answer { identity, ports, mut routes, terms, is_successor } = decode(answer)?;
        routes.iter_mut().for_each(|route| route.reverse());
        let open = self.open_ports()?;
        let is_valid = |[here, there]: &Route| {
            here.port_among(&open.descriptions).is_some() && there.port_among(&ports).is_some()
        };
        let fits = (1..=MAX_RAILS).contains(&routes.len()) && ports.len() <= MAX_RAILS;
        if !fits || !routes.iter().all(is_valid) {
            return Err(Error::Garbled);
        }
        let exhausted = |(port, error): (usize, Error)| {
            self.0.router.history().lock().note_exhausted(port, error.to_string(), Instant::now());
            error
        };
        let terms = match terms {
            Service::Reliable(_) if routes.len() > self.0.budget.room(is_successor) => {
                self.0.was_outrun.store(true, Relaxed);
                return Err(Error::OverBudget);
            }
            Service::Reliable(terms) => terms,
            Service::Datagrams(theirs) => {
                let pending = datagram::Pending::new(open, routes[0], (identity, &ports));
                let pending = pending.map_err(|error| exhausted((routes[0][0].port, error)))?;
                let confirmation = encode(&pending.terms());
                return Ok((Service::Datagrams(pending.connect(theirs)?), confirmation));
            }
        };
        let qps = create_queues(open, &routes, identity).map_err(exhausted)?;
        qps.iter().for_each(|qp| self.0.router.history().lock().note_call(qp.id));
        let peer = Peer { identity, has_failures: false };
        let qps = (qps, self.0.budget.hold(routes.len()));
        let pending = connection::Pending::new(self.process(open), qps, peer, ports)?;
        pending.confirm(terms).map(|(it, confirmation)| (Service::Reliable(it), confirmation))
    }

    /// After `confirm` has failed: whether datagrams or another port may do. It is true once for each
    /// such failure.
    pub fn has_other_terms(&self) -> bool {
        if self.0.was_outrun.swap(false, Relaxed) {
            return true;
        }
        let Ok(open) = self.open_ports() else { return false };
        let fault = self.0.router.history().lock().take_new_exhaustion();
        let has_other =
            (self.0.router.unusable(open).ports.count_ones() as usize) < open.interfaces.len();
        let Some(cause) = fault.filter(|_| has_other) else { return false };
        self.warn(format!("leaving a port out: {cause}"));
        true
    }
}
