//! The service thread's loop: listeners, timers, and open connections' signs of life.

mod handshake;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ferrule_base::settings::engine::Transport;
use ferrule_base::{ProcessId, log};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::{SockAddr, SockRef, Socket, Type};

use super::call::{Awaiting, Call};
use super::dial::Dial;
use super::negotiate::Negotiator;
use super::silence::is_unanswered;
use super::state::{Action, Input, State};
use super::{Card, Channel, Command, Connection, Endpoint, Event, Mailbox, Serial, peer_timeout};
use crate::error::explain;
use crate::{Options, spawn_thread};

/// A caller must prove itself within this time.
const UNPROVEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Beyond this many calls, the oldest unproven one is dropped.
const MAX_CALLS: usize = 512;

/// How often timers are looked at while any handshake is under way.
const TICK_MS: u8 = 10;

/// The `epoll` token of the mailbox and the listeners. Sockets go by their serial.
const FIXED: u64 = 0;

struct Service {
    me: ProcessId,
    card: Card,
    listeners: [Socket; 2],
    mailbox: Arc<Mailbox>,
    epoll: Epoll,
    negotiator: Negotiator,
    /// Holds no `Idle`.
    states: HashMap<ProcessId, State>,
    /// The peers that the engine waits for.
    dials: HashMap<ProcessId, Dial>,
    /// By serial, so the oldest comes first.
    calls: BTreeMap<u64, (Call, Awaiting)>,
    open: HashMap<u64, (ProcessId, Arc<OwnedFd>)>,
    last_serial: u64,
    /// The listeners have callers that we had no descriptor for.
    callers_wait: bool,
}

pub fn start(
    endpoint: Endpoint,
    me: ProcessId,
    options: &Options,
    mailbox: Arc<Mailbox>,
) -> io::Result<JoinHandle<()>> {
    let Endpoint { card, listeners, shm, verbs } = endpoint;
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let edge = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, FIXED);
    epoll.add(&mailbox.wake_service, edge)?;
    listeners.iter().try_for_each(|listener| epoll.add(listener, edge))?;
    let service = Service {
        me,
        card,
        listeners,
        mailbox,
        epoll,
        negotiator: Negotiator::new(me.job, options, shm, verbs),
        states: HashMap::new(),
        dials: HashMap::new(),
        calls: BTreeMap::new(),
        open: HashMap::new(),
        last_serial: FIXED,
        callers_wait: false,
    };
    spawn_thread("ferrule", || service.run())
}

impl Service {
    fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let round = peer_timeout() / 6;
        let mut next_round = Instant::now() + round;
        loop {
            let idle = self.dials.is_empty() && self.calls.is_empty() && !self.callers_wait;
            let timeout =
                if idle { round.try_into().unwrap_or(EpollTimeout::MAX) } else { TICK_MS.into() };
            let ready = self.epoll.wait(&mut events, timeout).unwrap_or(0);
            while let Some(command) = self.mailbox.commands.pop() {
                match command {
                    Command::Dial(peer, card) => self.want(peer, card),
                    Command::Close(Serial(serial)) => drop(self.close(serial)),
                    Command::Stop => return,
                }
            }
            if self.callers_wait {
                self.accept_callers();
            }
            for event in &events[..ready] {
                match event.data() {
                    FIXED => self.accept_callers(),
                    serial if self.open.contains_key(&serial) => self.hung_up(serial),
                    serial => self.continue_call(serial),
                }
            }
            let now = Instant::now();
            self.run_timers(now);
            if next_round <= now {
                next_round = now + round;
                self.drop_the_silent(peer_timeout() - round);
            }
        }
    }

    fn input(&mut self, peer: ProcessId, input: Input) -> Action {
        let mut state = self.states.remove(&peer).unwrap_or_default();
        let action = state.on(input);
        tracing::debug!(%peer, ?input, ?state, ?action, "connection");
        if state != State::Idle {
            self.states.insert(peer, state);
        }
        match (state, action, self.dials.get_mut(&peer)) {
            (State::Idle | State::Open, ..) => drop(self.dials.remove(&peer)),
            (_, Action::Dial, Some(dial)) => dial.due = Some(Instant::now()),
            (_, Action::Accept, Some(dial)) => {
                dial.again(Instant::now());
                self.drop_calls_to(peer);
            }
            _ => {}
        }
        action
    }

    fn want(&mut self, peer: ProcessId, card: Card) {
        let shm_allowed = self.negotiator.allows(Transport::Shm);
        let dial = || Dial::new(card, &self.card, shm_allowed, Instant::now());
        self.dials.entry(peer).or_insert_with(dial);
        self.input(peer, Input::Wanted);
    }

    fn drop_calls_to(&mut self, peer: ProcessId) {
        self.calls.retain(|_, (_, awaiting)| awaiting.dialed() != Some(peer));
    }

    fn give_up(&mut self, peer: ProcessId, cause: String) {
        self.drop_calls_to(peer);
        self.input(peer, Input::Ended);
        self.mailbox.report(Event::Unreachable(peer, cause));
    }

    fn run_timers(&mut self, now: Instant) {
        let late = |_: &u64, (call, awaiting): &mut (Call, Awaiting)| {
            let limit = if awaiting.is_unproven() { UNPROVEN_TIMEOUT } else { peer_timeout() };
            awaiting.dialed().is_none() && now > call.since + limit
        };
        for (_, (_, awaiting)) in Vec::from_iter(self.calls.extract_if(.., late)) {
            if let Awaiting::Confirm(peer, _) = awaiting {
                self.input(peer, Input::Ended);
            }
        }
        let is_due = |(peer, dial): (&ProcessId, &Dial)| {
            let due = dial.due.is_some_and(|due| due <= now) || dial.is_hopeless(now);
            (due && self.states.get(peer) == Some(&State::Dialing)).then_some(*peer)
        };
        for peer in Vec::from_iter(self.dials.iter().filter_map(is_due)) {
            let Some(dial) = self.dials.get_mut(&peer) else { continue };
            if dial.is_hopeless(now) {
                let cause = dial.explain();
                self.give_up(peer, cause);
            } else if let Some(target) = dial.next_target(now)
                && let Err(error) = self.place_call(peer, &target)
            {
                self.attempt_failed(peer, &target, &error);
            }
        }
    }

    fn place_call(&mut self, peer: ProcessId, target: &SockAddr) -> io::Result<()> {
        let socket = Socket::new(target.domain(), Type::STREAM, None)?;
        let call = Call::new(socket, target.clone(), Instant::now())?;
        match call.socket.connect(target) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => self.add_call(call, Awaiting::Connection(peer)),
        }
    }

    fn attempt_failed(&mut self, peer: ProcessId, target: &SockAddr, error: &io::Error) {
        let place = target.as_socket().map_or("on this node".to_owned(), |at| format!("at {at}"));
        let others = self.calls.values().any(|(_, awaiting)| awaiting.dialed() == Some(peer));
        if let Some(dial) = self.dials.get_mut(&peer)
            && !dial.failed(format!("{place}, {}", explain(error)), others, Instant::now())
        {
            let cause = dial.explain();
            self.give_up(peer, cause);
        }
    }

    fn add_call(&mut self, call: Call, awaiting: Awaiting) -> io::Result<()> {
        self.last_serial += 1;
        let edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        self.epoll.add(&call.socket, EpollEvent::new(edges, self.last_serial))?;
        self.calls.insert(self.last_serial, (call, awaiting));
        Ok(())
    }

    fn accept_callers(&mut self) {
        let waited = std::mem::take(&mut self.callers_wait);
        for listener in 0..self.listeners.len() {
            loop {
                let accepted = self.listeners[listener].accept();
                match accepted.and_then(|(socket, from)| Call::new(socket, from, Instant::now())) {
                    Ok(call) => {
                        if self.calls.len() >= MAX_CALLS {
                            self.drop_a_stranger();
                        }
                        // If this fails the call is dropped, and a real peer calls again.
                        let _ = self.add_call(call, Awaiting::Hello);
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(_) if self.drop_a_stranger() => {}
                    Err(error) => {
                        if !std::mem::replace(&mut self.callers_wait, true) && !waited {
                            log::tell(format_args!("cannot accept a peer: {}", explain(&error)));
                        }
                        break;
                    }
                }
            }
        }
    }

    fn drop_a_stranger(&mut self) -> bool {
        self.calls.extract_if(.., |_, (_, awaiting)| awaiting.is_unproven()).next().is_some()
    }

    /// Hands a finished call to the engine, and from then on watches only for its end.
    fn establish(&mut self, serial: u64, call: Call, peer: ProcessId, channel: Channel) {
        let socket = Arc::new(OwnedFd::from(call.socket));
        let mut interest = EpollEvent::new(EpollFlags::EPOLLRDHUP, serial);
        self.epoll.modify(&socket, &mut interest).expect("the call was added");
        self.open.insert(serial, (peer, socket.clone()));
        self.input(peer, Input::Established);
        let connection =
            Connection { peer, host: call.host, serial: Serial(serial), socket, channel };
        self.mailbox.report(Event::Connected(Box::new(connection)));
    }

    fn close(&mut self, serial: u64) -> Option<(ProcessId, Arc<OwnedFd>)> {
        let (peer, socket) = self.open.remove(&serial)?;
        self.epoll.delete(&socket).expect("the call was added");
        self.input(peer, Input::Ended);
        Some((peer, socket))
    }

    fn drop_the_silent(&mut self, patience: Duration) {
        let silent = self.open.iter().filter(|(_, (_, socket))| is_unanswered(socket, patience));
        for serial in Vec::from_iter(silent.map(|(&serial, _)| serial)) {
            if let Some((peer, _)) = self.close(serial) {
                let cause =
                    io::Error::other("its node has stopped answering (FERRULE_PEER_TIMEOUT)");
                self.mailbox.report(Event::HungUp(peer, Serial(serial), cause));
            }
        }
    }

    fn hung_up(&mut self, serial: u64) {
        if let Some((peer, socket)) = self.close(serial) {
            let error = SockRef::from(&socket).take_error().ok().flatten();
            let cause = error.unwrap_or_else(|| io::Error::other("it closed the connection"));
            self.mailbox.report(Event::HungUp(peer, Serial(serial), cause));
        }
    }
}
