//! The rest of a handshake between two processes, in which they settle on a transport, and the
//! sockets that stay open afterwards as their signs of life.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ferrule_base::{ProcessId, host_name};
use ferrule_transports::{Answer, Connection, Connector, Failure, Offer, Pending, TransportId};
use nix::sys::epoll::EpollFlags;
use socket2::SockRef;

use super::dial::{Callee, Dial, Purpose};
use super::dialer::{Dialer, Outcome};
use super::event::{Established, Event, Events};
use super::message::{Message, Request};
use super::poller::{Poller, Serial};
use super::proof::{Role, Transcript};
use super::state::{Action, Input, State};
use super::stream::{Stream, garbled};
use crate::card::Card;

/// A link that the engine waits for.
struct Wanted {
    card: Card,
    /// The transports that the engine has ruled out, or that have failed with this peer.
    avoid: Vec<TransportId>,
}

/// What a handshake waits for. As the caller, it holds the dial that made it.
enum Awaiting {
    Accept(Dial),
    /// With the peer's host.
    Ready(Dial, String, Connection),
    Confirm(String, Pending),
}

struct Handshake {
    peer: ProcessId,
    stream: Stream,
    awaiting: Awaiting,
}

pub struct Peers {
    me: ProcessId,
    card: Card,
    connector: Connector,
    poller: Arc<Poller>,
    events: Arc<Events>,
    /// Holds no `Idle`.
    states: HashMap<ProcessId, State>,
    wanted: HashMap<ProcessId, Wanted>,
    handshakes: HashMap<Serial, Handshake>,
    open: HashMap<Serial, (ProcessId, Arc<OwnedFd>)>,
}

impl Peers {
    pub fn new(
        me: ProcessId,
        card: Card,
        connector: Connector,
        poller: Arc<Poller>,
        events: Arc<Events>,
    ) -> Self {
        let (states, wanted, handshakes, open) = Default::default();
        Self { me, card, connector, poller, events, states, wanted, handshakes, open }
    }

    pub fn want(
        &mut self,
        peer: ProcessId,
        card: Card,
        avoid: Option<TransportId>,
        dialer: &mut Dialer,
    ) {
        self.wanted.entry(peer).or_insert(Wanted { card, avoid: Vec::new() }).avoid.extend(avoid);
        self.input(peer, Input::Wanted, dialer);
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
            (State::Idle | State::Open, _) => _ = self.wanted.remove(&peer),
            (_, Action::Dial) => dialer.start(self.new_dial(peer)),
            (State::Answering { wanted: true }, Action::Accept) => {
                dialer.cancel(Purpose::Link(peer));
                self.handshakes.retain(|_, handshake| handshake.peer != peer);
            }
            _ => {}
        }
        action
    }

    fn new_dial(&self, peer: ProcessId) -> Dial {
        let Wanted { card, avoid } = &self.wanted[&peer];
        let by_unix_socket = self.connector.prefers_unix_socket(avoid);
        Dial::new(Purpose::Link(peer), Callee::peer(peer, card, &self.card, by_unix_socket))
    }

    fn give_up(&mut self, peer: ProcessId, cause: String, dialer: &mut Dialer) {
        self.input(peer, Input::Ended, dialer);
        self.events.push(Event::Unreachable(peer, cause));
    }

    pub fn on_dial_ended(&mut self, dial: Dial, outcome: Outcome, dialer: &mut Dialer) {
        let peer = dial.callee().id;
        let cause = match outcome {
            Outcome::Answered(stream, transcript) => {
                return self.offer(dial, *stream, &transcript, dialer);
            }
            Outcome::Refused(cause) => cause,
            Outcome::Unreachable if dial.callee().addresses.is_empty() => {
                "its node has no network address; bring an interface up there".to_owned()
            }
            Outcome::Unreachable => {
                let timeout = dial.callee().timeout;
                let silence = format!("no answer in {timeout:?} (FERRULE_PEER_TIMEOUT)");
                let causes = dial.describe_failures(silence);
                format!("cannot connect: {causes}. It has exited, or a firewall is in the way")
            }
        };
        self.give_up(peer, cause, dialer);
    }

    fn offer(&mut self, dial: Dial, stream: Stream, transcript: &Transcript, dialer: &mut Dialer) {
        let peer = dial.callee().id;
        let (offer, descriptors) =
            match self.connector.offer(stream.is_unix(), &self.wanted[&peer].avoid) {
                Ok(offered) => offered,
                Err(cause) => return self.give_up(peer, cause, dialer),
            };
        let request = Message::Request(transcript.prove(Role::Caller), Request::Link(offer));
        match stream.send_with(&request, &descriptors) {
            Ok(()) => self.serve(peer, stream, Awaiting::Accept(dial), dialer),
            Err(error) => dialer.resume(dial, &stream, error),
        }
    }

    /// A peer has called us, and proved our secret.
    pub fn on_caller(
        &mut self,
        peer: ProcessId,
        mut stream: Stream,
        offer: Offer,
        dialer: &mut Dialer,
    ) {
        let called = Input::Called { by_lower_id: peer < self.me };
        if self.input(peer, called, dialer) == Action::Decline {
            _ = stream.send(&Message::Decline);
            return;
        }
        let host = offer.host().to_owned();
        match self.connector_for(peer).answer(offer, stream.take_descriptors()) {
            Ok((pending, answer, descriptors)) => {
                let accept = Message::Accept { host: host_name().to_owned(), answer };
                if stream.send_with(&accept, &descriptors).is_ok() {
                    return self.serve(peer, stream, Awaiting::Confirm(host, pending), dialer);
                }
            }
            Err(cause) => _ = stream.send(&Message::Refuse(cause)),
        }
        self.input(peer, Input::Ended, dialer);
    }

    /// When the peer's call has won over ours, it must not bring a transport that we avoid.
    fn connector_for(&self, peer: ProcessId) -> Connector {
        let mut options = self.connector.options().clone();
        if let Some(wanted) = self.wanted.get(&peer) {
            options.transports.retain(|transport| !wanted.avoid.contains(transport));
        }
        self.connector.clone().with_options(options)
    }

    pub fn on_ready(&mut self, serial: Serial, dialer: &mut Dialer) {
        if let Some(Handshake { peer, stream, awaiting }) = self.handshakes.remove(&serial) {
            self.serve(peer, stream, awaiting, dialer);
        } else if let Some((peer, socket)) = self.close(serial, dialer) {
            let error = SockRef::from(&socket).take_error().ok().flatten();
            let cause = error.unwrap_or_else(|| io::Error::other("it closed the connection"));
            self.events.push(Event::HungUp(peer, serial, cause));
        }
    }

    /// Answers all that the peer has sent.
    fn serve(
        &mut self,
        peer: ProcessId,
        mut stream: Stream,
        awaiting: Awaiting,
        dialer: &mut Dialer,
    ) {
        let Some(message) = stream.receive().transpose() else {
            self.handshakes.insert(stream.serial(), Handshake { peer, stream, awaiting });
            return;
        };
        match (awaiting, message) {
            (Awaiting::Accept(dial), Ok(Message::Accept { host, answer })) => {
                self.confirm(dial, stream, host, answer, dialer);
            }
            (Awaiting::Accept(dial), Ok(Message::Decline)) => dialer.retry(dial),
            (Awaiting::Accept(_), Ok(Message::Refuse(cause))) => self.give_up(peer, cause, dialer),
            (Awaiting::Ready(_, host, connection), Ok(Message::Ready)) => {
                self.establish(peer, stream, host, connection, dialer);
            }
            (Awaiting::Ready(dial, _, connection), Ok(Message::Refuse(cause))) => {
                self.on_failure(dial, self.connector.refused(connection, &cause), dialer);
            }
            (Awaiting::Accept(dial) | Awaiting::Ready(dial, ..), message) => {
                dialer.resume(dial, &stream, message.err().unwrap_or_else(garbled));
            }
            (Awaiting::Confirm(host, pending), Ok(Message::Confirm(confirmation))) => {
                match self.connector.finish(pending, confirmation) {
                    Ok(connection) => {
                        if !connection.needs_ready() || stream.send(&Message::Ready).is_ok() {
                            return self.establish(peer, stream, host, connection, dialer);
                        }
                    }
                    Err(cause) => _ = stream.send(&Message::Refuse(cause)),
                }
                self.input(peer, Input::Ended, dialer);
            }
            (Awaiting::Confirm(..), _) => _ = self.input(peer, Input::Ended, dialer),
        }
    }

    fn confirm(
        &mut self,
        dial: Dial,
        mut stream: Stream,
        host: String,
        answer: Answer,
        dialer: &mut Dialer,
    ) {
        let peer = dial.callee().id;
        let (connection, confirmation) =
            match self.connector.confirm(answer, stream.take_descriptors()) {
                Ok(confirmed) => confirmed,
                Err(failure) => return self.on_failure(dial, failure, dialer),
            };
        match stream.send(&Message::Confirm(confirmation)) {
            Ok(()) if connection.needs_ready() => {
                self.serve(peer, stream, Awaiting::Ready(dial, host, connection), dialer);
            }
            Ok(()) => self.establish(peer, stream, host, connection, dialer),
            Err(error) => dialer.resume(dial, &stream, error),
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
            Failure::GiveUp(cause) => self.give_up(peer, cause, dialer),
        }
    }

    /// Hands a connection to the engine, and from then on watches its socket only for a hang-up.
    fn establish(
        &mut self,
        peer: ProcessId,
        stream: Stream,
        host: String,
        connection: Connection,
        dialer: &mut Dialer,
    ) {
        let (serial, socket) = (stream.serial(), Arc::new(stream.into_socket()));
        self.poller.modify(&socket, serial, EpollFlags::EPOLLRDHUP);
        self.open.insert(serial, (peer, socket.clone()));
        self.input(peer, Input::Established, dialer);
        let established = Established { peer, host, serial, socket, connection };
        self.events.push(Event::Connected(Box::new(established)));
    }

    pub fn close(
        &mut self,
        serial: Serial,
        dialer: &mut Dialer,
    ) -> Option<(ProcessId, Arc<OwnedFd>)> {
        let (peer, socket) = self.open.remove(&serial)?;
        self.poller.remove(&socket);
        self.input(peer, Input::Ended, dialer);
        Some((peer, socket))
    }
}
