//! The engine's interface, and the state behind its lock.
//!
//! Each part of that state belongs to a module below this one, and the files here only pass the
//! parts to each other. This one has the calls on contexts and links, `transfer` those that move
//! data, `wait` those that wait, and `faults` those about failures. `sink` takes what arrives, and
//! `worker` makes a pass.

mod faults;
mod neighbour;
mod periodic;
mod recovery;
mod registration;
mod sink;
mod transfer;
mod wait;
mod worker;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use ferrule_base::ProcessId;
use ferrule_base::counters::{Counter, Counters};
use ferrule_base::hang::{Evidence, Pending};
use ferrule_base::settings::engine::{SECOND_LOOK, UNEXPECTED_LIMIT};
use ferrule_transports::{Connector, Doorbell, Presence, TransportId, Transports};

use self::recovery::Recovery;
pub use self::registration::Registration;
use crate::connect::{Listener, Reason, Service, SocketRules};
use crate::endpoint::{Endpoints, Leaving, Links, Status};
use crate::error::{Error, explain};
use crate::fault::Faults;
use crate::ids::{ContextId, EndpointId, SELF};
use crate::lock::Lock;
use crate::members::{Job, Members};
use crate::observer::{self, Awaited, Observer};
use crate::operation::{Scheduler, Waker};
use crate::progress::{Background, Contention, Sleepers, Wakeup};
use crate::rendezvous::Rendezvous;
use crate::request::{Requests, Stage};
use crate::rma::Registered;
use crate::stall::{self, StallHook};
use crate::tag::{Binding, Route, Tags};

const FIRST_CHECK_AT_EXIT: Duration = Duration::from_millis(10);

/// The default follows the user's settings.
#[derive(Clone, Debug)]
pub struct Options {
    pub unexpected_limit: usize,
    /// Whether a sleeper looks at its condition now and then, although nothing has woken it.
    pub second_look: bool,
    /// The job goes on after the failure of a process.
    pub tolerates_failures: bool,
    /// The launcher ends the job when one of its processes dies.
    pub launcher_ends_job: bool,
    pub on_stall: StallHook,
    pub observer: Option<Observer>,
}

impl Default for Options {
    fn default() -> Self {
        let (unexpected_limit, second_look) = (UNEXPECTED_LIMIT.get().0, *SECOND_LOOK.get());
        Self {
            unexpected_limit,
            second_look,
            tolerates_failures: false,
            launcher_ends_job: false,
            on_stall: |_| {},
            observer: None,
        }
    }
}

/// One process's share of message passing. Ranks are indices into a context's peers, and must be
/// in range.
pub struct Engine {
    /// Nothing blocks or sleeps while it holds this.
    worker: Lock<Worker>,
    service: Arc<Service>,
    contention: Contention,
    presence: Presence,
    wakeup: Wakeup,
    background: Background,
    /// The service thread learns of `background` with the first operation that runs there.
    background_started: Once,
    /// The program has made a pass since the service thread last looked.
    has_polled: AtomicBool,
    me: ProcessId,
    world: Arc<Job>,
    options: Options,
}

struct Worker {
    transports: Transports,
    protocols: Protocols,
    links: Links,
    scheduler: Scheduler,
    sleepers: Sleepers,
    /// Counts receives that might be direct.
    receives: u8,
    descriptors: Vec<Descriptor>,
    /// Those that belong to none of the parts.
    counters: Counters,
}

/// What the transports deliver frames to.
struct Protocols {
    endpoints: Endpoints,
    requests: Requests,
    tags: Tags,
    rendezvous: Rendezvous,
    registered: Registered,
    faults: Faults,
}

/// One that a neighbour has sent, and that is not received yet. It is closed with its context.
struct Descriptor {
    context: ContextId,
    from: EndpointId,
    number: u64,
    descriptor: OwnedFd,
}

impl Engine {
    pub fn start(
        listener: Listener,
        connector: Connector,
        world: Arc<Job>,
        rank: u32,
        options: Options,
    ) -> Result<Self, Error> {
        let me = ProcessId { job: world.id(), rank };
        world.remember(rank, listener.card());
        let start = || {
            let (transports, wakeup) = (Transports::new(&connector)?, Wakeup::new()?);
            let on_idle = options.observer.map(|observer| observer.on_idle);
            let contention = Contention::new(connector.options().ranks_per_core, on_idle);
            let presence = connector.presence();
            let Options { tolerates_failures, launcher_ends_job, .. } = options;
            let rules = SocketRules { me, job_size: world.size(), tolerates_failures };
            let service =
                Arc::new(Service::start(listener, rules, connector, wakeup.event().clone())?);
            let (requests, rendezvous, registered) = Default::default();
            let faults = Faults::new(tolerates_failures);
            let (endpoints, tags) = (Endpoints::new(me), Tags::new(options.unexpected_limit));
            let (scheduler, sleepers, receives, descriptors, counters) = Default::default();
            let worker = Lock::new(Worker {
                transports,
                protocols: Protocols { endpoints, requests, tags, rendezvous, registered, faults },
                links: Links::new(
                    service.clone(),
                    world.clone(),
                    tolerates_failures || !launcher_ends_job,
                ),
                scheduler,
                sleepers,
                receives,
                descriptors,
                counters,
            });
            Ok(Self {
                worker,
                service,
                contention,
                presence,
                wakeup,
                background: Background::new()?,
                background_started: Once::new(),
                has_polled: AtomicBool::new(false),
                me,
                world,
                options,
            })
        };
        start().map_err(|error| Error::system(format!("cannot start: {}", explain(&error))))
    }

    /// Finishes all sends, closes the links to every process that we are still connected to, and stops.
    pub fn finalize(&self) {
        self.finish_leaving(&self.start_leaving(true));
        self.stop();
    }

    /// Starts to tell every peer that this process may exit. `is_collective` says that our whole job
    /// does so and has met since its last message; then every bound context ends too.
    pub fn start_leaving(&self, is_collective: bool) -> Leaving {
        self.update(|worker| {
            let Protocols { endpoints, requests, tags, .. } = &mut worker.protocols;
            let leaving = worker.links.start_leaving(is_collective, endpoints);
            if is_collective {
                for receive in requests.find_all(|stage| matches!(stage, Stage::Posted(..))) {
                    tags.unpost(receive, requests);
                    requests.complete_as_cancelled(receive);
                }
                let bound = tags.contexts().iter().filter(|it| it.peers().is_some());
                for id in Vec::from_iter(bound.map(|context| context.id())) {
                    worker.close_context(id);
                }
            }
            leaving
        })
    }

    /// Returns once the process may exit, or another thread has called [`Self::resume`].
    pub fn finish_leaving(&self, leaving: &Leaving) {
        self.pass();
        let (start, mut patience) = (Instant::now(), FIRST_CHECK_AT_EXIT);
        let mut has_left = |Worker { links, protocols, transports, .. }: &mut Worker| {
            let mut awaited =
                links.awaited_at_exit(leaving, &protocols.endpoints, transports).peekable();
            let has_left = awaited.peek().is_none();
            if !has_left && start.elapsed() >= patience {
                // A peer that has no socket to us may have left without taking our last frames.
                awaited.for_each(|peer| links.check(peer));
                patience = 2 * start.elapsed();
            }
            (!has_left).then(|| self.look_again_at(start + patience));
            has_left
        };
        self.wait_until(|| self.with(&mut has_left).then_some(()));
    }

    /// Takes [`Self::start_leaving`] back.
    pub fn resume(&self) {
        self.update(|worker| worker.links.resume(&mut worker.protocols.endpoints));
    }

    /// Stops answering calls, for good.
    pub fn stop(&self) {
        self.service.stop();
    }

    pub fn id(&self) -> ProcessId {
        self.me
    }

    /// The thread that answers calls to this process and to its ports.
    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Neighbours can end this process's sleep by it.
    pub fn doorbell(&self) -> Arc<Doorbell> {
        self.with(|worker| worker.transports.doorbell())
    }

    pub fn counters(&self) -> Counters {
        let worker = self.worker.lock();
        let mut counters = worker.counters.clone();
        worker.transports.count(&mut counters);
        worker.protocols.rendezvous.gpu().count(&mut counters);
        counters[Counter::UnexpectedMessages] = worker.protocols.tags.unexpected_total();
        counters
    }

    /// The requests under way, oldest slot first. `probing` adds the last probe that failed.
    pub fn pending(&self, probing: bool) -> Vec<Pending> {
        let Protocols { tags, requests, endpoints, .. } = &self.worker.lock().protocols;
        stall::pending(probing, tags, requests, endpoints)
    }

    /// What might yet end this process's wait, as far as the engine knows.
    pub fn evidence(&self) -> Evidence {
        self.with(|Worker { protocols, transports, .. }| {
            let mut evidence = stall::evidence(&protocols.tags, &protocols.endpoints, transports);
            evidence.has_undelivered |= protocols.rendezvous.gpu().are_under_way();
            evidence
        })
    }

    /// The reverse of [`Members::encode`].
    pub fn decode_members(&self, bytes: &[u8]) -> Result<Members, Error> {
        Members::decode(bytes, &self.world)
    }

    /// Messages may arrive from now on. The first contexts are 0, 1, 2 and so on.
    pub fn open_context(&self) -> ContextId {
        self.worker.lock().protocols.tags.contexts_mut().open()
    }

    pub fn bind_context(&self, id: ContextId, binding: Binding) {
        self.update(|Worker { protocols, links, .. }| {
            for (job, _) in binding.peers.jobs() {
                links.start_using(job, &mut protocols.endpoints);
            }
            protocols.faults.bind(id, &binding.peers, &mut protocols.requests);
            protocols.tags.contexts_mut()[id].bind(binding);
        });
    }

    /// Gives a context a name for reports.
    pub fn name_context(&self, id: ContextId, name: &str) {
        self.worker.lock().protocols.tags.contexts_mut()[id].set_name(name);
    }

    /// From now on, an unexpected message in the context, or a loss that breaks it, wakes `waker`.
    pub fn wake_on_arrival(&self, id: ContextId, waker: Option<Waker>) {
        self.worker.lock().protocols.tags.contexts_mut()[id].set_waker(waker);
    }

    /// Requests that are under way still finish.
    pub fn close_context(&self, id: ContextId) {
        self.update(|worker| {
            worker.close_context(id);
            worker.attend();
        });
    }

    /// Waits for the requests of a context that were detached.
    pub fn finish_detached(&self, id: ContextId) {
        self.wait_until(|| (!self.has_detached(id)).then_some(()));
    }

    /// It may count another context's request, but only one that ends by itself.
    pub fn has_detached(&self, id: ContextId) -> bool {
        let Protocols { requests, tags, .. } = &self.worker.lock().protocols;
        let routes = || tags.contexts()[id].routes();
        requests.detached().any(|stage| match stage {
            Stage::Posted(context, _) => context == id,
            Stage::RtsSent(endpoint, context, _) => {
                routes().any(|route| route == Route { endpoint, context })
            }
            Stage::Eager(endpoint) => routes().any(|route| route.endpoint == endpoint),
            Stage::RtsMatched(_) | Stage::Rma(_) => true,
            Stage::Serving(..) | Stage::Done => false,
        })
    }

    /// Connects to one member of each other job in a context, so that the job's death fails our
    /// requests. A barrier must follow, lest that member leave first.
    pub fn watch(&self, id: ContextId) -> Result<(), Error> {
        let jobs = self.worker.lock().protocols.tags.contexts()[id].peers().map(Members::jobs);
        let others = jobs.into_iter().flatten().filter(|(job, _)| *job != self.me.job);
        // Spread over the members, so that none is called by everyone.
        let mut ranks = others.map(|(_, it)| it.start + self.me.rank % (it.end - it.start));
        ranks.try_for_each(|rank| self.connect(id, rank).map(drop))
    }

    /// The transport and the rails of the link to a peer, if one is open now.
    pub fn describe_link(
        &self,
        id: ContextId,
        rank: u32,
    ) -> Option<(TransportId, Vec<[usize; 2]>)> {
        self.with(|worker| {
            let id = worker.protocols.route(id, rank).endpoint;
            let Status::Open(link) = worker.protocols.endpoints[id].status() else { return None };
            Some((link.transport(), worker.transports.rails(link)))
        })
    }

    /// Waits for a link to a peer, and says which transport it has: `None` for ourselves.
    pub fn connect(&self, id: ContextId, rank: u32) -> Result<Option<TransportId>, Error> {
        self.when_connected(id, rank, |worker, id| match worker.protocols.endpoints[id].status() {
            Status::Open(link) => Ok(Some(link.transport())),
            Status::Failed(loss) => Err(loss.clone()),
            _ => Ok(None),
        })
    }

    /// Asks for another transport to a peer, if one joins the two. Whatever is under way carries on.
    pub fn replace_link(&self, id: ContextId, rank: u32) {
        self.when_connected(id, rank, |Worker { protocols, links, .. }, id| {
            let endpoint = &protocols.endpoints[id];
            if let Some(link) = endpoint.link() {
                links.replace(endpoint, Reason::Avoid(link.transport()));
            }
        });
    }

    /// From now on, links are also served while the program computes. `work` is called after each of
    /// the periodic passes that this may take. It says whether it had anything to do, and runs no code
    /// of the program's.
    pub fn serve_in_background(&'static self, work: fn() -> bool) {
        Recovery::enable(self);
        self.serve_periodically(work);
    }

    /// Runs `action` once the rank's endpoint is open, has failed, or is our own.
    fn when_connected<T>(
        &self,
        id: ContextId,
        rank: u32,
        mut action: impl FnMut(&mut Worker, EndpointId) -> T,
    ) -> T {
        self.wait_until(|| {
            self.with(|worker| {
                let id = worker.protocols.route(id, rank).endpoint;
                match worker.protocols.endpoints[id].status() {
                    Status::Unconnected if id != SELF => {
                        worker.protocols.endpoints.add_to_backlog(id).require_link();
                        worker.sleepers.note(true);
                        None
                    }
                    Status::Changing => None,
                    _ => Some(action(worker, id)),
                }
            })
        })
    }
}

/// Profiles.
impl Engine {
    /// Visits what this thread may be waiting for, under the lock. `probing` says that it waits in a probe.
    pub fn awaited(&self, probing: bool, visit: impl FnMut(Awaited)) {
        let Protocols { tags, requests, endpoints, .. } = &self.worker.lock().protocols;
        observer::awaited(probing, (tags, requests, endpoints), visit);
    }

    /// Runs `wait`, which waits for the member that `rank` finds, and not by a request.
    #[inline]
    pub fn awaiting<T>(
        &self,
        id: ContextId,
        rank: impl FnOnce() -> Option<u32>,
        wait: impl FnOnce() -> T,
    ) -> T {
        let member = self.options.observer.and_then(|_| rank()).map(|rank| (id, rank));
        let outer = member.is_some().then(|| observer::set_awaited_member(member));
        let result = wait();
        outer.map(observer::set_awaited_member);
        result
    }

    /// Tells the observer of a send that is not plain from the arguments of the program's call.
    #[inline(always)]
    pub fn note_send(&self, id: ContextId, rank: u32, len: usize) {
        if let Some(observer) = &self.options.observer {
            self.tell_of_send(observer, id, rank, len);
        }
    }

    #[cold]
    fn tell_of_send(&self, observer: &Observer, id: ContextId, rank: u32, len: usize) {
        let peer = self.worker.lock().protocols.tags.contexts()[id].member(rank);
        peer.inspect(|&peer| (observer.on_send)(peer, len));
    }

    /// Each peer that has a link, the link's transport, and whether that shares memory.
    pub fn links(&self) -> Vec<(ProcessId, TransportId, bool)> {
        let Worker { protocols, transports, .. } = &*self.worker.lock();
        let links = protocols.endpoints.iter().filter_map(|(_, endpoint)| {
            let Status::Open(link) = endpoint.status() else { return None };
            Some((
                endpoint.process(),
                link.transport(),
                transports.capabilities(link).shares_memory,
            ))
        });
        links.collect()
    }

    /// At least so many unexpected messages were once held at the same time, and at most twice that.
    pub fn unexpected_peak(&self) -> usize {
        self.worker.lock().protocols.tags.unexpected_peak()
    }
}

impl Drop for Engine {
    /// Without `finalize`, peers take this for a crash.
    fn drop(&mut self) {
        self.stop();
    }
}
