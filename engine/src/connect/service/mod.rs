//! The service thread's loop: listeners, timers, and open connections' signs of life.

mod accept;
mod handshake;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use ferrule_base::settings::engine::Transport;
use ferrule_base::{Countdown, ProcessId};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::{SockAddr, SockRef, Socket, Type};

use self::accept::Shortage;
use super::call::{Awaiting, Call};
use super::dial::Dial;
use super::negotiate::Negotiator;
use super::silence::{check_period, is_unanswered};
use super::state::{Action, Input, State};
use super::{Card, Channel, Command, Connection, Endpoint, Event, Mailbox, Serial};
use crate::{Options, spawn_thread};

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
    /// When to return to callers that were left in the listeners' backlogs.
    accept_at: Option<Instant>,
    shortage: Shortage,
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
        accept_at: None,
        shortage: Shortage::new()?,
    };
    spawn_thread("ferrule", || service.run())
}

impl Service {
    fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let mut next_check = Instant::now() + check_period();
        let mut timer = None;
        loop {
            let wake_at = timer.unwrap_or(next_check).min(next_check);
            // Rounded up, since `epoll` counts in milliseconds.
            let sleep =
                wake_at.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
            let timeout = sleep.try_into().unwrap_or(EpollTimeout::MAX);
            let ready = self.epoll.wait(&mut events, timeout).unwrap_or(0);
            while let Some(command) = self.mailbox.commands.pop() {
                match command {
                    Command::Dial(peer, card) => self.want(peer, card),
                    Command::Close(Serial(serial)) => drop(self.close(serial)),
                    Command::Stop => return,
                }
            }
            for event in &events[..ready] {
                match event.data() {
                    FIXED => _ = self.accept_at.get_or_insert_with(Instant::now),
                    serial if self.open.contains_key(&serial) => self.hung_up(serial),
                    serial => self.continue_call(serial),
                }
            }
            let now = Instant::now();
            if next_check <= now {
                next_check = now + check_period();
                self.drop_the_silent();
            }
            timer =
                [self.serve_listeners(now), self.advance_dials(now)].into_iter().flatten().min();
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

    fn calls_to(&self, peer: ProcessId) -> impl Iterator<Item = &Call> {
        let calls = self.calls.values();
        calls.filter(move |(_, awaiting)| awaiting.dialed() == Some(peer)).map(|(call, _)| call)
    }

    fn drop_calls_to(&mut self, peer: ProcessId) {
        self.calls.retain(|_, (_, awaiting)| awaiting.dialed() != Some(peer));
    }

    fn give_up(&mut self, peer: ProcessId, cause: String) {
        self.drop_calls_to(peer);
        self.input(peer, Input::Ended);
        self.mailbox.report(Event::Unreachable(peer, cause));
    }

    /// Places the calls that are due, and ends hopeless dials. Returns when to do it again.
    fn advance_dials(&mut self, now: Instant) -> Option<Instant> {
        if self.dials.is_empty() {
            return None;
        }
        let waiting_at =
            HashSet::<_>::from_iter(self.calls.values().filter_map(|(_, awaiting)| {
                let peer = awaiting.dialed()?;
                let is_connected = !matches!(awaiting, Awaiting::Connection(_));
                (is_connected || self.dials.get(&peer)?.is_local).then_some(peer)
            }));
        let is_dialing = |peer: &ProcessId| self.states.get(peer) == Some(&State::Dialing);
        let mut times = Vec::new();
        for peer in Vec::from_iter(self.dials.keys().copied().filter(is_dialing)) {
            let Some(dial) = self.dials.get_mut(&peer) else { continue };
            let is_timed = !waiting_at.contains(&peer);
            if is_timed && dial.is_hopeless() {
                let cause = dial.explain();
                self.give_up(peer, cause);
            } else if dial.due.is_some_and(|due| due <= now)
                && let Some(target) = dial.next_target(now)
                && let Err(error) = self.place_call(peer, &target)
            {
                self.attempt_failed(peer, &target, &error);
            }
            times.extend(self.dials.get(&peer).and_then(|dial| dial.due));
            times.extend(is_timed.then_some(now + Countdown::STEP));
        }
        times.into_iter().min()
    }

    fn place_call(&mut self, peer: ProcessId, target: &SockAddr) -> io::Result<()> {
        if self.calls_to(peer).any(|call| call.address == *target) {
            return Ok(());
        }
        let socket = Socket::new(target.domain(), Type::STREAM, None)?;
        let call = Call::new(socket, target.clone(), Instant::now())?;
        match call.socket.connect(target) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => self.add_call(call, Awaiting::Connection(peer)),
        }
    }

    fn attempt_failed(&mut self, peer: ProcessId, target: &SockAddr, error: &io::Error) {
        let others = self.calls_to(peer).next().is_some();
        if let Some(dial) = self.dials.get_mut(&peer)
            && !dial.failed(target, error, others, Instant::now())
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

    fn drop_the_silent(&mut self) {
        let cause = || {
            let words = "its node has stopped answering (FERRULE_PEER_TIMEOUT)";
            io::Error::new(ErrorKind::TimedOut, words)
        };
        let silent = self.open.iter().filter(|(_, (_, socket))| is_unanswered(socket.as_fd()));
        for serial in Vec::from_iter(silent.map(|(&serial, _)| serial)) {
            if let Some((peer, _)) = self.close(serial) {
                self.mailbox.report(Event::HungUp(peer, Serial(serial), cause()));
            }
        }
        let is_silent = |_: &u64, (call, awaiting): &mut (Call, Awaiting)| {
            !matches!(awaiting, Awaiting::Connection(_)) && is_unanswered(call.socket.as_fd())
        };
        for (_, (call, awaiting)) in Vec::from_iter(self.calls.extract_if(.., is_silent)) {
            if let Some(peer) = awaiting.dialed() {
                self.attempt_failed(peer, &call.address, &cause());
            } else if let Awaiting::Confirm(peer, _) = awaiting {
                self.input(peer, Input::Ended);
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
