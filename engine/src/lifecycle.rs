//! When links open and close, and what fails when one breaks.
//!
//! A link is wanted while a context names the peer's job, or while something is under way on it.
//! Another job fails as a whole, since its launcher ends the rest of it. So one link to it is
//! enough to learn of its failure, even a link that the other end has no use for.
//!
//! A loss breaks each context that names the lost process, or its job if that is another. There,
//! wildcard receives and the library's own messages fail. The program's messages to and from a
//! named peer fail only if that peer is lost itself.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrule_base::JobId;

use crate::connect::{self, Command, Event};
use crate::core::{Chore, Core, Protocol};
use crate::error::explain;
use crate::farewell::Farewell;
use crate::packet::Control;
use crate::peer::{Connection, Link, MYSELF, PeerId};
use crate::request::{RequestId, Stage};
use crate::{Binding, ContextId, Error, Loss, Pattern};

/// When a rank of our own job dies, the launcher knows why, and should be the one to say so.
const LAUNCHER_FIRST: Duration = Duration::from_millis(500);

#[derive(Default)]
struct JobUse {
    contexts: u32,
    loss: Option<Error>,
}

/// The other jobs that our contexts name.
#[derive(Default)]
pub struct Jobs {
    used: HashMap<JobId, JobUse>,
    /// We are finalizing, and want no link any more.
    leaving: bool,
    /// A rank of our own job has been lost.
    bereaved: bool,
}

/// What a process that leaves has to wait for.
pub struct Leaving {
    is_collective: bool,
    /// Other jobs that we were still connected to. They end with us, so their links must close.
    connected: Vec<JobId>,
}

impl Jobs {
    pub fn loss(&self, job: JobId) -> Option<Error> {
        self.used.get(&job)?.loss.clone()
    }
}

impl Protocol {
    /// Returns the job's failure, if it has failed.
    pub fn start_using_job(&mut self, job: JobId) -> Option<Error> {
        if job != self.me.job {
            let usage = self.jobs.used.entry(job).or_default();
            usage.contexts += 1;
            if usage.contexts == 1 {
                self.reconsider(job);
            }
        }
        self.jobs.loss(job)
    }

    pub fn stop_using_job(&mut self, job: JobId) {
        if let Some(usage) = self.jobs.used.get_mut(&job) {
            usage.contexts -= 1;
            if usage.contexts == 0 {
                self.jobs.used.remove(&job);
                self.reconsider(job);
            }
        }
    }

    fn reconsider(&mut self, job: JobId) {
        for peer in self.peers.find_all(|peer| peer.id.job == job) {
            self.peers.add_to_backlog(peer);
        }
    }

    fn uses(&self, job: JobId) -> bool {
        !self.jobs.leaving && (job == self.me.job || self.jobs.used.contains_key(&job))
    }

    /// Pauses at the first loss within our own job.
    fn let_launcher_speak(&mut self, lost: PeerId) {
        let is_ours = self.peers[lost].id.job == self.me.job;
        if is_ours && !self.jobs.leaving && !std::mem::replace(&mut self.jobs.bereaved, true) {
            std::thread::sleep(LAUNCHER_FIRST);
        }
    }

    /// Fails all that depends on a peer whose link is gone.
    fn lose(&mut self, id: PeerId, loss: Error) {
        let process = self.peers[id].id;
        let foreign = process.job != self.me.job;
        self.let_launcher_speak(id);
        self.abandon(id, &loss);
        if let Some(usage) = self.jobs.used.get_mut(&process.job) {
            usage.loss.get_or_insert(loss.clone());
        }
        let is_affected = |binding: &Binding| match foreign {
            true => binding.peers.jobs().iter().any(|(job, _)| *job == process.job),
            false => binding.peers.position(process).is_some(),
        };
        let affected = self.contexts.bound().filter(|(_, it)| it.binding.iter().any(is_affected));
        for context in Vec::from_iter(affected.map(|(id, _)| id)) {
            self.break_context(context, &loss);
        }
        for request in self.requests.find_all(|operation| operation.outcome.error.is_none()) {
            self.fail_if_affected(request);
        }
    }

    /// Fails an operation that waits to be matched, if a loss may keep that from happening.
    #[cold]
    #[inline(never)]
    pub fn fail_if_affected(&mut self, request: RequestId) {
        match self.requests[request].stage {
            Stage::Posted(id, ticket) => {
                if let Some(loss) = self.loss_for_receive(id, self.matcher.pattern(ticket)) {
                    self.unpost(request);
                    self.fail(request, loss);
                }
            }
            Stage::Offered(peer, theirs, tag) if peer != MYSELF => {
                let loss = self.contexts.iter().find_map(|(_, ours)| {
                    ours.internal_loss(Some(tag)).filter(|_| ours.leads_to(peer, theirs))
                });
                if let Some(loss) = loss {
                    // The peer may be reading the buffer, so the send ends only when it answers.
                    self.requests[request].outcome.error = Some(loss.clone());
                    self.ask_offer_back(peer, theirs, request);
                }
            }
            _ => {}
        }
    }

    /// Why a receive or a probe that has found no message must not wait for one.
    pub fn loss_for_receive(&mut self, id: ContextId, pattern: Pattern) -> Option<Error> {
        let context = &self.contexts[id];
        let loss = context.broken.as_deref()?;
        let (Some(source), None) = (pattern.source, context.internal_loss(pattern.tag)) else {
            let loss = loss.clone();
            if context.is_internal {
                self.abandon_context(id);
            }
            return Some(loss);
        };
        let id = self.route(id, source).peer;
        match &self.peers[id].connection {
            Connection::Failed(loss) => Some(loss.clone()),
            Connection::None if id != MYSELF => {
                self.jobs.loss(self.peers[id].id.job).or_else(|| {
                    // It may be lost too, and only a link can tell.
                    self.chores.push_back(Chore::Dial(id));
                    None
                })
            }
            _ => None,
        }
    }

    /// Fails what is under way with this one peer.
    fn abandon(&mut self, id: PeerId, loss: &Error) {
        for request in self.requests.find_all(|operation| operation.peer() == Some(id)) {
            self.fail(request, loss.clone());
        }
        self.unexpected.lose(id, loss);
        let peer = self.peers.add_to_backlog(id);
        (peer.connection, peer.inbound, peer.offers) = (Connection::Failed(loss.clone()), None, 0);
        (peer.stalled, peer.notices, peer.messages) = Default::default();
    }

    fn loss_of(&self, id: PeerId, cause: String) -> Error {
        let peer = &self.peers[id];
        Error::PeerLost(Arc::new(Loss { peer: peer.id, host: peer.host.clone(), cause }))
    }
}

impl Core {
    pub fn dial(&mut self, id: PeerId) {
        let peer = &mut self.protocol.peers[id];
        let (Connection::None, Some(job), false) = (&peer.connection, &peer.job, id == MYSELF)
        else {
            return;
        };
        match job.card(peer.id.rank) {
            Ok(card) => {
                peer.connection = Connection::Dialing;
                self.mailbox.command(Command::Dial(peer.id, card));
            }
            Err(error) => self.protocol.lose(id, error),
        }
    }

    /// Moves a peer of the backlog towards the link that it should have, and says whether it
    /// needs looking at again in the next pass.
    pub fn review(&mut self, id: PeerId) -> bool {
        let used = self.protocol.uses(self.protocol.peers[id].id.job);
        let peer = &mut self.protocol.peers[id];
        let sending = peer.stalled.is_some() || !peer.messages.is_empty();
        let Connection::Open(link) = &mut peer.connection else {
            if sending {
                self.dial(id);
            }
            return false;
        };
        // A stalled farewell is no reason to take it back.
        let sending = !peer.messages.is_empty() || sending && !link.farewell.is_unused();
        let notice = self.protocol.jobs.leaving.then(|| link.farewell.announce_exit()).flatten();
        let wanted = used || sending || peer.offers > 0;
        if let Some(word) = notice.or_else(|| link.farewell.next_word(wanted)) {
            self.protocol.notify(id, Control::Farewell(word), None);
            self.flush(id);
            return self.review(id);
        }
        let Link { transport, farewell, throttled, .. } = *link;
        if farewell.is_complete() && peer.stalled.is_none() && peer.notices.is_empty() {
            // Closing dials anew if messages wait.
            return !self.wire.is_flushed(transport, id) || self.close_link(id);
        }
        let settled = !peer.has_queued() && (used || farewell.is_unused());
        peer.direct = (settled && !throttled && !farewell.is_unused()).then_some(transport);
        !settled
    }

    /// Returns true, since the entry now needs another review.
    fn close_link(&mut self, id: PeerId) -> bool {
        let peer = self.protocol.peers.add_to_backlog(id);
        if let Connection::Open(link) = std::mem::replace(&mut peer.connection, Connection::None) {
            tracing::info!(peer = %peer.id, "link closed");
            (peer.stalled, peer.notices) = Default::default();
            self.wire.detach(link.transport, id);
            self.mailbox.command(Command::Close(link.serial));
        }
        true
    }

    pub fn close_ended_links(&mut self) -> bool {
        let any = !self.protocol.ended.is_empty();
        while !self.protocol.ended.is_empty() {
            let (id, cause) = self.protocol.ended.remove(0);
            self.end_link(id, &cause);
            self.protocol.ended.retain(|&(other, _)| other != id);
        }
        any
    }

    fn end_link(&mut self, id: PeerId, cause: &io::Error) {
        let Some(&mut Link { transport, .. }) = self.protocol.peers[id].link() else { return };
        self.wire.drain(transport, id, &mut self.protocol);
        self.do_chores();
        let used = self.protocol.uses(self.protocol.peers[id].id.job);
        let peer = &mut self.protocol.peers[id];
        let farewell = peer.link().map(|link| link.farewell).unwrap_or_default();
        let cut_short = !farewell.is_unused()
            && (peer.offers > 0 || peer.stalled.is_some() || !peer.messages.is_empty());
        let failed = !farewell.peer_may_leave(used);
        if failed {
            // Before we hang up: a peer that lives learns no cause from that, so it must speak last.
            self.protocol.let_launcher_speak(id);
        }
        self.close_link(id);
        if failed {
            self.protocol.lose(id, self.protocol.loss_of(id, explain(cause)));
        } else if cut_short {
            let loss = self.protocol.loss_of(id, "it has finalized or disconnected".to_owned());
            self.protocol.abandon(id, &loss);
        }
    }

    pub fn take_event(&mut self, event: Event) {
        match event {
            Event::Connected(connection) => self.open_link(*connection),
            Event::Unreachable(process, cause) => {
                if let Some(id) = self.protocol.peers.find(process)
                    && matches!(self.protocol.peers[id].connection, Connection::Dialing)
                {
                    self.protocol.lose(id, self.protocol.loss_of(id, cause));
                }
            }
            Event::HungUp(process, serial, cause) => {
                if let Some(id) = self.protocol.peers.find(process)
                    && self.protocol.peers[id].link().is_some_and(|link| link.serial == serial)
                {
                    self.protocol.ended.push((id, cause));
                    self.close_ended_links();
                }
            }
        }
    }

    fn open_link(&mut self, connection: connect::Connection) {
        let connect::Connection { peer: process, host, serial, socket, channel } = connection;
        let id = self.protocol.peers.find_or_add(process);
        let peer = self.protocol.peers.add_to_backlog(id);
        if !matches!(peer.connection, Connection::None | Connection::Dialing) || id == MYSELF {
            return self.mailbox.command(Command::Close(serial));
        }
        peer.host = Some(host);
        match self.wire.attach(id, channel, socket) {
            Ok(transport) => {
                tracing::info!(peer = %process, ?transport, "link open");
                let farewell = Farewell::default();
                let link =
                    Link { transport, serial, farewell, throttled: false, throttling: false };
                peer.connection = Connection::Open(link);
            }
            Err(error) => {
                self.mailbox.command(Command::Close(serial));
                self.protocol.lose(id, self.protocol.loss_of(id, explain(&error)));
            }
        }
    }

    /// Gives up every link, and if `is_collective` every context.
    pub fn start_leaving(&mut self, is_collective: bool) -> Leaving {
        self.set_leaving(true);
        if !is_collective {
            return Leaving { is_collective, connected: Vec::new() };
        }
        let protocol = &mut self.protocol;
        let connected = protocol.jobs.used.keys().copied().collect();
        for receive in protocol.requests.find_all(|it| matches!(it.stage, Stage::Posted(..))) {
            protocol.unpost(receive);
            protocol.cancelled(receive);
        }
        for id in Vec::from_iter(protocol.contexts.bound().map(|(id, _)| id)) {
            protocol.close_context(id);
        }
        Leaving { is_collective, connected }
    }

    pub fn resume(&mut self) {
        if self.protocol.jobs.leaving {
            self.set_leaving(false);
        }
    }

    fn set_leaving(&mut self, leaving: bool) {
        let protocol = &mut self.protocol;
        (protocol.jobs.leaving, protocol.stirred) = (leaving, true);
        for peer in protocol.peers.find_all(|_| true) {
            protocol.peers.add_to_backlog(peer);
        }
    }

    /// Most peers only have to get our frames: they may never call MPI again, or go on with a session.
    pub fn has_left(&mut self, Leaving { is_collective, connected }: &Leaving) -> bool {
        if !self.protocol.jobs.leaving {
            return true;
        }
        self.protocol.peers.find_all(|_| true).into_iter().all(|id| {
            let peer = &self.protocol.peers[id];
            match &peer.connection {
                // It has left before us, and no longer makes room for frames.
                Connection::Open(link)
                    if *is_collective
                        && peer.id.job == self.protocol.me.job
                        && link.farewell.peer_may_leave(true) =>
                {
                    true
                }
                _ if peer.has_queued() => false,
                Connection::Open(link) => {
                    !connected.contains(&peer.id.job)
                        && link.farewell.is_ready_to_exit()
                        && self.wire.is_flushed(link.transport, id)
                }
                Connection::None | Connection::Dialing | Connection::Failed(_) => true,
            }
        })
    }
}
