//! One pass over the state behind the engine's lock.

use std::io;
use std::time::Instant;

use ferrule_base::counters::Counter;
use ferrule_transports::{Concern, Link, Unfinished};

use super::{Descriptor, Protocols, Worker};
use crate::connect::Reason;
use crate::endpoint::{LinkEnd, Need, Step, Trouble};
use crate::error::{Error, explain};
use crate::ids::{ContextId, EndpointId};
use crate::packet::Control;
use crate::request::Deferred;
use crate::rma::{self, Token};
use crate::{observer, send};

impl Worker {
    /// Whether anything moved.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> bool {
        let mut moved = self.transports.poll(&mut self.protocols);
        if self.has_work() | self.links.has_events() {
            moved |= self.attend();
        }
        self.sleepers.note(moved);
        moved
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        self.protocols.requests.has_deferred() | self.protocols.endpoints.has_backlog()
    }

    /// Gets going what the caller has just started, without polling.
    #[inline(always)]
    pub(super) fn attend_to_deferred(&mut self) {
        if self.protocols.requests.has_deferred() {
            self.attend();
            self.sleepers.note(true);
        }
    }

    /// For a rank that has waited for a while. What it waits for may have been lost on a link,
    /// unknown to a sender that computes, or the sender may have died.
    pub(super) fn look_for_losses(&mut self) {
        self.transports.probe_silent_links(&mut self.protocols);
        let Protocols { tags, requests, endpoints, .. } = &self.protocols;
        self.links.check_awaited(endpoints, || {
            let mut peers = Vec::new();
            for probing in [false, true] {
                observer::awaited(probing, (tags, requests, endpoints), |it| peers.push(it.peer));
            }
            peers.into_iter().collect()
        });
        self.attend_to_deferred();
    }

    /// When a sleeper must make a pass, at the latest.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let Protocols { faults, rendezvous, .. } = &self.protocols;
        [self.scheduler.deadline(), faults.deadline(), rendezvous.gpu().deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// All of a pass but its poll. Whether anything moved.
    #[inline(never)]
    pub(super) fn attend(&mut self) -> bool {
        let mut moved = self.run_deferred();
        while self.links.has_events()
            && let Some(id) = self.links.take_event(
                &mut self.protocols.endpoints,
                &mut self.transports,
                &mut self.counters,
            )
        {
            self.advance(id, &mut moved);
            moved = true;
        }
        let mut position = 0;
        while let Some(id) = self.protocols.endpoints.in_backlog(position) {
            if self.advance(id, &mut moved) {
                self.protocols.endpoints.leave_backlog(position);
                moved = true;
            } else {
                position += 1;
            }
        }
        moved
    }

    /// Sends what an endpoint of the backlog has queued, and moves it towards the link that it
    /// should have. Returns whether it can rest.
    pub(super) fn advance(&mut self, id: EndpointId, moved: &mut bool) -> bool {
        loop {
            let Protocols { endpoints, requests, rendezvous, faults, .. } = &mut self.protocols;
            let is_copying = rendezvous.gpu().are_in_use() && {
                let endpoint = (id, endpoints.add_to_backlog(id));
                rendezvous.with(endpoint, requests, &mut self.transports).advance_gpu_copies(moved)
            };
            let endpoint = &mut endpoints[id];
            *moved |=
                send::flush((id, endpoint), rendezvous, faults, requests, &mut self.transports);
            if requests.has_deferred() {
                *moved |= self.run_deferred();
                continue;
            }
            let job = endpoint.process().job;
            match endpoint.next_step(self.links.uses(job), self.links.exit()) {
                Step::Rest => return !is_copying,
                Step::Wait => return false,
                Step::Flush => {}
                Step::Dial => match faults.loss_of_job(job).cloned() {
                    Some(loss) => self.fail_endpoint(id, &loss),
                    None => self.links.dial(endpoint),
                },
                Step::Close(link) if !self.transports.is_flushed(link) => return false,
                Step::Close(_) => self.close_link(id),
                Step::Attend(link, need) => {
                    if !self.attend_to_link(link, need) {
                        return false;
                    }
                }
                Step::Report => {
                    let is_ours = job == endpoints.me().job;
                    if is_ours && !self.links.is_leaving() && faults.must_withhold() {
                        return false;
                    }
                    self.report_loss(id);
                }
            }
            *moved = true;
        }
    }

    /// False if it has to wait.
    #[cold]
    fn attend_to_link(&mut self, link: Link, need: Need) -> bool {
        let id = link.id();
        let endpoint = &mut self.protocols.endpoints[id];
        match need {
            Need::Wait => return false,
            Need::Flush => {}
            Need::Successor(cause) => self.links.replace(endpoint, Reason::Failed(cause)),
            Need::Cut => self.cut(link),
            Need::Resend => {
                let open = endpoint.open_mut().expect("it has a need");
                self.counters[Counter::ResentFrames] += open.resend(&mut self.transports) as u64;
                return open.has_resumed();
            }
            Need::Switch if !self.transports.is_flushed(link) => return false,
            Need::Switch => self.switch(link),
            Need::Drain => {
                self.transports.drain(link, &mut self.protocols);
                self.run_deferred();
                match self.protocols.endpoints[id].has_switched() {
                    true => self.switch(link),
                    false => self.close_link(id),
                }
            }
        }
        true
    }

    fn switch(&mut self, link: Link) {
        self.transports.detach(link);
        let endpoint = &mut self.protocols.endpoints[link.id()];
        if endpoint.open().is_some_and(|open| open.is_parking()) {
            self.counters[Counter::ParkedLinks] += 1;
            self.links.hang_up(endpoint.process(), endpoint.park());
        } else {
            self.move_on(link.id(), None);
        }
    }

    /// Leaves a resumable link at once, and starts its transfers again by frames.
    fn cut(&mut self, link: Link) {
        let (id, mut unfinished) = (link.id(), self.transports.suspend(link, &mut self.protocols));
        self.move_on(id, Some(&mut unfinished));
        let Protocols { endpoints, requests, rendezvous, registered, .. } = &mut self.protocols;
        let endpoint = &mut endpoints[id];
        if unfinished.may_have_lost_writes && !registered.is_empty() {
            let cause =
                "an RDMA adapter here has failed, and may have dropped its puts to a window";
            endpoint.note(Trouble::Violation, io::Error::other(cause));
        }
        for transfer in unfinished.transfers {
            let Token { ours, .. } = Token::from_bits(transfer.token);
            if requests.is_rma_with(ours, id) {
                let access = (transfer.kind, transfer.key, transfer.range.len());
                rma::start_by_frames(endpoint, ours, access);
            } else {
                rendezvous.with((id, endpoint), requests, &mut self.transports).restart(transfer);
            }
        }
    }

    fn move_on(&mut self, id: EndpointId, unfinished: Option<&mut Unfinished>) {
        let endpoint = &mut self.protocols.endpoints[id];
        let open = endpoint.open_mut().expect("it is changing");
        if let Err(error) = open.move_on(unfinished, &mut self.transports, &mut self.counters) {
            endpoint.start_failing(endpoint.loss(explain(&error)));
        }
    }

    fn close_link(&mut self, id: EndpointId) {
        let endpoint = &mut self.protocols.endpoints[id];
        let is_used = self.links.uses(endpoint.process().job);
        let (end, socket) = endpoint.close_link(is_used, &mut self.transports);
        self.links.hang_up(endpoint.process(), socket);
        let process = endpoint.process();
        match end {
            LinkEnd::CutShort(loss) => self.fail_endpoint(id, &loss),
            LinkEnd::PeerHasExited => {
                self.protocols.faults.note_exit(process, &mut self.protocols.requests);
            }
            LinkEnd::Orderly | LinkEnd::Failure => {}
        }
    }

    fn fail_endpoint(&mut self, id: EndpointId, loss: &Error) {
        self.protocols.rendezvous.forget(id);
        let (faults, mut traffic) = self.protocols.faults();
        faults.fail_endpoint(id, loss, &mut traffic);
    }

    fn report_loss(&mut self, id: EndpointId) {
        self.protocols.rendezvous.forget(id);
        let (faults, mut traffic) = self.protocols.faults();
        let endpoint = &traffic.endpoints[id];
        let ((loss, socket), process) = (endpoint.failure(), endpoint.process());
        self.links.hang_up(process, socket);
        faults.lose(id, self.links.is_named(process.job), &loss, &mut traffic);
    }

    pub(super) fn close_context(&mut self, id: ContextId) {
        let Protocols { endpoints, requests, tags, faults, .. } = &mut self.protocols;
        let Some(context) = tags.close(id, requests, endpoints) else { return };
        self.descriptors.retain(|it| it.context != id);
        faults.forget_context(id);
        for (job, _) in context.peers().iter().flat_map(|peers| peers.jobs()) {
            self.links.stop_using(job, endpoints);
            if !self.links.is_named(job) {
                faults.forget_job(job);
            }
        }
    }

    /// Whether there was anything to do.
    pub(super) fn run_deferred(&mut self) -> bool {
        let any = self.protocols.requests.has_deferred();
        while let Some(work) = self.protocols.requests.next_deferred() {
            let Protocols { endpoints, requests, rendezvous, .. } = &mut self.protocols;
            match work {
                Deferred::Wake(waker) => self.scheduler.wake(waker),
                Deferred::Fetch(receive, rts) => {
                    // Only a peer that has broken the protocol can have ended it meanwhile.
                    let Some(id) = requests.stage(receive).endpoint() else { continue };
                    let endpoint = (id, endpoints.add_to_backlog(id));
                    rendezvous.with(endpoint, requests, &mut self.transports).fetch(receive, rts);
                }
                Deferred::Control(from, control) => {
                    if self.answer(from, control).is_none() {
                        self.protocols.nonsense_from(from);
                    }
                }
                Deferred::Release(request, id) => {
                    rendezvous.release(request, id, &mut self.transports);
                    endpoints.release(id);
                }
                Deferred::FreeContext(id) => self.close_context(id),
                Deferred::Concern(id, Concern::Silent) => self.links.check(endpoints[id].process()),
                Deferred::Concern(id, Concern::Busy) => {
                    self.links.replace(&endpoints[id], Reason::Degraded);
                }
            }
        }
        any
    }

    /// `None` if the peer has broken the protocol.
    fn answer(&mut self, from: EndpointId, control: Control) -> Option<()> {
        let Protocols { endpoints, requests, rendezvous, tags, .. } = &mut self.protocols;
        let is_sound = match control {
            Control::Cts(part, _)
            | Control::KeyRequest(part)
            | Control::Stage(part)
            | Control::Taken(part) => requests.holds(part.send, from, part),
            Control::Key(part, _) | Control::Staged(part, _) => {
                requests.holds(part.receive, from, part)
            }
            _ => true,
        };
        let endpoint = is_sound.then(|| endpoints.add_to_backlog(from))?;
        match control {
            Control::Descriptor(context, number) => {
                if let Some(descriptor) = self.transports.take_descriptor(endpoint.link()?, number)
                    && tags.contexts_mut().get(context).is_some()
                {
                    self.descriptors.push(Descriptor { context, from, number, descriptor });
                }
            }
            control => {
                let mut steps = rendezvous.with((from, endpoint), requests, &mut self.transports);
                match control {
                    Control::Cts(part, key) => steps.answer_cts(part, key),
                    Control::KeyRequest(part) => steps.answer_key_request(part),
                    Control::Key(part, key) => steps.get(part, key),
                    Control::Stage(part) => steps.answer_stage(part),
                    Control::Staged(part, export) => steps.take_staged(part, &export),
                    Control::Taken(part) => steps.receive_taken(part)?,
                    _ => unreachable!("the sink has dealt with it"),
                }
            }
        }
        Some(())
    }
}
