//! The service thread's loop. It has a deadline only while a handshake, a dial or a proof is under
//! way, a link is degraded, or periodic passes are needed.

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use ferrule_base::ProcessId;
use ferrule_transports::Connector;
use nix::sys::epoll::EpollFlags;
use socket2::Socket;

use super::acceptor::Acceptor;
use super::checks::Checks;
use super::dial::Purpose;
use super::dialer::Dialer;
use super::event::{Events, Promise};
use super::join::Joins;
use super::listener::Listener;
use super::message::{Message, Reason, Request};
use super::open::LinkSerial;
use super::peers::Peers;
use super::poller::{Poller, Serial};
use super::port::{Accept, Client, PortAddress, Query, Server, UserKey};
use super::sockets::SocketRules;
use super::stream::Stream;
use crate::card::Card;

pub type Callback = Box<dyn FnMut() + Send>;

/// Makes passes, and returns the time until it should again. It is told whether links need them.
pub type Periodic = Box<dyn FnMut(bool) -> Duration + Send>;

/// What other threads ask of the service thread.
pub enum Command {
    Dial(ProcessId, Card),
    Replace(ProcessId, LinkSerial, Reason),
    Close(ProcessId, LinkSerial),
    Check(ProcessId, Option<Card>),
    OnSuccessor(Callback),
    Periodic(Periodic),
    Watch(BorrowedFd<'static>, Callback),
    /// With the port's Unix socket, which the poller watches already.
    OpenPort(PortAddress, Option<UserKey>, Serial, Socket),
    ClosePort(ProcessId),
    Accept(ProcessId, Accept),
    Query(PortAddress, Query),
    Join(Stream, Promise<io::Result<Vec<u8>>>),
    Stop,
}

pub struct EventLoop {
    me: ProcessId,
    poller: Arc<Poller>,
    acceptor: Acceptor,
    dialer: Dialer,
    peers: Peers,
    port_server: Server,
    port_client: Client,
    joins: Joins,
    watched: HashMap<Serial, Callback>,
    on_successor: Callback,
    checks: Checks,
    tolerates_failures: bool,
    periodic: Option<(Periodic, Instant)>,
}

impl EventLoop {
    pub fn new(
        listener: Listener,
        rules: SocketRules,
        connector: Connector,
        poller: Arc<Poller>,
        events: Arc<Events>,
    ) -> io::Result<Self> {
        let SocketRules { me, tolerates_failures, .. } = rules;
        Ok(Self {
            me,
            checks: Checks::default(),
            tolerates_failures,
            periodic: None,
            peers: Peers::new(rules, listener.card(), connector, poller.clone(), events),
            acceptor: Acceptor::new(me, listener, poller.clone())?,
            dialer: Dialer::new(me, poller.clone()),
            port_server: Server::default(),
            port_client: Client::default(),
            joins: Joins::new(poller.clone()),
            watched: HashMap::new(),
            on_successor: Box::new(|| {}),
            poller,
        })
    }

    /// Whoever adds to `commands` must wake the poller.
    pub fn run(mut self, commands: &SegQueue<Command>) {
        let mut deadline = None;
        loop {
            let ready = self.poller.wait(deadline);
            while let Some(command) = commands.pop() {
                if !self.obey(command) {
                    return;
                }
            }
            for serial in ready {
                self.on_ready(serial);
                self.hand_over();
            }
            deadline = self.advance(Instant::now());
            if self.peers.take_has_new_successor() {
                (self.on_successor)();
            }
        }
    }

    /// False if the thread is to stop.
    fn obey(&mut self, command: Command) -> bool {
        let dialer = &mut self.dialer;
        match command {
            Command::Dial(peer, card) => self.peers.want(peer, card, dialer),
            Command::Replace(peer, link, reason) => {
                self.peers.replace((peer, link), reason, dialer)
            }
            Command::Close(peer, link) => self.peers.close((peer, link), dialer),
            Command::Check(peer, card) => {
                if let Some((callee, link)) = self.peers.to_check(peer, card) {
                    self.checks.start(callee, link, dialer);
                }
            }
            Command::OnSuccessor(run) => self.on_successor = run,
            Command::Periodic(run) => self.periodic = Some((run, Instant::now())),
            Command::Watch(descriptor, run) => {
                let serial = self.poller.add(descriptor, EpollFlags::EPOLLIN);
                self.watched.insert(serial.expect("it can be polled"), run);
            }
            Command::OpenPort(port, key, serial, socket) => {
                self.acceptor.add(port.id(), port.token, serial, socket);
                self.port_server.open(port.id(), key);
            }
            Command::ClosePort(id) => {
                self.acceptor.remove(id);
                self.port_server.close(id);
            }
            Command::Accept(id, accept) => self.port_server.accept(id, accept),
            Command::Query(port, query) => self.port_client.start(&port, query, dialer),
            Command::Join(stream, result) => self.joins.start(stream, result),
            Command::Stop => return false,
        }
        true
    }

    /// Each part ignores a serial that is not its own.
    fn on_ready(&mut self, serial: Serial) {
        if let Some(run) = self.watched.get_mut(&serial) {
            return run();
        }
        self.acceptor.on_ready(serial);
        self.dialer.on_ready(serial);
        self.peers.on_ready(serial, &mut self.dialer);
        if let Some(result) = self.checks.on_ready(serial) {
            self.peers.on_checked(result, &mut self.dialer);
        }
        self.port_server.on_ready(serial);
        self.port_client.on_ready(serial, &mut self.dialer);
        self.joins.on_ready(serial);
    }

    /// Does what is due, and returns when the next thing is.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        let peers = self.peers.advance(now, &mut self.dialer);
        let [dials, callers] = self.peers.apply_budget();
        self.dialer.admit(dials.saturating_sub(self.checks.sockets()));
        let deadlines = [
            peers,
            self.acceptor.advance(now, callers),
            self.port_server.advance(now),
            self.port_client.advance(now, &mut self.dialer),
            self.dialer.advance(now),
            self.run_periodic(now),
        ];
        if self.hand_over() { Some(now) } else { deadlines.into_iter().flatten().min() }
    }

    fn run_periodic(&mut self, now: Instant) -> Option<Instant> {
        let for_links = self.peers.needs_periodic_passes();
        let (run, due) = self.periodic.as_mut().filter(|_| for_links || self.tolerates_failures)?;
        if *due <= now {
            *due = now + run(for_links);
        }
        Some(*due)
    }

    /// Passes on the handshakes whose first half has ended, and returns whether there were any.
    /// Dials go first, since a peer's call may cancel our dial to it.
    fn hand_over(&mut self) -> bool {
        let (dialer, mut any) = (&mut self.dialer, false);
        loop {
            if let Some((dial, outcome)) = dialer.next_ended() {
                match dial.purpose() {
                    Purpose::Link(_) => self.peers.on_dial_ended(dial, outcome, dialer),
                    Purpose::Check(_) => {
                        let result = self.checks.on_dial_ended(&dial, outcome);
                        result.into_iter().for_each(|it| self.peers.on_checked(it, dialer));
                    }
                    Purpose::Port(_) => self.port_client.on_dial_ended(dial, outcome, dialer),
                }
            } else if let Some((caller, request)) = self.acceptor.next_caller() {
                match request {
                    Request::Link(request) if caller.hello.to == self.me => {
                        let from = (caller.hello.from, caller.stream);
                        self.peers.on_caller(from, &caller.transcript, *request, dialer);
                    }
                    Request::Check if caller.hello.to == self.me => {
                        let has_link = self.peers.has_link(caller.hello.from);
                        _ = caller.stream.send(if has_link {
                            &Message::Ready
                        } else {
                            &Message::Decline
                        });
                    }
                    Request::Link(_) | Request::Check => {
                        let cause = "a port's token does not admit a caller to its process";
                        _ = caller.stream.send(&Message::Refuse(cause.to_owned()));
                    }
                    Request::Port(key_proof) => self.port_server.on_caller(caller, key_proof),
                }
            } else {
                return any;
            }
            any = true;
        }
    }
}
