//! Which processes are lost, and what fails with them.
//!
//! The program's messages to and from a named peer fail only if that peer is lost itself. The library's
//! own are steps of a collective or the like, which a live peer may have given up. They fail once their
//! context is *broken*. In one that is *revoked*, everything fails.
//!
//! | | By default | Where failures are tolerated |
//! |---|---|---|
//! | another job | fails as a whole, since its launcher ends the rest | fails one process at a time |
//! | a loss breaks a context | at once | when a rank gives up for it, or after [`GRACE`] |
//! | a wildcard receive | fails | is *suspended* until the loss is acknowledged |

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use ferrule_base::{JobId, ProcessId};

use crate::endpoint::{Endpoints, Status};
use crate::error::Error;
use crate::ids::{ContextId, EndpointId, RequestId, SELF};
use crate::matching::Pattern;
use crate::members::Members;
use crate::notice::{Notice, Notices};
use crate::packet::Control;
use crate::request::{Deferred, Requests, Stage};
use crate::tag::{Route, Tags};

/// When a rank of our own job dies, the launcher knows why, and gets this long to say so first. If
/// the job goes on, a collective in which that rank had done its part gets this long to finish.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Health {
    /// The first loss of a member, and when we heard of it.
    loss: Option<(Error, Instant)>,
    /// The losses of peers that suspend wildcard receives.
    unacknowledged: Vec<(ProcessId, Error)>,
    is_broken: bool,
    is_revoked: bool,
    /// All its messages are the library's own, whatever their tags.
    is_internal: bool,
    /// These share its losses, and are broken and revoked along with it.
    tied: HashSet<ContextId>,
}

/// What a fault reaches.
pub struct Traffic<'a> {
    pub tags: &'a mut Tags,
    pub requests: &'a mut Requests,
    pub endpoints: &'a mut Endpoints,
}

#[derive(Default)]
pub struct Faults {
    /// A context has had a loss, or has been revoked. Until then, receives check nothing else.
    any: bool,
    is_tolerant: bool,
    /// Only those that are not plain and healthy.
    contexts: HashMap<ContextId, Health>,
    /// Those that have failed as a whole, while a context names them.
    jobs: HashMap<JobId, Error>,
    /// Every failure that has been tolerated.
    processes: Vec<(ProcessId, Error)>,
    /// Set at the first loss within our own job.
    grace_ends: Option<Instant>,
    /// A loss waits for that.
    is_withholding: bool,
    pub notices: Notices,
}

/// What is known.
impl Faults {
    pub fn new(is_tolerant: bool) -> Self {
        Self { is_tolerant, ..Self::default() }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any
    }

    fn health(&self, id: ContextId) -> Option<&Health> {
        self.any.then(|| self.contexts.get(&id))?
    }

    pub fn loss_in(&self, id: ContextId) -> Option<&Error> {
        self.health(id)?.loss.as_ref().map(|(loss, _)| loss)
    }

    pub fn is_revoked(&self, id: ContextId) -> bool {
        self.health(id).is_some_and(|health| health.is_revoked)
    }

    fn is_internal(&self, id: ContextId, tag: Option<i32>) -> bool {
        tag.is_some_and(|tag| tag < 0) || self.health(id).is_some_and(|it| it.is_internal)
    }

    /// What fails a message even between live peers.
    pub fn interruption(&self, id: ContextId, tag: Option<i32>) -> Option<Error> {
        match self.health(id)? {
            Health { is_revoked: true, .. } => Some(Error::Revoked),
            Health { is_broken: true, .. } if self.is_internal(id, tag) => {
                self.loss_in(id).cloned()
            }
            _ => None,
        }
    }

    /// Why a receive from any source is suspended.
    pub fn suspension(&self, id: ContextId, pattern: Pattern) -> Option<Error> {
        let (_, loss) = self.health(id)?.unacknowledged.first()?;
        (pattern.source.is_none() && !self.is_internal(id, pattern.tag)).then(|| loss.clone())
    }

    pub fn loss_of_job(&self, job: JobId) -> Option<&Error> {
        self.jobs.get(&job)
    }

    /// The loss of a peer or of its job, as far as we have heard.
    pub fn loss_of<'a>(&'a self, id: EndpointId, endpoints: &'a Endpoints) -> Option<&'a Error> {
        match endpoints[id].status() {
            Status::Failed(loss) => Some(loss),
            // Where there is a link, the peer lives until that breaks.
            _ if endpoints[id].link().is_some() => None,
            _ => self.loss_of_job(endpoints[id].process().job),
        }
    }

    /// The indices of the members that have failed.
    pub fn lost_among(&self, members: &Members) -> Vec<u32> {
        let alone = self.processes.iter().filter_map(|&(process, _)| members.position(process));
        let all = (0..).zip(members.iter()).take_while(|_| !self.jobs.is_empty());
        let with_job = all.filter(|(_, it)| self.jobs.contains_key(&it.job));
        alone.chain(with_job.map(|(index, _)| index)).collect()
    }

    /// Whether a loss within our own job must not be reported yet.
    pub fn must_withhold(&mut self) -> bool {
        let now = Instant::now();
        self.is_withholding =
            !self.is_tolerant && now < *self.grace_ends.get_or_insert(now + GRACE);
        self.is_withholding
    }

    /// When a loss that is withheld is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.grace_ends.filter(|_| self.is_withholding)
    }
}

/// Contexts.
impl Faults {
    pub fn make_internal(&mut self, id: ContextId) {
        self.contexts.entry(id).or_default().is_internal = true;
    }

    /// Gives a new context the losses that its peers have had.
    pub fn bind(&mut self, id: ContextId, peers: &Members, requests: &mut Requests) {
        let jobs = peers.jobs().into_iter().filter_map(|(job, _)| self.jobs.get(&job).cloned());
        for loss in Vec::from_iter(jobs) {
            self.note_loss(id, &loss, requests);
        }
        let lost = self.processes.iter().filter(|(it, _)| peers.position(*it).is_some());
        for (process, loss) in Vec::from_iter(lost.cloned()) {
            self.note_loss(id, &loss, requests);
            self.contexts.entry(id).or_default().unacknowledged.push((process, loss));
        }
    }

    pub fn tie(&mut self, [first, second]: [ContextId; 2], traffic: &mut Traffic) {
        for (id, other) in [(first, second), (second, first)] {
            self.contexts.entry(id).or_default().tied.insert(other);
            if let Some(loss) = self.loss_in(id).cloned() {
                self.note_loss(other, &loss, traffic.requests);
            }
            if self.is_revoked(id) {
                self.revoke(id, traffic);
            }
        }
    }

    /// After a failure, an agreement may turn to a process that has finished with it and is exiting.
    pub fn note_exit(&mut self, process: ProcessId, requests: &mut Requests) {
        if self.is_tolerant {
            self.notices.push(Notice::Exited(process), requests);
        }
    }

    fn with_tied(&self, id: ContextId) -> Vec<ContextId> {
        let tied = self.contexts.get(&id).into_iter().flat_map(|health| &health.tied);
        tied.copied().chain([id]).collect()
    }

    fn note_loss(&mut self, id: ContextId, loss: &Error, requests: &mut Requests) {
        self.any = true;
        for id in self.with_tied(id) {
            let health = self.contexts.entry(id).or_default();
            health.loss.get_or_insert_with(|| (loss.clone(), Instant::now()));
            health.is_broken |= !self.is_tolerant;
        }
        // It calls `break_overdue`.
        self.notices.wake_reader(requests);
    }

    pub fn acknowledge(&mut self, id: ContextId, process: ProcessId) {
        if let Some(health) = self.contexts.get_mut(&id) {
            health.unacknowledged.retain(|(it, _)| *it != process);
        }
    }

    pub fn revoke(&mut self, id: ContextId, traffic: &mut Traffic) {
        self.any = true;
        for id in self.with_tied(id) {
            self.contexts.entry(id).or_default().is_revoked = true;
            traffic.tags.contexts_mut()[id].stop_direct();
        }
        self.fail_all_affected(traffic);
    }

    /// It does nothing to a context that has had no loss.
    pub fn break_context(&mut self, id: ContextId, traffic: &mut Traffic) {
        let mut is_new = false;
        for id in self.with_tied(id) {
            if let Some(health @ Health { loss: Some(_), is_broken: false, .. }) =
                self.contexts.get_mut(&id)
            {
                (health.is_broken, is_new) = (true, true);
                self.notices.push(Notice::Broken(id), traffic.requests);
            }
        }
        if is_new {
            self.fail_all_affected(traffic);
        }
    }

    /// Breaks the contexts whose grace is over, and returns when the next one is.
    pub fn break_overdue(&mut self, traffic: &mut Traffic) -> Option<Instant> {
        let (now, mut next, mut is_new) = (self.any.then(Instant::now)?, None, false);
        for health in self.contexts.values_mut().filter(|health| !health.is_broken) {
            match health.loss.as_ref().map(|(_, since)| *since + GRACE) {
                Some(due) if due <= now => (health.is_broken, is_new) = (true, true),
                due => next = next.into_iter().chain(due).min(),
            }
        }
        if is_new {
            self.fail_all_affected(traffic);
        }
        next
    }

    pub fn forget_context(&mut self, id: ContextId) {
        for other in self.contexts.remove(&id).into_iter().flat_map(|health| health.tied) {
            self.contexts.entry(other).and_modify(|health| _ = health.tied.remove(&id));
        }
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }
}

/// Failing requests.
impl Faults {
    /// Fails all that depends on a lost peer. `job_is_named` says that it is of another job, which a
    /// context names.
    pub fn lose(
        &mut self,
        id: EndpointId,
        job_is_named: bool,
        loss: &Error,
        traffic: &mut Traffic,
    ) {
        self.is_withholding = false;
        self.fail_endpoint(id, loss, traffic);
        let process = traffic.endpoints[id].process();
        let takes_job = job_is_named && !self.is_tolerant;
        if takes_job {
            self.jobs.entry(process.job).or_insert_with(|| loss.clone());
            self.notices.push(Notice::LostWithJob(process), traffic.requests);
        } else if self.is_tolerant {
            self.processes.push((process, loss.clone()));
            // The endpoint stays, and turns the process away if it comes back.
            traffic.endpoints[id].add_route();
        }
        let is_affected = |peers: &Members| match takes_job {
            true => peers.jobs().iter().any(|(job, _)| *job == process.job),
            false => peers.position(process).is_some(),
        };
        let contexts = traffic.tags.contexts().iter();
        for context in contexts.filter(|it| it.peers().is_some_and(is_affected)) {
            self.note_loss(context.id(), loss, traffic.requests);
            let health = self.contexts.entry(context.id()).or_default();
            health.unacknowledged.extend(self.is_tolerant.then(|| (process, loss.clone())));
        }
        self.fail_all_affected(traffic);
    }

    /// Whether [`Self::lose`] has had the process, where failures are tolerated.
    pub fn has_lost(&self, process: ProcessId) -> bool {
        self.processes.iter().any(|(it, _)| *it == process)
    }

    /// Fails what is under way with one peer, which has no link.
    pub fn fail_endpoint(&mut self, id: EndpointId, loss: &Error, traffic: &mut Traffic) {
        let Traffic { tags, requests, endpoints } = traffic;
        for request in requests.find_all(|stage| stage.endpoint() == Some(id)) {
            requests.fail(request, loss.clone());
        }
        tags.lose(id, loss, endpoints);
        endpoints.add_to_backlog(id).fail(loss.clone());
        self.notices.forget(id);
        self.notices.push(Notice::Lost(endpoints[id].process()), requests);
    }

    fn fail_all_affected(&mut self, traffic: &mut Traffic) {
        let damaged = traffic.tags.contexts().iter().filter(|it| self.loss_in(it.id()).is_some());
        let wakers = damaged.filter_map(|context| context.waker());
        wakers.for_each(|waker| traffic.requests.defer(Deferred::Wake(waker)));
        for request in traffic.requests.find_all(|_| true) {
            self.fail_if_affected(request, traffic);
        }
    }

    /// Fails a request that waits to be matched, if a fault may keep that from happening.
    pub fn fail_if_affected(&mut self, request: RequestId, traffic: &mut Traffic) {
        match traffic.requests.stage(request) {
            Stage::Posted(id, ticket) => {
                let pattern = traffic.tags.pattern(ticket);
                if let Some(error) = self.error_for_receive(id, pattern, traffic)
                    && traffic.tags.unpost(request, traffic.requests)
                {
                    traffic.requests.fail(request, error);
                }
            }
            Stage::RtsSent(endpoint, context, tag) => {
                let Traffic { tags, requests, endpoints } = traffic;
                let ours = tags.contexts().with_route(Route { endpoint, context });
                let error = ours.and_then(|it| self.interruption(it.id(), Some(tag)));
                let Some(error) = error.filter(|_| requests.outcome(request).error.is_none())
                else {
                    return;
                };
                if endpoint != SELF {
                    // The peer may be reading the buffer, so the send ends only when it answers.
                    requests.set_error(request, error);
                    endpoints.add_to_backlog(endpoint).push_back(Control::Cancel(context, request));
                } else if error == Error::Revoked
                    && tags.take_back(SELF, context, request, endpoints)
                {
                    requests.fail(request, error);
                }
            }
            _ => {}
        }
    }

    /// Why a receive or a probe that has found no message must not wait for one.
    pub fn error_for_receive(
        &mut self,
        id: ContextId,
        pattern: Pattern,
        traffic: &mut Traffic,
    ) -> Option<Error> {
        let error = self.interruption(id, pattern.tag).or_else(|| match pattern.source {
            Some(source) => self.loss_of_source(id, source, traffic),
            None => self.loss_in(id).filter(|_| !self.is_tolerant).cloned(),
        })?;
        if self.is_internal(id, pattern.tag) {
            self.break_context(id, traffic);
        }
        if self.contexts.get(&id).is_some_and(|health| health.is_internal) {
            // A later exchange could take the messages of the one that is given up.
            traffic.tags.abandon(id, traffic.requests, traffic.endpoints);
        }
        Some(error)
    }

    fn loss_of_source(&self, id: ContextId, source: u32, traffic: &mut Traffic) -> Option<Error> {
        self.loss_in(id)?;
        let Traffic { tags, endpoints, .. } = traffic;
        let id = tags.contexts_mut()[id].route(source, endpoints).endpoint;
        let loss = self.loss_of(id, endpoints).cloned();
        if loss.is_none() && id != SELF && matches!(endpoints[id].status(), Status::Unconnected) {
            // It may be lost too, and only a link can tell.
            endpoints.add_to_backlog(id).require_link();
        }
        loss
    }
}
