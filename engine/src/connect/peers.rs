//! The rest of a handshake between two processes, in which they settle on a transport.
//!
//! A handshake with a peer that has a link is for that link's successor. A first link is used while
//! its routes are still being proved, since it keeps its frames. A successor is proved first, since
//! it may take the place of a link that works.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use ferrule_base::{Nonce, ProcessId, host_name};
use ferrule_transports::{
    Answer, Connection, Connector, Failure, Options, Pending, Proof, TransportId, Verdict,
};

use super::checks::{Finding, Subject};
use super::dial::{Callee, Dial, Purpose};
use super::dialer::{Dialer, Outcome};
use super::event::{Established, Event, Events};
use super::message::{LinkRequest, Message, Reason, Request};
use super::open::{Ending, Introduced, LinkSerial, OpenLinks};
use super::poller::{Poller, Serial};
use super::proof::{Role, Transcript};
use super::sockets::{Budget, SocketRules, SocketUse};
use super::state::{Action, Input, State};
use super::stream::{Stream, garbled};
use crate::card::Card;

/// A link that we dial for.
struct Wanted {
    card: Card,
    /// The transports that are ruled out, or that have failed with this peer.
    avoid: Vec<TransportId>,
    /// `None` for a first link.
    reason: Option<Reason>,
}

/// What a handshake waits for. As the caller, it holds the dial that made it.
enum Awaiting {
    Accept(Dial),
    Ready(Dial, Connection),
    Confirm(Pending),
    Proof(Connection, Proof),
}

/// What a handshake keeps through all of its steps.
struct Call {
    peer: ProcessId,
    stream: Stream,
    introduced: Introduced,
    /// Empty until the peer has named it.
    host: String,
    /// Why the peer wants a successor, if it is the caller.
    reason: Option<Reason>,
}

pub struct Peers {
    me: ProcessId,
    card: Card,
    connector: Connector,
    events: Arc<Events>,
    /// Holds no `Idle`.
    states: HashMap<ProcessId, State>,
    wanted: HashMap<ProcessId, Wanted>,
    handshakes: HashMap<Serial, (Call, Awaiting)>,
    open: OpenLinks,
    rules: SocketRules,
    has_new_successor: bool,
    needs_periodic_passes: bool,
}

/// Wishes for links.
impl Peers {
    pub fn new(
        rules: SocketRules,
        card: Card,
        connector: Connector,
        poller: Arc<Poller>,
        events: Arc<Events>,
    ) -> Self {
        Self {
            me: rules.me,
            card,
            connector,
            events,
            states: HashMap::new(),
            wanted: HashMap::new(),
            handshakes: HashMap::new(),
            open: OpenLinks::new(poller),
            rules,
            has_new_successor: false,
            needs_periodic_passes: false,
        }
    }

    pub fn want(&mut self, peer: ProcessId, card: Card, dialer: &mut Dialer) {
        // Otherwise the engine is about to hear of the link.
        if self.open.serial(peer).is_none() {
            self.wanted.entry(peer).or_insert(Wanted { card, avoid: Vec::new(), reason: None });
            self.input(peer, Input::Wanted, dialer);
        }
    }

    /// It does nothing if the link has ended, or has a successor already.
    pub fn replace(
        &mut self,
        (peer, serial): (ProcessId, LinkSerial),
        reason: Reason,
        dialer: &mut Dialer,
    ) {
        if self.open.serial(peer) == Some(serial) {
            self.want_successor(peer, reason, dialer);
        }
    }

    fn want_successor(&mut self, peer: ProcessId, reason: Reason, dialer: &mut Dialer) {
        let card = self.open.peer(peer).expect("the link is open").card;
        let wanted =
            self.wanted.entry(peer).or_insert(Wanted { card, avoid: Vec::new(), reason: None });
        match reason {
            Reason::Failed(cause) => {
                wanted.reason = Some(Reason::Failed(self.open.note_failure(peer, cause)));
            }
            Reason::Avoid(transport) if wanted.reason.is_none() => {
                (wanted.avoid, wanted.reason) = (vec![transport], Some(reason));
            }
            _ => _ = wanted.reason.get_or_insert(reason),
        }
        self.input(peer, Input::Wanted, dialer);
    }

    /// Ends a link together with its successors, whether or not the engine has heard of them.
    pub fn close(&mut self, (peer, serial): (ProcessId, LinkSerial), dialer: &mut Dialer) {
        if self.open.serial(peer).is_some_and(|current| current.is_related(serial)) {
            self.open.remove(peer);
            self.forget(peer, dialer);
        }
    }

    fn forget(&mut self, peer: ProcessId, dialer: &mut Dialer) {
        self.states.remove(&peer);
        self.wanted.remove(&peer);
        self.cancel_call(peer, dialer);
    }

    fn has_handshake(&self, peer: ProcessId) -> bool {
        self.handshakes.values().any(|(call, _)| call.peer == peer)
    }

    fn cancel_call(&mut self, peer: ProcessId, dialer: &mut Dialer) {
        dialer.cancel(Purpose::Link(peer));
        self.handshakes.retain(|_, (call, _)| call.peer != peer);
    }

    /// Tells the state machine, and starts or ends our own dial as it says.
    fn input(&mut self, peer: ProcessId, input: Input, dialer: &mut Dialer) -> Action {
        let mut state = self.states.remove(&peer).unwrap_or_default();
        let action = state.on(input);
        tracing::debug!(%peer, ?input, ?state, ?action, "connection");
        if state != State::Idle {
            self.states.insert(peer, state);
        }
        match (state, action) {
            (State::Idle, _) => _ = self.wanted.remove(&peer),
            (_, Action::Dial) => dialer.start(self.new_dial(peer)),
            (State::Answering { wanted: true }, Action::Accept) => self.cancel_call(peer, dialer),
            _ => {}
        }
        action
    }

    fn new_dial(&self, peer: ProcessId) -> Dial {
        let Wanted { card, avoid, .. } = &self.wanted[&peer];
        let by_unix_socket = self.connector.prefers_unix_socket(avoid);
        let callee = Callee::peer(peer, card, &self.card, by_unix_socket);
        let mut callee = callee.known_at(self.open.address_without_socket(peer));
        callee.timeout = self.open.dial_timeout(peer);
        Dial::new(Purpose::Link(peer), callee)
    }

    /// Our own dial has come to nothing. `may_pass` says that nobody has answered it.
    fn give_up(&mut self, peer: ProcessId, cause: String, may_pass: bool, dialer: &mut Dialer) {
        let reason = self.wanted.get_mut(&peer).and_then(|wanted| wanted.reason.take());
        self.input(peer, Input::Ended, dialer);
        match reason {
            None => self.events.push(Event::Unreachable(peer, cause)),
            Some(Reason::Failed(_)) if may_pass && self.open.redial_soon(peer) => {}
            Some(Reason::Failed(_)) => {
                let (serial, cause) = self.open.lose(peer, &cause);
                self.events.push(Event::HungUp(peer, serial, cause));
            }
            Some(Reason::Degraded | Reason::Avoid(_)) => {
                tracing::info!(%peer, cause, "the link stays");
                self.improve_later(peer);
            }
        }
    }

    /// One end is enough to try.
    fn improve_later(&mut self, peer: ProcessId) {
        if self.me < peer {
            self.open.improve_after(peer, self.connector.options().retry_period);
        }
    }

    /// Deals with a socket that has ended, unless its successor may be just behind it.
    fn check_socket(&mut self, peer: ProcessId, dialer: &mut Dialer) {
        if self.open.serial(peer).is_none() || self.has_handshake(peer) {
            return;
        }
        let Some(ending) = self.open.take_ending(peer) else { return };
        self.forget(peer, dialer);
        match ending {
            Ending::PeerIsGone(serial, cause) => {
                self.events.push(Event::HungUp(peer, serial, cause));
            }
            Ending::TryOtherAddresses => {
                let cause = format!("a network of {} has stopped answering", host_name());
                self.want_successor(peer, Reason::Failed(cause), dialer);
            }
        }
    }

    pub fn on_ready(&mut self, serial: Serial, dialer: &mut Dialer) {
        let peer = match self.handshakes.remove(&serial) {
            Some((call @ Call { peer, .. }, awaiting)) => {
                self.serve(call, awaiting, dialer);
                Some(peer)
            }
            None => self.open.on_ready(serial),
        };
        peer.into_iter().for_each(|peer| self.check_socket(peer, dialer));
    }

    /// Looks at proofs, and starts the dials that are due. Returns when to do it again.
    pub fn advance(&mut self, now: Instant, dialer: &mut Dialer) -> Option<Instant> {
        let proving = self.handshakes.extract_if(|_, it| matches!(it.1, Awaiting::Proof(..)));
        let mut times = Vec::new();
        for (_, (call @ Call { peer, .. }, awaiting)) in Vec::from_iter(proving) {
            let Awaiting::Proof(connection, proof) = awaiting else { unreachable!() };
            times.extend(self.await_proof(call, connection, proof, now, dialer));
            self.check_socket(peer, dialer);
        }
        let (due, next) = self.open.advance(now);
        due.into_iter().for_each(|(peer, reason)| self.want_successor(peer, reason, dialer));
        times.into_iter().chain(next).min()
    }

    /// Whether the engine has been given a successor since the last call.
    pub fn take_has_new_successor(&mut self) -> bool {
        std::mem::take(&mut self.has_new_successor)
    }

    /// Whether a link has been opened that must be served while the program computes.
    pub fn needs_periodic_passes(&self) -> bool {
        self.needs_periodic_passes
    }
}

/// Sockets, and peers that have none.
impl Peers {
    /// Has the surplus links parked. Returns how many dials may be under way, and how many callers
    /// may be accepted.
    pub fn apply_budget(&mut self) -> [usize; 2] {
        let budget = self.open.budget();
        while let Some((peer, serial)) = self.open.next_surplus(budget) {
            self.needs_periodic_passes = true;
            self.events.push(Event::Surplus(peer, serial));
        }
        let is_ours =
            |it: &&(Call, Awaiting)| matches!(it.1, Awaiting::Accept(_) | Awaiting::Ready(..));
        let dials = self.handshakes.values().filter(is_ours).count();
        let room = budget.room(self.open.parkable() + self.handshakes.len() - dials);
        [room.min(budget.handshakes).saturating_sub(dials), room]
    }

    /// Whom to call for a check, unless a socket tells of the peer. Without a link it needs `card`.
    pub fn to_check(
        &self,
        peer: ProcessId,
        card: Option<Card>,
    ) -> Option<(Callee, Option<LinkSerial>)> {
        let (link, address) = (self.open.serial(peer), self.open.address_without_socket(peer));
        let card = self.open.peer(peer).map_or(card, |it| address.map(|_| it.card))?;
        Some((Callee::peer(peer, &card, &self.card, false).known_at(address), link))
    }

    /// The end that gives up a link first has no socket on which to tell the other why.
    fn why_closed(&self) -> String {
        match self.connector.options().may_fall_back() {
            true => "it has closed the connection".to_owned(),
            false => "it has closed the connection, and FERRULE_TRANSPORTS has no tcp".to_owned(),
        }
    }

    /// What a check by the peer is told.
    pub fn has_link(&self, peer: ProcessId) -> bool {
        self.open.serial(peer).is_some() || self.has_handshake(peer)
    }

    pub fn on_checked(&mut self, ((peer, link), finding): (Subject, Finding), dialer: &mut Dialer) {
        let cause = match (link, finding) {
            _ if link != self.open.serial(peer) => return,
            (None, Finding::Unreachable(cause)) => {
                return self.events.push(Event::Unreachable(peer, cause));
            }
            (None, _) => return,
            (Some(link), Finding::HasLink) => return self.events.push(Event::Alive(peer, link)),
            (Some(_), Finding::HasNoLink) => self.why_closed(),
            (Some(_), Finding::Unreachable(cause)) => cause,
        };
        self.open.note_hang_up(peer, cause);
        self.check_socket(peer, dialer);
    }
}

/// The steps of a handshake.
impl Peers {
    pub fn on_dial_ended(&mut self, dial: Dial, outcome: Outcome, dialer: &mut Dialer) {
        let peer = dial.callee().id;
        let (cause, may_pass) = match outcome {
            Outcome::Answered(stream, transcript) => {
                return self.offer(dial, *stream, &transcript, dialer);
            }
            Outcome::Refused(cause) => (cause, false),
            Outcome::Unreachable => (dial.why_unreachable(), !dial.callee().addresses.is_empty()),
        };
        self.give_up(peer, cause, may_pass, dialer);
    }

    fn offer(&mut self, dial: Dial, stream: Stream, transcript: &Transcript, dialer: &mut Dialer) {
        let peer = dial.callee().id;
        let Wanted { card, avoid, reason } = &self.wanted[&peer];
        let connector = self.connector_for(peer, reason.is_some());
        let (offer, descriptors) = match connector.offer(stream.is_unix(), avoid) {
            Ok(offered) => offered,
            Err(cause) => return self.give_up(peer, cause, false, dialer),
        };
        let replaces = self.open.peer(peer).map(|it| it.name).zip(reason.clone());
        let request = LinkRequest { offer, card: transcript.mask(&self.card), replaces };
        let request = Request::Link(Box::new(request));
        let request = Message::Request(transcript.prove(Role::Caller), request);
        if let Err(error) = stream.send_with(&request, &descriptors) {
            return dialer.resume(dial, &stream, error);
        }
        let introduced = Introduced { name: transcript.name(), card: *card };
        let call = Call { peer, stream, introduced, host: String::new(), reason: None };
        self.serve(call, Awaiting::Accept(dial), dialer);
    }

    /// A peer has called us, and proved our secret.
    pub fn on_caller(
        &mut self,
        (peer, mut stream): (ProcessId, Stream),
        transcript: &Transcript,
        LinkRequest { offer, card, replaces }: LinkRequest,
        dialer: &mut Dialer,
    ) {
        let (old, reason): (Option<Nonce>, _) = replaces.unzip();
        // A dial that waits for its turn has not been heard of, so it can always give way.
        let wins = peer < self.me || dialer.is_waiting(Purpose::Link(peer));
        let called = Input::Called { by_lower_id: wins };
        let current = self.open.peer(peer).map(|it| it.name);
        if old.is_some() && current.is_none() && !self.has_handshake(peer) {
            _ = stream.send(&Message::Refuse(self.why_closed()));
            return;
        }
        // The two ends do not see a link open or close at the same moment.
        if old != current || self.input(peer, called, dialer) == Action::Decline {
            _ = stream.send(&Message::Decline);
            return;
        }
        let host = offer.host().to_owned();
        match self.connector_for(peer, old.is_some()).answer(offer, stream.take_descriptors()) {
            Ok((pending, answer, descriptors)) => {
                let accept = Message::Accept { host: host_name().to_owned(), answer };
                if stream.send_with(&accept, &descriptors).is_ok() {
                    let (name, card) = (transcript.name(), transcript.mask(&card));
                    let introduced = Introduced { name, card };
                    let call = Call { peer, stream, introduced, host, reason };
                    self.serve(call, Awaiting::Confirm(pending), dialer);
                    return self.check_socket(peer, dialer);
                }
            }
            Err(cause) => _ = stream.send(&Message::Refuse(cause)),
        }
        self.input(peer, Input::Ended, dialer);
        self.check_socket(peer, dialer);
    }

    /// When the peer's call has won over ours, it must not bring a transport that we avoid.
    fn connector_for(&self, peer: ProcessId, is_successor: bool) -> Connector {
        let mut options = Options { is_successor, ..self.connector.options().clone() };
        if let Some(wanted) = self.wanted.get(&peer) {
            options.transports.retain(|transport| !wanted.avoid.contains(transport));
        }
        self.connector.clone().with_options(options)
    }

    /// Answers all that the peer has sent.
    fn serve(&mut self, mut call: Call, awaiting: Awaiting, dialer: &mut Dialer) {
        let Some(message) = call.stream.receive().transpose() else {
            self.handshakes.insert(call.stream.serial(), (call, awaiting));
            return;
        };
        let peer = call.peer;
        match (awaiting, message) {
            (Awaiting::Accept(dial), Ok(Message::Accept { host, answer })) => {
                self.confirm(Call { host, ..call }, dial, answer, dialer);
            }
            (Awaiting::Accept(dial) | Awaiting::Ready(dial, _), Ok(Message::Decline)) => {
                dialer.retry(dial);
            }
            (Awaiting::Accept(_), Ok(Message::Refuse(cause))) => {
                self.give_up(peer, cause, false, dialer);
            }
            (Awaiting::Ready(_, connection), Ok(Message::Ready)) => {
                self.establish(call, connection, dialer);
            }
            (Awaiting::Ready(dial, connection), Ok(Message::Refuse(cause))) => {
                self.on_failure(dial, self.connector.refused(connection, &cause), dialer);
            }
            (Awaiting::Accept(dial) | Awaiting::Ready(dial, _), message) => {
                dialer.resume(dial, &call.stream, message.err().unwrap_or_else(garbled));
            }
            (Awaiting::Confirm(pending), Ok(Message::Confirm(confirmation))) => {
                match self.connector.finish(pending, confirmation) {
                    Ok(connection) => self.finish(call, connection, dialer),
                    Err(cause) => self.turn_down(&call, &Message::Refuse(cause), dialer),
                }
            }
            (Awaiting::Confirm(_) | Awaiting::Proof(..), _) => {
                self.input(peer, Input::Ended, dialer);
            }
        }
    }

    fn confirm(&mut self, mut call: Call, dial: Dial, answer: Answer, dialer: &mut Dialer) {
        let (connection, confirmation) =
            match self.connector.confirm(answer, call.stream.take_descriptors()) {
                Ok(confirmed) => confirmed,
                Err(failure) => return self.on_failure(dial, failure, dialer),
            };
        if self.wanted[&call.peer].reason == Some(Reason::Degraded)
            && !self.open.is_improved_by(call.peer, &connection)
        {
            return self.give_up(call.peer, "no better one works".to_owned(), false, dialer);
        }
        match call.stream.send(&Message::Confirm(confirmation)) {
            Ok(()) if connection.needs_ready() => {
                self.serve(call, Awaiting::Ready(dial, connection), dialer);
            }
            Ok(()) => self.establish(call, connection, dialer),
            Err(error) => dialer.resume(dial, &call.stream, error),
        }
    }

    fn on_failure(&mut self, dial: Dial, failure: Failure, dialer: &mut Dialer) {
        let peer = dial.callee().id;
        match failure {
            Failure::Again => dialer.retry(dial),
            Failure::Avoid(transport) => {
                self.wanted.entry(peer).and_modify(|wanted| wanted.avoid.push(transport));
                dialer.retry(dial);
            }
            Failure::GiveUp(cause) => self.give_up(peer, cause, false, dialer),
        }
    }

    /// The callee's last step.
    fn finish(&mut self, call: Call, mut connection: Connection, dialer: &mut Dialer) {
        if call.reason.is_some()
            && let Some(proof) = connection.take_proof()
        {
            self.serve(call, Awaiting::Proof(connection, proof), dialer);
        } else if !connection.needs_ready() || call.stream.send(&Message::Ready).is_ok() {
            self.establish(call, connection, dialer);
        } else {
            self.input(call.peer, Input::Ended, dialer);
        }
    }

    /// Returns when to look again.
    fn await_proof(
        &mut self,
        call: Call,
        connection: Connection,
        mut proof: Proof,
        now: Instant,
        dialer: &mut Dialer,
    ) -> Option<Instant> {
        match proof.poll(now) {
            Verdict::Pending(time) => {
                let awaiting = Awaiting::Proof(connection, proof);
                self.handshakes.insert(call.stream.serial(), (call, awaiting));
                return Some(time);
            }
            Verdict::Proven => self.finish(call, connection, dialer),
            // The next call gets other routes, or another transport.
            Verdict::Failed(_) => self.turn_down(&call, &Message::Decline, dialer),
        }
        None
    }

    fn turn_down(&mut self, call: &Call, message: &Message, dialer: &mut Dialer) {
        _ = call.stream.send(message);
        self.input(call.peer, Input::Ended, dialer);
    }

    /// Hands a connection to the engine.
    fn establish(&mut self, call: Call, mut connection: Connection, dialer: &mut Dialer) {
        let Call { peer, stream, introduced, host, reason } = call;
        let ours = self.wanted.get(&peer).and_then(|wanted| wanted.reason.clone());
        let failure = ours.into_iter().chain(reason).find_map(Reason::into_failure);
        if let Some(cause) = &failure {
            self.connector.report_failover(cause, &connection);
        }
        let (card, socket_use) =
            (introduced.card, self.rules.use_for(peer, connection.capabilities()));
        let is_promotion = self.open.is_on_datagrams(peer) && connection.rails() > 0;
        let (serial, socket) =
            self.open.add((peer, introduced), (stream, socket_use), &mut connection);
        // The peer may ask to park the link. Its limit is most likely ours.
        let may_be_parked = socket_use == SocketUse::Parkable
            && self.rules.job_size as usize > Budget::beside(0).links;
        self.needs_periodic_passes |= may_be_parked || self.open.is_on_datagrams(peer);
        self.input(peer, Input::Established, dialer);
        self.improve_later(peer);
        self.has_new_successor |= serial.is_successor();
        let is_failover = failure.is_some();
        let established =
            Established { peer, host, serial, card, socket, connection, is_failover, is_promotion };
        self.events.push(Event::Connected(Box::new(established)));
    }
}
