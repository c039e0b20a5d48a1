//! Which processes are lost, and what fails with them.
//!
//! Another job fails as a whole, since its launcher ends the rest of it. So one link to it is
//! enough to learn of its failure, even a link that the other end has no use for.
//!
//! A loss breaks each context that names the lost process, or its job if that is another. There,
//! wildcard receives and the library's own messages fail. The program's messages to and from a
//! named peer fail only if that peer is lost itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ferrule_base::JobId;

use crate::endpoint::{Endpoints, Status};
use crate::error::Error;
use crate::ids::{ContextId, EndpointId, RequestId, SELF};
use crate::matching::Pattern;
use crate::members::Members;
use crate::packet::Control;
use crate::request::{Deferred, Requests, Stage};
use crate::tag::{Route, Tags};

/// The library's one tag whose messages between live peers outlast a loss. Survivors agree by it.
pub const AGREEMENT_TAG: i32 = -2;

/// When a rank of our own job dies, the launcher knows why, and gets this long to say so first.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
struct Health {
    /// The first loss of a member.
    loss: Option<Error>,
    /// All its messages are the library's own, whatever their tags.
    is_internal: bool,
    /// Breaks along with this one.
    twin: Option<ContextId>,
}

#[derive(Default)]
pub struct Faults {
    /// A context has been broken. Until then, receives check nothing else.
    any: bool,
    /// Only those that are broken, internal or tied.
    contexts: HashMap<ContextId, Health>,
    /// Only those that a context names.
    jobs: HashMap<JobId, Error>,
    /// Set at the first loss within our own job.
    grace_ends: Option<Instant>,
    /// A loss waits for that.
    is_withholding: bool,
}

impl Faults {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any
    }

    pub fn loss_in(&self, id: ContextId) -> Option<&Error> {
        self.any.then(|| self.contexts.get(&id)?.loss.as_ref())?
    }

    /// The loss that fails the library's own messages. They are steps of a collective or the like,
    /// which a live peer may have given up.
    pub fn internal_loss(&self, id: ContextId, tag: Option<i32>) -> Option<&Error> {
        let is_internal = || self.contexts[&id].is_internal || tag.is_some_and(|tag| tag < 0);
        self.loss_in(id).filter(|_| is_internal() && tag != Some(AGREEMENT_TAG))
    }

    pub fn loss_of_job(&self, job: JobId) -> Option<&Error> {
        self.jobs.get(&job)
    }

    pub fn make_internal(&mut self, id: ContextId) {
        self.contexts.entry(id).or_default().is_internal = true;
    }

    /// Breaks a new context at once if it names a job that has failed.
    pub fn bind(&mut self, id: ContextId, job: JobId) {
        if let Some(loss) = self.jobs.get(&job).cloned() {
            self.break_context(id, &loss);
        }
    }

    pub fn tie(&mut self, [first, second]: [ContextId; 2]) {
        for (id, twin) in [(first, second), (second, first)] {
            let health = self.contexts.entry(id).or_default();
            health.twin = Some(twin);
            if let Some(loss) = health.loss.clone() {
                self.break_context(id, &loss);
            }
        }
    }

    fn break_context(&mut self, id: ContextId, loss: &Error) {
        self.any = true;
        let twin = self.contexts.get(&id).and_then(|health| health.twin);
        for id in [id].into_iter().chain(twin) {
            self.contexts.entry(id).or_default().loss.get_or_insert_with(|| loss.clone());
        }
    }

    pub fn forget_context(&mut self, id: ContextId) {
        let twin = self.contexts.remove(&id).and_then(|health| health.twin);
        if let Some(twin) = twin.and_then(|twin| self.contexts.get_mut(&twin)) {
            twin.twin = None;
        }
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    /// Whether a loss within our own job must not be reported yet.
    pub fn must_withhold(&mut self) -> bool {
        let now = Instant::now();
        self.is_withholding = now < *self.grace_ends.get_or_insert(now + GRACE);
        self.is_withholding
    }

    /// When a loss that is withheld is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.grace_ends.filter(|_| self.is_withholding)
    }

    /// Fails all that depends on a lost peer. `job_is_named` says that it is of another job, which a
    /// context names.
    pub fn lose(
        &mut self,
        (id, job_is_named): (EndpointId, bool),
        loss: &Error,
        tags: &mut Tags,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        self.is_withholding = false;
        fail_endpoint(id, loss, tags, requests, endpoints);
        let process = endpoints[id].process();
        if job_is_named {
            self.jobs.entry(process.job).or_insert_with(|| loss.clone());
        }
        let is_affected = |peers: &Members| match job_is_named {
            true => peers.jobs().iter().any(|(job, _)| *job == process.job),
            false => peers.position(process).is_some(),
        };
        for context in tags.contexts().iter().filter(|it| it.peers().is_some_and(is_affected)) {
            self.break_context(context.id(), loss);
        }
        let broken = tags.contexts().iter().filter(|it| self.loss_in(it.id()).is_some());
        broken.filter_map(|it| it.waker()).for_each(|waker| requests.defer(Deferred::Wake(waker)));
        for request in requests.find_all(|_| true) {
            self.fail_if_affected(request, tags, requests, endpoints);
        }
    }

    /// Fails a request that waits to be matched, if a loss may keep that from happening.
    pub fn fail_if_affected(
        &self,
        request: RequestId,
        tags: &mut Tags,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        match requests.stage(request) {
            Stage::Posted(id, ticket) => {
                let pattern = tags.pattern(ticket);
                if let Some(loss) = self.loss_for_receive(id, pattern, tags, requests, endpoints) {
                    tags.unpost(request, requests);
                    requests.fail(request, loss);
                }
            }
            Stage::RtsSent(endpoint, context, tag)
                if endpoint != SELF && requests.outcome(request).error.is_none() =>
            {
                let ours = tags.contexts().with_route(Route { endpoint, context });
                if let Some(loss) = ours.and_then(|it| self.internal_loss(it.id(), Some(tag))) {
                    // The peer may be reading the buffer, so the send ends only when it answers.
                    requests.set_error(request, loss.clone());
                    endpoints.add_to_backlog(endpoint).push_back(Control::Cancel(context, request));
                }
            }
            _ => {}
        }
    }

    /// Why a receive or a probe that has found no message must not wait for one.
    pub fn loss_for_receive(
        &self,
        id: ContextId,
        pattern: Pattern,
        tags: &mut Tags,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) -> Option<Error> {
        let loss = self.loss_in(id)?;
        let (Some(source), None) = (pattern.source, self.internal_loss(id, pattern.tag)) else {
            if self.contexts[&id].is_internal {
                // A later exchange could take the messages of the one that is given up.
                tags.abandon(id, requests, endpoints);
            }
            return Some(loss.clone());
        };
        let id = tags.contexts_mut()[id].route(source, endpoints).endpoint;
        let loss = self.loss_of(id, endpoints).cloned();
        if loss.is_none() && id != SELF && matches!(endpoints[id].status(), Status::Unconnected) {
            // It may be lost too, and only a link can tell.
            endpoints.add_to_backlog(id).require_link();
        }
        loss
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
}

/// Fails what is under way with one peer, which has no link.
pub fn fail_endpoint(
    id: EndpointId,
    loss: &Error,
    tags: &mut Tags,
    requests: &mut Requests,
    endpoints: &mut Endpoints,
) {
    for request in requests.find_all(|stage| stage.endpoint() == Some(id)) {
        requests.fail(request, loss.clone());
    }
    tags.lose(id, loss, endpoints);
    endpoints.add_to_backlog(id).fail(loss.clone());
}
