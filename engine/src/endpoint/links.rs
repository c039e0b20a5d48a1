//! Which jobs we want links to, and the service thread that makes them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::{JobId, ProcessId};
use ferrule_transports::Transports;

use super::link::{OpenLink, Trouble};
use super::parked::Rounds;
use super::state::{Endpoint, Exit};
use super::table::Endpoints;
use crate::connect::{Established, Event, LinkSerial, Reason, Service};
use crate::error::{Error, explain};
use crate::ids::{EndpointId, SELF};
use crate::members::Job;

/// A dial whose card has to come from the launcher. That may block, so no lock may be held.
pub struct Lookup {
    process: ProcessId,
    job: Arc<Job>,
}

impl Lookup {
    pub fn dial(self, service: &Service) -> Result<(), (ProcessId, Error)> {
        let card = self.job.card(self.process.rank).map_err(|error| (self.process, error))?;
        service.dial(self.process, card);
        Ok(())
    }
}

/// What a process that leaves has to wait for.
pub struct Leaving {
    is_collective: bool,
    /// Other jobs that we were still connected to. They end with us, so their links must close.
    connected: Vec<JobId>,
}

pub struct Links {
    service: Arc<Service>,
    world: Arc<Job>,
    /// `None` if the launcher ends the job at a death, so that parked peers need no checks.
    parked: Option<Rounds>,
    /// How many contexts name each other job.
    used_jobs: HashMap<JobId, u32>,
    /// We are finalizing, and want no link any more.
    exit: Option<Exit>,
    lookups: Vec<Lookup>,
    /// The peers whose links have changed, until what was under way with them is over.
    recovering: Vec<ProcessId>,
    /// An operation in the background waits for that.
    has_recovery: bool,
}

impl Links {
    pub fn new(service: Arc<Service>, world: Arc<Job>, checks_parked: bool) -> Self {
        let (used_jobs, exit, lookups, recovering, has_recovery) = Default::default();
        let parked = checks_parked.then(Rounds::default);
        Self { service, world, parked, used_jobs, exit, lookups, recovering, has_recovery }
    }

    /// Whether a context names another job.
    pub fn is_named(&self, job: JobId) -> bool {
        self.used_jobs.contains_key(&job)
    }

    /// Whether links to the job's processes stay open when they are idle.
    pub fn uses(&self, job: JobId) -> bool {
        !self.is_leaving() && (job == self.world.id() || self.is_named(job))
    }

    pub fn start_using(&mut self, job: JobId, endpoints: &mut Endpoints) {
        if job != self.world.id() {
            let contexts = self.used_jobs.entry(job).or_default();
            *contexts += 1;
            if *contexts == 1 {
                endpoints.update(|it| it.process().job == job, |_| {});
            }
        }
    }

    pub fn stop_using(&mut self, job: JobId, endpoints: &mut Endpoints) {
        if let Entry::Occupied(mut contexts) = self.used_jobs.entry(job) {
            *contexts.get_mut() -= 1;
            if *contexts.get() == 0 {
                contexts.remove();
                endpoints.update(|it| it.process().job == job, |_| {});
            }
        }
    }

    pub fn dial(&mut self, endpoint: &mut Endpoint) {
        endpoint.start_dialing();
        let process = endpoint.process();
        let job = endpoint.job().expect("only a known peer is dialed");
        match job.known_card(process.rank) {
            Some(card) => self.service.dial(process, card),
            None => self.lookups.push(Lookup { process, job: job.clone() }),
        }
    }

    #[inline(always)]
    pub fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    pub fn take_lookups(&mut self) -> Vec<Lookup> {
        std::mem::take(&mut self.lookups)
    }

    pub fn hang_up(&self, peer: ProcessId, serial: Option<LinkSerial>) {
        serial.into_iter().for_each(|serial| self.service.close(peer, serial));
    }

    /// Asks for a successor of the endpoint's link, if it has one.
    pub fn replace(&self, endpoint: &Endpoint, reason: Reason) {
        if let Some(open) = endpoint.open() {
            self.service.replace(endpoint.process(), open.serial(), reason);
        }
    }

    /// For a peer that does not answer on its link.
    pub fn check(&self, peer: ProcessId) {
        self.service.check(peer, None);
    }

    /// For a rank that has waited for a while: checks peers whose exit no socket would tell of.
    /// `awaited` lists those that it may be waiting for, or is `None` for any.
    pub fn check_awaited(
        &mut self,
        endpoints: &Endpoints,
        awaited: impl FnOnce() -> Option<HashSet<ProcessId>>,
    ) {
        let due = self.parked.as_mut().map(|rounds| {
            rounds.due(|| {
                let awaited = awaited();
                let parked = endpoints.iter().filter(|(_, it)| it.is_expected());
                let parked = parked.map(|(_, it)| it.process());
                parked.filter(|it| awaited.as_ref().is_none_or(|all| all.contains(it))).collect()
            })
        });
        for peer in due.into_iter().flatten() {
            self.service.check(peer, self.world.known_card(peer.rank));
        }
    }

    /// Whether the caller is to start the operation that waits for [`Self::finish_recovery`].
    pub fn start_recovery(&mut self) -> bool {
        !std::mem::replace(&mut self.has_recovery, true)
    }

    /// Whether no peer waits for us because of a change of links.
    pub fn finish_recovery(&mut self, endpoints: &Endpoints) -> bool {
        self.recovering
            .retain(|&it| endpoints.find(it).is_some_and(|id| !endpoints[id].has_recovered()));
        self.has_recovery = self.has_events() || !self.recovering.is_empty();
        !self.has_recovery
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.service.has_events()
    }

    /// Applies the service thread's next event, and returns the endpoint that it has changed. That
    /// must take its steps before the next event, which may be about its next link.
    pub fn take_event(
        &mut self,
        endpoints: &mut Endpoints,
        transports: &mut Transports,
        counters: &mut Counters,
    ) -> Option<EndpointId> {
        let service = self.service.clone();
        std::iter::from_fn(|| service.next_event()).find_map(|event| match event {
            Event::Connected(successor) if successor.serial.is_successor() => {
                let id = endpoints
                    .find(successor.peer)
                    .filter(|&id| endpoints[id].is_on(successor.serial))?;
                if !self.recovering.contains(&successor.peer) {
                    self.recovering.push(successor.peer);
                }
                endpoints.add_to_backlog(id).open_mut()?.add_successor(*successor);
                Some(id)
            }
            Event::Connected(established) => {
                let Established { socket, connection, .. } = &*established;
                let is_spare = socket.is_some() && connection.capabilities().is_resumable;
                counters[Counter::VerbsSockets] += u64::from(is_spare);
                self.attach(*established, endpoints, transports)
            }
            Event::Surplus(process, serial) => {
                let id = endpoints.find(process).filter(|&id| endpoints[id].is_on(serial))?;
                endpoints.add_to_backlog(id).open_mut()?.ask_to_park();
                Some(id)
            }
            Event::Alive(process, serial) => {
                let open = endpoints[endpoints.find(process)?].open()?;
                (open.serial() == serial).then(|| transports.note_alive(open.link()));
                None
            }
            Event::Unreachable(process, cause) => {
                let is_news = |it: &Endpoint| it.is_dialing() || it.is_expected();
                let id = endpoints.find(process).filter(|&id| is_news(&endpoints[id]))?;
                let endpoint = endpoints.add_to_backlog(id);
                endpoint.start_failing(endpoint.loss(cause));
                Some(id)
            }
            Event::HungUp(process, serial, cause) => {
                let id = endpoints.find(process).filter(|&id| endpoints[id].is_on(serial))?;
                endpoints.add_to_backlog(id).note(Trouble::HungUp, cause);
                Some(id)
            }
        })
    }

    fn attach(
        &self,
        Established { peer, host, serial, card, socket, connection, .. }: Established,
        endpoints: &mut Endpoints,
        transports: &mut Transports,
    ) -> Option<EndpointId> {
        let id = endpoints.find_or_add(peer);
        let endpoint = endpoints.add_to_backlog(id);
        if id == SELF || !endpoint.can_take_link() {
            self.service.close(peer, serial);
            return None;
        }
        endpoint.set_host(host);
        if peer.job == self.world.id() {
            // If the link is parked, we may be the one to open the next.
            self.world.remember(peer.rank, card);
            endpoint.set_job(self.world.clone());
        }
        match transports.attach(id, connection, socket) {
            Ok(link) => endpoint.open_link(OpenLink::new(link, serial, transports)),
            Err(error) => {
                self.service.close(peer, serial);
                endpoint.start_failing(endpoint.loss(explain(&error)));
            }
        }
        Some(id)
    }

    pub fn is_leaving(&self) -> bool {
        self.exit.is_some()
    }

    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }

    /// Gives up every link. `is_collective` says that all connected processes do so.
    pub fn start_leaving(&mut self, is_collective: bool, endpoints: &mut Endpoints) -> Leaving {
        let is_silent = is_collective || self.parked.is_none();
        self.exit = Some(if is_silent { Exit::Silent } else { Exit::Announced });
        endpoints.update(|_| true, |_| {});
        let connected = self.used_jobs.keys().copied().filter(|_| is_collective).collect();
        Leaving { is_collective, connected }
    }

    pub fn resume(&mut self, endpoints: &mut Endpoints) {
        if self.exit.take().is_some() {
            endpoints.update(|_| true, |_| {});
        }
    }

    /// The peers that the process has to wait for before it may exit. None once it has resumed.
    pub fn awaited_at_exit(
        &self,
        Leaving { is_collective, connected }: &Leaving,
        endpoints: &Endpoints,
        transports: &mut Transports,
    ) -> impl Iterator<Item = ProcessId> {
        endpoints.iter().filter_map(move |(_, endpoint)| {
            let peer = endpoint.process();
            let exit = (self.exit?, *is_collective && peer.job == self.world.id());
            (!endpoint.allows_exit(exit, connected.contains(&peer.job), transports)).then_some(peer)
        })
    }
}
