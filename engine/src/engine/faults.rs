//! The calls that ask about failures, and those by which the protocols of fault tolerance act.

use std::time::Instant;

use ferrule_base::ProcessId;

use super::{Engine, Protocols, Worker};
use crate::endpoint::Status;
use crate::error::Error;
use crate::fault::{Faults, Traffic};
use crate::ids::{ContextId, RequestId, SELF};
use crate::matching::Pattern;
use crate::members::Members;
use crate::notice::{self, Notice};
use crate::operation::Waker;
use crate::request::{Request, Stage};

/// It stands for any of the library's own tags.
const INTERNAL: Option<i32> = Some(-1);

/// Asking.
impl Engine {
    #[inline(always)]
    pub fn tolerates_failures(&self) -> bool {
        self.options.tolerates_failures
    }

    /// The first loss of a member of the context.
    pub fn loss(&self, id: ContextId) -> Option<Error> {
        self.worker.lock().protocols.faults.loss_in(id).cloned()
    }

    /// The loss of a rank or of its job, as far as we have heard.
    pub fn loss_of(&self, id: ContextId, rank: u32) -> Option<Error> {
        let protocols = &mut self.worker.lock().protocols;
        protocols.faults.loss_in(id)?;
        let endpoint = protocols.route(id, rank).endpoint;
        protocols.faults.loss_of(endpoint, &protocols.endpoints).cloned()
    }

    /// The indices of the members that are known to have failed.
    pub fn lost_among(&self, members: &Members) -> Vec<u32> {
        self.worker.lock().protocols.faults.lost_among(members)
    }

    /// Why the library's own messages in the context fail, if they do.
    pub fn interruption(&self, id: ContextId) -> Option<Error> {
        self.worker.lock().protocols.faults.interruption(id, INTERNAL)
    }

    /// Fails as a receive of the library's from `rank` would, for a wait that needs no message.
    pub fn check_awaited(&self, id: ContextId, rank: u32) -> Result<(), Error> {
        if !self.worker.lock().protocols.faults.any() {
            return Ok(());
        }
        let pattern = Pattern { source: Some(rank), tag: INTERNAL };
        self.change_faults(|faults, it| faults.error_for_receive(id, pattern, it))
            .map_or(Ok(()), Err)
    }

    /// The loss that suspends a receive from any source. It may still be matched meanwhile.
    pub fn suspension(&self, request: &Request) -> Option<Error> {
        self.worker.lock().protocols.suspension(request.id())
    }

    /// For a wait: `None` if it must go on, and else whether the request is done.
    #[cold]
    pub(super) fn stop_if_suspended(&self, id: RequestId, must_end: bool) -> Option<bool> {
        self.worker.lock().protocols.suspension(id)?;
        // Its message may have arrived.
        self.pass();
        self.update(|Worker { protocols, .. }| {
            if let Some(loss) = protocols.suspension(id) {
                if !must_end {
                    return Some(false);
                }
                protocols.tags.unpost(id, &mut protocols.requests);
                protocols.requests.fail(id, loss);
            }
            protocols.requests.is_done(id).then_some(true)
        })
    }
}

/// Contexts.
impl Engine {
    fn change_faults<T>(&self, change: impl FnOnce(&mut Faults, &mut Traffic) -> T) -> T {
        self.with(|worker| {
            let (faults, mut traffic) = worker.protocols.faults();
            let result = change(faults, &mut traffic);
            worker.attend_after_loss();
            result
        })
    }

    /// Has each of two bound contexts share the other's faults. Then nobody is left waiting, in one,
    /// for a process that has given up in the other.
    pub fn tie_contexts(&self, pair: [ContextId; 2]) {
        self.change_faults(|faults, traffic| faults.tie(pair, traffic));
    }

    /// Says that a context carries only the library's own messages, as negative tags do in any.
    pub fn make_internal(&self, id: ContextId) {
        self.worker.lock().protocols.faults.make_internal(id);
    }

    /// Fails the library's own messages in a context that has lost a member.
    pub fn break_context(&self, id: ContextId) {
        self.change_faults(|faults, traffic| faults.break_context(id, traffic));
        self.notify();
    }

    /// Breaks the contexts that have lost a member a while ago. Returns when to call it again.
    pub fn break_overdue(&self) -> Option<Instant> {
        self.change_faults(Faults::break_overdue)
    }

    /// Fails every message in the context that is not matched yet, now and later.
    pub fn revoke(&self, id: ContextId) {
        self.change_faults(|faults, traffic| faults.revoke(id, traffic));
        self.notify();
    }

    /// That process's failure no longer suspends the context's receives.
    pub fn acknowledge(&self, id: ContextId, process: ProcessId) {
        self.worker.lock().protocols.faults.acknowledge(id, process);
    }
}

/// Notices.
impl Engine {
    /// Each later one wakes the last `reader` that was given.
    pub fn take_notices(&self, reader: Option<Waker>) -> Vec<Notice> {
        self.worker.lock().protocols.faults.notices.take(reader)
    }

    /// Sends mail to a member. If that fails, a [`Notice::Lost`] follows, or has come before.
    pub fn mail(&self, members: &Members, index: u32, mail: &[u8]) {
        self.with(|worker| {
            let endpoints = &mut worker.protocols.endpoints;
            let id = endpoints.find_or_add(members.get(index));
            if endpoints[id].job().is_none() {
                endpoints[id].set_job(members.locate(index).0.clone());
            }
            worker.mail(members.get(index), mail);
        });
    }

    /// Sends mail to a process from which some has just come.
    pub fn answer_mail(&self, process: ProcessId, mail: &[u8]) {
        self.with(|worker| worker.mail(process, mail));
    }

    /// Takes another's word that a process has failed, and never talks to it again.
    pub fn condemn(&self, process: ProcessId) {
        self.update(|worker| {
            // If it has said goodbye on its link, the first round only closes that.
            for _ in 0..2 {
                let Protocols { endpoints, faults, .. } = &mut worker.protocols;
                let id = endpoints.find_or_add(process);
                if id != SELF && !faults.has_lost(process) {
                    endpoints.add_to_backlog(id).condemn("it has failed".to_owned());
                    worker.advance(id, &mut false);
                }
            }
        });
    }
}

impl Worker {
    fn mail(&mut self, process: ProcessId, mail: &[u8]) {
        let Protocols { endpoints, faults, requests, .. } = &mut self.protocols;
        let Some(id) = endpoints.find(process).filter(|&id| id != SELF) else { return };
        if matches!(endpoints[id].status(), Status::Failed(_)) {
            faults.notices.push(Notice::Lost(process), requests);
        } else {
            let endpoint = endpoints.add_to_backlog(id);
            notice::frames_of(mail).for_each(|frame| endpoint.push_back(frame));
        }
        self.advance(id, &mut false);
        self.sleepers.note(true);
    }
}

impl Protocols {
    fn suspension(&self, id: RequestId) -> Option<Error> {
        let Stage::Posted(context, ticket) = self.requests.stage(id) else { return None };
        self.faults.any().then(|| self.faults.suspension(context, self.tags.pattern(ticket)))?
    }
}
