//! One endpoint, and the life of its links.
//!
//! A link is wanted while a context names the peer's job, or while something is under way on it.
//! [`Endpoint::next_step`] decides what to do about that, and its caller does it.

use std::io;
use std::sync::Arc;

use ferrule_base::ProcessId;
use ferrule_transports::{Link, Path, TransportId, Transports};

use super::closing::Closing;
use super::link::{Need, OpenLink, Trouble};
use super::queue::{Message, Outgoing, Scope, SendQueue};
use crate::connect::LinkSerial;
use crate::error::{Error, Loss};
use crate::ids::RequestId;
use crate::members::Job;
use crate::packet::{Close, Control};
use crate::request::Requests;

/// A sender that never has to wait still polls after this many bytes, a cache line for each
/// message included, to hear whether it is throttled.
const POLL_PERIOD: usize = 1 << 20;
const PER_MESSAGE: usize = 64;

enum State {
    Idle,
    Dialing,
    Open(OpenLink),
    /// The peer is lost, but that is not to be reported yet. Its socket stays open until then.
    Failing(Option<LinkSerial>, Error),
    Failed(Error),
}

/// What an endpoint's users may know of its state.
pub enum Status<'a> {
    Unconnected,
    /// A link is opening, closing or being replaced.
    Changing,
    Open(Link),
    Failed(&'a Error),
}

/// What an endpoint needs next.
pub enum Step {
    /// Nothing, until something changes.
    Rest,
    /// Another look in the next pass.
    Wait,
    Flush,
    Dial,
    /// To have its link closed, as soon as that is flushed.
    Close(Link),
    /// To have its link attended to.
    Attend(Link, Need),
    /// To have its loss reported.
    Report,
}

/// What a process that finalizes tells the peers whose links are parked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// Nothing: they finalize too, or would not notice.
    Silent,
    Announced,
}

/// What the end of a link means.
pub enum LinkEnd {
    Orderly,
    /// As it had announced. It may not have read our last frames.
    PeerHasExited,
    /// The peer has left as it may, while we had something under way with it.
    CutShort(Error),
    /// The peer is lost, and the endpoint will ask to have that reported.
    Failure,
}

pub struct Endpoint {
    /// The transport that a short message may go straight into, because nothing is ahead of it.
    direct: Option<TransportId>,
    until_poll: usize,
    process: ProcessId,
    /// Where its card is. Unknown for a peer that called us and that we have not sent to.
    job: Option<Arc<Job>>,
    host: Option<String>,
    state: State,
    queue: SendQueue,
    closing: Closing,
    /// Contexts that have a route to it.
    routes: u32,
    /// Rendezvous and RMA requests, and unexpected RTSs.
    holds: u32,
    /// It should have a link even with nothing to send.
    needs_link: bool,
    /// Those of our `Flush` frames that the peer has yet to answer.
    flushes: u32,
    /// Its last link was parked, so the stream of frames goes on with the next.
    is_parked: bool,
    /// And neither end had said that it may exit.
    is_expected: bool,
    /// The peer has asked us to send nothing eagerly.
    is_throttled: bool,
    /// We have asked that of the peer.
    is_throttling: bool,
}

impl Endpoint {
    pub fn new(process: ProcessId) -> Self {
        Self {
            direct: None,
            until_poll: 0,
            process,
            job: None,
            host: None,
            state: State::Idle,
            queue: SendQueue::default(),
            closing: Closing::default(),
            routes: 0,
            holds: 0,
            needs_link: false,
            flushes: 0,
            is_parked: false,
            is_expected: false,
            is_throttled: false,
            is_throttling: false,
        }
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn job(&self) -> Option<&Arc<Job>> {
        self.job.as_ref()
    }

    pub fn set_job(&mut self, job: Arc<Job>) {
        self.job = Some(job);
    }

    pub fn add_route(&mut self) {
        self.routes += 1;
    }

    /// Whether that was the last.
    pub fn remove_route(&mut self) -> bool {
        self.routes -= 1;
        self.routes == 0
    }

    /// Keeps the endpoint and a link, for something that the peer has to answer.
    pub fn hold(&mut self) {
        self.holds += 1;
    }

    pub fn release(&mut self) {
        self.holds -= 1;
    }

    /// Whether the entry can go.
    pub fn is_unneeded(&self) -> bool {
        (self.routes, self.holds, self.is_parked) == (0, 0, false)
            && matches!(self.state, State::Idle | State::Failed(_))
    }

    /// Whether it is parked, and its peer must not have exited.
    pub fn is_expected(&self) -> bool {
        self.is_expected && matches!(self.state, State::Idle)
    }

    pub fn status(&self) -> Status<'_> {
        match &self.state {
            State::Idle => Status::Unconnected,
            State::Open(open) if !open.is_changing() && !self.closing.has_proposed() => {
                Status::Open(open.link())
            }
            State::Failed(loss) => Status::Failed(loss),
            _ => Status::Changing,
        }
    }

    /// Its link, even one that is closing.
    pub fn link(&self) -> Option<Link> {
        self.open().map(OpenLink::link)
    }

    /// Whether that is its link, or a successor of it.
    pub fn is_on(&self, serial: LinkSerial) -> bool {
        self.open().is_some_and(|open| open.serial().is_related(serial))
    }

    /// Those on which a transfer may start now, best first.
    pub fn paths(&self) -> &[Path] {
        self.open().map_or(&[], OpenLink::paths)
    }

    /// Whether all that was under way when its link changed is over.
    pub fn has_recovered(&self) -> bool {
        self.open().is_none_or(|open| !open.is_changing() && !self.has_queued() && self.holds == 0)
    }

    pub fn open(&self) -> Option<&OpenLink> {
        if let State::Open(open) = &self.state { Some(open) } else { None }
    }

    pub fn open_mut(&mut self) -> Option<&mut OpenLink> {
        if let State::Open(open) = &mut self.state { Some(open) } else { None }
    }

    pub fn loss(&self, cause: String) -> Error {
        Error::PeerLost(Arc::new(Loss { peer: self.process, host: self.host.clone(), cause }))
    }
}

/// Sending.
impl Endpoint {
    #[inline(always)]
    pub fn direct(&self) -> Option<TransportId> {
        self.direct
    }

    /// [`Self::direct`], for a message of `len` bytes that is about to be sent.
    #[inline(always)]
    pub fn direct_for(&mut self, len: usize) -> Option<TransportId> {
        let transport = self.direct?;
        self.until_poll = self.until_poll.checked_sub(len + PER_MESSAGE)?;
        Some(transport)
    }

    /// Closes the direct way until the next [`Self::next_step`].
    pub fn stop_direct(&mut self) {
        self.direct = None;
    }

    /// Counts a message that goes through the queue, and says whether it is time to poll.
    pub fn is_due_to_poll(&mut self, len: usize) -> bool {
        self.until_poll = self.until_poll.saturating_sub(len + PER_MESSAGE);
        let is_due = self.until_poll == 0;
        if is_due {
            self.until_poll = POLL_PERIOD;
        }
        is_due
    }

    pub fn is_throttled(&self) -> bool {
        self.is_throttled
    }

    pub fn set_throttled(&mut self, is_throttled: bool) {
        self.is_throttled = is_throttled;
    }

    pub fn is_throttling(&self) -> bool {
        self.is_throttling
    }

    /// Tells the peer whether to send nothing eagerly.
    pub fn throttle(&mut self, on: bool) {
        if self.open().is_some() || self.is_parked {
            self.is_throttling = on;
            self.reply(Control::Throttle(on), None);
        }
    }

    /// Queues something behind all messages.
    pub fn push_back(&mut self, item: impl Into<Outgoing>) {
        self.queue.push_back(item.into());
    }

    /// Puts back what has become of the message from [`Self::next_message`], last frame first.
    pub fn push_front(&mut self, item: impl Into<Outgoing>) {
        self.queue.push_front(item.into());
    }

    /// Queues a frame that may overtake messages. See [`Outgoing::Control`].
    pub fn reply(&mut self, control: Control, settles: Option<(RequestId, usize)>) {
        self.queue.push_reply(Outgoing::Control { control, settles });
    }

    /// Whether the send was still waiting for its turn.
    pub fn unqueue(&mut self, send: RequestId) -> bool {
        self.queue.remove(send)
    }

    /// Queues a `Flush` for an RMA request that goes by frames.
    pub fn push_flush(&mut self, request: RequestId) {
        self.flushes += 1;
        self.push_back(Control::Flush(request));
    }

    /// `None` if none was asked for.
    pub fn receive_flushed(&mut self) -> Option<()> {
        self.flushes.checked_sub(1).map(|rest| self.flushes = rest)
    }

    pub fn awaits_flush(&self) -> bool {
        self.flushes > 0
    }

    fn scope(&self, open: &OpenLink) -> Scope {
        open.scope().min(if self.closing.has_proposed() {
            Scope::Replies
        } else {
            Scope::Everything
        })
    }

    /// Sends until the link is full, or a message needs a protocol. Whether anything went out.
    pub fn flush(&mut self, transports: &mut Transports, requests: &mut Requests) -> bool {
        let Some(open) = self.open() else { return false };
        self.queue.flush(self.scope(open), open.link(), transports, requests)
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty(Scope::Everything)
    }

    /// The message whose turn it is to get a protocol.
    pub fn next_message(&mut self) -> Option<(Link, Message)> {
        let open = self.open().filter(|open| self.scope(open) == Scope::Everything)?;
        Some((open.link(), self.queue.take_message()?))
    }
}

/// Opening and closing.
impl Endpoint {
    /// `is_used` says that a context names the peer's job, and `exit` that we are finalizing.
    pub fn next_step(&mut self, is_used: bool, exit: Option<Exit>) -> Step {
        let is_stalled = !self.queue.is_empty(Scope::Stalled);
        let resumes = self.is_parked && (self.has_queued() || self.owes_notice(exit));
        let open = match &mut self.state {
            State::Open(open) => open,
            State::Idle if self.job.is_some() && (self.needs_link || self.queue.has_messages()) => {
                return Step::Dial;
            }
            State::Idle if resumes => return Step::Dial,
            State::Idle if self.queue.has_messages() => {
                // It is mail that answers a stranger, whose link has closed.
                self.queue = SendQueue::default();
                return Step::Rest;
            }
            State::Failing(..) => return Step::Report,
            State::Idle | State::Dialing | State::Failed(_) => return Step::Rest,
        };
        let link = open.link();
        if let Some(need) = open.need(&mut self.queue, self.closing.has_agreed()) {
            return Step::Attend(link, need);
        }
        // A stalled proposal is no reason to withdraw it.
        let is_sending = self.queue.has_messages() || is_stalled && !self.closing.has_proposed();
        let is_wanted = is_used || is_sending || self.holds > 0;
        let exit = exit.and_then(|_| self.closing.announce_exit());
        if let Some(message) = exit.or_else(|| self.closing.next_message(is_wanted)) {
            self.reply(Control::Close(message), None);
            return Step::Flush;
        }
        if self.closing.is_complete() && self.queue.is_empty(Scope::Replies) {
            return Step::Close(link);
        }
        let has_proposed = self.closing.has_proposed();
        if !self.queue.is_empty(Scope::Everything) || !is_used && !has_proposed {
            return Step::Wait;
        }
        self.direct = (!self.is_throttled && !has_proposed).then_some(link.transport());
        Step::Rest
    }

    fn owes_notice(&self, exit: Option<Exit>) -> bool {
        self.is_expected && exit == Some(Exit::Announced)
    }

    /// Has a link opened even with nothing to send, if there is none.
    pub fn require_link(&mut self) {
        self.needs_link = self.open().is_none();
    }

    pub fn start_dialing(&mut self) {
        self.state = State::Dialing;
    }

    pub fn is_dialing(&self) -> bool {
        matches!(self.state, State::Dialing)
    }

    pub fn can_take_link(&self) -> bool {
        matches!(self.state, State::Idle | State::Dialing)
    }

    pub fn set_host(&mut self, host: String) {
        self.host = Some(host);
    }

    pub fn open_link(&mut self, open: OpenLink) {
        tracing::info!(peer = %self.process, transport = %open.link().transport(), "link open");
        (self.needs_link, self.is_parked, self.is_expected) = Default::default();
        self.state = State::Open(open);
    }

    /// For a link that has been detached after both last frames. Returns its serial.
    pub fn park(&mut self) -> Option<LinkSerial> {
        tracing::info!(peer = %self.process, "link parked");
        let serial = self.open().map(OpenLink::serial);
        self.is_expected = !std::mem::take(&mut self.closing).has_notice_of_exit();
        (self.is_parked, self.state) = (true, State::Idle);
        serial
    }

    pub fn receive_close(&mut self, message: Close) {
        self.closing.receive(message);
    }

    pub fn note(&mut self, trouble: Trouble, cause: io::Error) {
        if let Some(open) = self.open_mut() {
            open.note(trouble, cause);
        }
    }

    /// For a link that has been drained: whether the stream goes on, on its successor.
    pub fn has_switched(&self) -> bool {
        matches!(&self.state, State::Open(open) if open.has_switched(&self.queue))
    }

    /// Detaches a link that is flushed or drained. Returns its serial, if its socket is to close now.
    pub fn close_link(
        &mut self,
        is_used: bool,
        transports: &mut Transports,
    ) -> (LinkEnd, Option<LinkSerial>) {
        let State::Open(open) = std::mem::replace(&mut self.state, State::Idle) else {
            unreachable!("only an open link is closed")
        };
        tracing::info!(peer = %self.process, "link closed");
        transports.detach(open.link());
        let (serial, is_stalled) = (open.serial(), !self.queue.is_empty(Scope::Stalled));
        let closing = std::mem::take(&mut self.closing);
        (self.is_throttled, self.is_throttling) = (false, false);
        self.queue.clear_replies();
        let end = match open.into_cause() {
            Some(cause) if !closing.peer_may_leave(is_used) => {
                // A peer that lives learns no cause from our hanging up, so it must hear it last.
                let loss = self.loss(crate::error::explain(&cause));
                self.state = State::Failing(Some(serial), loss);
                return (LinkEnd::Failure, None);
            }
            Some(_)
                if !closing.has_proposed()
                    && (self.holds > 0 || is_stalled || self.queue.has_messages()) =>
            {
                LinkEnd::CutShort(self.loss("it has finalized or disconnected".to_owned()))
            }
            Some(_) if closing.peer_is_exiting() => LinkEnd::PeerHasExited,
            _ => LinkEnd::Orderly,
        };
        (end, Some(serial))
    }

    /// For a peer that no link, or no successor, could be opened to. Nothing may be attached.
    pub fn start_failing(&mut self, loss: Error) {
        self.state = State::Failing(self.open().map(OpenLink::serial), loss);
    }

    /// For a peer that another process has found to have failed. Its last frames still count.
    pub fn condemn(&mut self, cause: String) {
        match &mut self.state {
            State::Open(open) => open.note(Trouble::HungUp, io::Error::other(cause)),
            State::Failing(..) => {}
            _ => self.start_failing(self.loss(cause)),
        }
    }

    /// The loss that [`Step::Report`] is about, and the socket to close.
    pub fn failure(&self) -> (Error, Option<LinkSerial>) {
        let State::Failing(serial, loss) = &self.state else { unreachable!("it is failing") };
        (loss.clone(), *serial)
    }

    /// It must have no link.
    pub fn fail(&mut self, loss: Error) {
        (self.state, self.flushes) = (State::Failed(loss), 0);
        (self.is_parked, self.is_expected) = Default::default();
        self.queue = SendQueue::default();
    }

    /// Whether we may exit, as far as this peer goes. Most peers only have to get our frames: they
    /// may never call MPI again, or go on with a session.
    pub fn allows_exit(
        &self,
        (exit, leaves_with_us): (Exit, bool),
        must_close: bool,
        transports: &mut Transports,
    ) -> bool {
        match self.open() {
            // It has left before us, and no longer makes room for frames.
            Some(_) if leaves_with_us && self.closing.peer_may_leave(true) => true,
            _ if self.has_queued() => false,
            Some(open) => {
                !must_close && self.closing.is_ready_to_exit() && open.is_flushed(transports)
            }
            None => !self.owes_notice(Some(exit)),
        }
    }
}
